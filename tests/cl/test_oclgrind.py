"""Every portable kernel under Oclgrind, which finds overruns, races and reads of what was never written."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import every_kernel
import pytest

from nnops.cl.driver import launch

CHECKS = ["--data-races", "--uniform-writes", "--uninitialized", "--local-mem-size", "100000"]
BUILD = ["--build-options", "-cl-opt-disable -DINLINE=static -DPEEK=atomic_peek"]


@pytest.fixture
def findings(tmp_path):
    if not shutil.which("oclgrind"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Oclgrind is not installed")

    def run(*arguments):
        log = tmp_path / "log"
        command = [
            "oclgrind",
            *CHECKS,
            *BUILD,
            "--log",
            log,
            sys.executable,
            every_kernel.__file__,
            *arguments,
        ]
        environment = os.environ | dict(NNOPS_CACHE_DIR=str(tmp_path), NNOPS_CL_DEVICE="")
        process = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=900)
        assert process.stdout.startswith("Oclgrind") or log.read_text(), process.stderr
        return log.read_text()  # it exits with 0 whatever it finds

    return run


@pytest.mark.parametrize("group", every_kernel.GROUPS)
def test_the_log_is_empty(findings, group):
    assert findings(group)[:4000] == ""


@pytest.mark.parametrize(
    ("right", "wrong", "finding"),
    [
        ("guarded[i] &= HOLDS", "HOLDS", "Invalid"),
        ("barrier(CLK_LOCAL_MEM_FENCE);\n        COUNT_TERMS", "COUNT_TERMS", "data race"),
        ("UNROLLED(j, PATCH_COLUMNS) sums[j] = 0;", "", "uninitialized"),
    ],
)
def test_a_planted_fault_is_found(findings, right, wrong, finding):
    assert finding in findings("few", right, wrong)


def test_the_groups_leave_no_kernel_out(cl, monkeypatch):
    if not every_kernel.nn.Device(cl)._backend.context.is_cpu:
        pytest.skip("a GPU is given other kernels than Oclgrind is")
    ran, compile = set(), launch.Kernel.compile
    monkeypatch.setattr(launch.Kernel, "compile", lambda kernel: (ran.add(kernel._name), compile(kernel))[1])
    every_kernel.nn.Device(cl)._plans.clear()
    for group in every_kernel.GROUPS.values():
        group()
    sources = "".join(path.read_text() for path in Path(launch.__file__).parents[1].rglob("*.cl"))
    without_stand_ins = {"persistent", "describe_rows"}
    assert ran | without_stand_ins == set(re.findall(r"^KERNEL (\w+)\(", sources, re.MULTILINE))
