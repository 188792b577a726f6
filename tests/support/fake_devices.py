"""What the drivers of GPUs that are not at hand should answer. Of these, only an H200 has run nnops."""

from types import SimpleNamespace

import pyopencl


def fake_device(name, **changes):
    usual = dict(
        platform=SimpleNamespace(name="Vendor", version="OpenCL 3.0"), version="OpenCL 3.0 Vendor 1.0",
        driver_version="1.0", vendor_id=0, profile="FULL_PROFILE", extensions="", compiler_available=True,
        type=pyopencl.device_type.GPU, host_unified_memory=False, max_compute_units=8, max_clock_frequency=1000,
        max_work_group_size=256, max_work_item_sizes=[1024] * 3, max_parameter_size=1024, local_mem_size=2**16,
        local_mem_type=pyopencl.device_local_mem_type.LOCAL,
    )  # fmt: skip
    return SimpleNamespace(name=name, **usual | changes)


H200 = fake_device(
    "NVIDIA H200", platform=SimpleNamespace(name="NVIDIA CUDA", version="OpenCL 3.0 CUDA"), version="OpenCL 3.0 CUDA",
    driver_version="580.178.04", vendor_id=0x10DE, compute_capability_major_nv=9, compute_capability_minor_nv=0,
    extensions="cl_khr_fp64 cl_nv_compiler_options cl_nv_device_attribute_query cl_nv_pragma_unroll",
    max_compute_units=132, max_clock_frequency=1980, max_work_group_size=1024, max_parameter_size=4352,
    local_mem_size=48 * 1024,
)  # fmt: skip
RTX_4090 = fake_device(
    **vars(H200)
    | dict(
        name="RTX 4090", compute_capability_major_nv=8, compute_capability_minor_nv=9, max_compute_units=128
    )
)
AMD_CDNA = fake_device(
    "gfx90a", version="OpenCL 2.0 ", vendor_id=0x1002, max_compute_units=104,
    extensions="cl_khr_fp64 cl_khr_fp16 cl_khr_subgroups cl_amd_device_attribute_query",
    wavefront_width_amd=64, simd_per_compute_unit_amd=4, simd_width_amd=16,
)  # fmt: skip
INTEL_XE = fake_device(
    "Iris Xe", vendor_id=0x8086, max_compute_units=96, max_work_group_size=512,
    extensions="cl_khr_fp16 cl_khr_subgroups cl_intel_subgroups",
)  # fmt: skip
