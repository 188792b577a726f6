"""Whatever state a cache is in, ours or a dependency's, the answer is right and the cache heals."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import run_python

import nnops as nn
from nnops._base import disk_cache
from nnops._base.disk_cache import Entry
from nnops._base.operand import contiguous
from nnops._core.indexing.problem import gather
from nnops.cpu.indexing.gathering import GatherPlan
from nnops.cpu.runtime import compiler, target

CONVOLVE = """
    import sys
    import numpy as np, nnops as nn
    side = int(sys.argv[1])
    assert nn.conv2d(np.ones((side, side, 16), "f4"), np.ones((16, 3, 3, 16), "f4")).round().min() == 144
    print("numba" in sys.modules)
"""
RELU = "import sys, nnops as nn; assert nn.relu6(nn.arange(9.0)).max() == 6; print('numba' in sys.modules)"
COUNT = "import nnops as nn; assert nn.arange(4, device='cl').tolist() == [0, 1, 2, 3]"


def files_in(folder, pattern="*"):
    return sorted(path for path in folder.rglob(pattern) if path.is_file())


def test_kernels_written_by_two_processes_at_once_serve_new_sizes_and_heal(tmp_path):
    def compiles(side):
        return run_python(CONVOLVE, str(side), NNOPS_CACHE_DIR=str(tmp_path)).strip() == "True"

    with ThreadPoolExecutor(2) as pool:
        assert any(list(pool.map(compiles, [40, 40])))
    assert not compiles(57)
    files = files_in(tmp_path)
    assert {path.suffix for path in files} == {".bin"}
    contents = [path.read_bytes() for path in files]
    files[0].write_bytes(contents[0][:100])
    files[1].write_bytes(contents[1][:-1] + bytes([contents[1][-1] ^ 1]))
    files[2].write_bytes(contents[3])
    files[3].write_bytes(b"")
    assert compiles(40)
    assert not compiles(40)


def test_an_entry_is_always_whole_while_processes_rewrite_it(tmp_path):
    source = """
        import sys
        from nnops._base.disk_cache import Entry
        entry = Entry("cpu", "shared", b"")
        for _ in range(200):
            entry.write(sys.argv[1].encode() * 100_000)
            assert entry.read() in [letter * 100_000 for letter in (b"a", b"b", b"c", b"d")]
    """
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda letter: run_python(source, letter, NNOPS_CACHE_DIR=str(tmp_path)), "abcd"))
    assert len(files_in(tmp_path)) == 1


def test_kernels_of_another_version_or_cpu_are_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("NNOPS_CACHE_DIR", str(tmp_path))
    recipe, host = compiler.Recipe("pool", "serve"), target.host()
    for machine in (host, host, host._replace(cpu="generic"), host._replace(features="")):
        compiler._object_code(recipe, machine)
    monkeypatch.setattr(compiler, "toolchain_digest", lambda: b"another version")
    compiler._object_code(recipe, host)
    assert len(files_in(tmp_path)) == 4


def test_compiled_code_does_not_depend_on_the_layout_of_python_objects():
    """It differs between versions of Python, which share a cache. A memoryview's differs from an array's."""
    y, rows, index = bytearray(2), b"abcdef", np.array([2])
    take = GatherPlan(gather([contiguous((3, 2), nn.uint8), contiguous((1,), nn.int64)], 0), None).run
    take(memoryview(y), rows, index)
    assert y == b"ef"
    with pytest.raises(TypeError, match="bytes-like"):
        take(None, rows, index)


def test_the_version_covers_the_files_that_kernels_import_from():
    """Or an edit to one would leave stale code in use."""
    names = {path.relative_to(Path(nn.__file__).parent).as_posix() for path in compiler._sources()}
    assert {
        "cpu/convolution/gemm_kernel.py",
        "cpu/runtime/compiler.py",
        "cpu/runtime/pool.py",
        "_core/convolution/winograd.py",
    } <= names


def test_a_full_folder_loses_its_oldest_entries_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setenv("NNOPS_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(disk_cache, "_MAX_ENTRIES", 8)
    (tmp_path / "cpu").mkdir()
    (tmp_path / "cpu" / "notes.bin").touch()
    os.utime(tmp_path / "cpu" / "notes.bin", (0, 0))
    entries = [Entry("cpu", "kernel", bytes([i])) for i in range(30)]
    for age, entry in enumerate(entries):
        entry.write(b"code")
        os.utime(entry._path, (age, age))
        assert len(files_in(tmp_path)) <= 9
    assert [entry.read() for entry in (entries[0], *entries[-6:])] == [None, *[b"code"] * 6]
    assert (tmp_path / "cpu" / "notes.bin").exists()


def test_caches_that_cannot_be_made_only_cost_time(cl, tmp_path):
    (file := tmp_path / "file").touch()
    folders = dict.fromkeys(("NNOPS_CACHE_DIR", "XDG_CACHE_HOME", "POCL_CACHE_DIR"), str(file))
    assert run_python(f"{COUNT}; {RELU}", **folders).strip() == "True"


def test_caches_on_a_read_only_disk_only_cost_time(cl, tmp_path):
    """Permissions would not bind the superuser, so the process gets a mount of its own."""
    mounting = ["unshare", "-rm", "sh", "-c", 'mount --bind -o ro "$0" "$0" && exec "$@"', str(tmp_path)]
    if not shutil.which("unshare") or subprocess.run([*mounting, "true"]).returncode:
        pytest.skip("this system allows no private mounts")
    folders = dict(NNOPS_CACHE_DIR=str(tmp_path), XDG_CACHE_HOME=str(tmp_path), POCL_CACHE_DIR=str(tmp_path))
    run_python(COUNT, **folders)
    before = files_in(tmp_path)
    subprocess.run(
        [*mounting, sys.executable, "-c", f"{COUNT}; {RELU}"], env=os.environ | folders, check=True
    )
    assert files_in(tmp_path) == before


def test_the_caches_of_pocl_and_pyopencl_may_be_truncated(cl, tmp_path):
    folders = dict(XDG_CACHE_HOME=str(tmp_path), POCL_CACHE_DIR=str(tmp_path / "pocl"))
    run_python(COUNT, **folders)
    for pattern in ("*.so", "*"):
        for path in files_in(tmp_path, pattern):
            os.truncate(path, path.stat().st_size // 2)
        run_python(COUNT, **folders)
    healed = files_in(tmp_path / "pocl", "*.so")
    run_python(COUNT, **folders)
    assert files_in(tmp_path / "pocl", "*.so") == healed


def test_binaries_come_from_the_disk_and_the_cache_heals(cl, tmp_path):
    source = """
        import pyopencl, nnops as nn
        nn.Device("cl")._backend.context.keeps_binaries = True
        make_program, sources = pyopencl._cl._Program, []

        def watched(context, *code):
            sources.extend(part for part in code if isinstance(part, str))
            return make_program(context, *code)

        pyopencl._cl._Program = watched
        assert nn.arange(4, device="cl").tolist() == [0, 1, 2, 3]
        print(len(sources))
    """

    def compiles(folder=tmp_path):
        return int(run_python(source, NNOPS_CACHE_DIR=str(folder))) > 0

    assert compiles()
    assert not compiles()
    for path in (tmp_path / "cl").iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    assert compiles()
    assert not compiles()
    assert compiles(folder=path)  # a file, where nothing can be written
