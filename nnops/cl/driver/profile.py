"""All that a plan's choices may know of a device. Making a profile times nothing, so they are the same in every run."""

import contextlib
import struct
from typing import Any, NamedTuple

import pyopencl as cl

from nnops._base.disk_cache import Entry
from nnops._base.operand import ceil_div
from nnops.cl.driver.platforms import driver_identity

_INTEL = 0x8086
_ENGINES_PER_UNIT = 16  # Intel's GPUs report their vector engines, of which so many share a work-group


class Rates(NamedTuple):
    """The speeds that the cost models count with, in cycles of one compute unit."""

    lanes: float  # the instructions that its work-items can start in a cycle
    bytes_per_cycle: float  # from global memory
    launch_cycles: float  # for each kernel after the first
    half_speedup: float = 1  # of products in half arithmetic, over those in float
    spill_slowdown: float = 1  # of the tiles that have the most sums in each work-item


_STORED_RATES = struct.Struct(f"<{len(Rates._fields)}d")
_FITTED_CAPABILITY, _FITTED_RATES = (9, 0), Rates(128, 16, 12_000)  # on an H200, as the cost models were


class Subgroups(NamedTuple):
    """How kernels reach a driver's subgroups. See `subgroups.cl`."""

    language: str  # the version of OpenCL C that declares them
    shuffle: str | None  # the function that reads another member's word
    are_in_order: bool  # whether each is known to hold consecutive work-items


_WARPS = Subgroups("1.2", "warp_shuffle", True)


def _takes_ptx(device: Any) -> bool:
    return "cl_nv_device_attribute_query" in device.extensions and "CUDA" in device.platform.name


def offered_subgroups(device: Any) -> Subgroups | None:
    extensions = device.extensions.split()
    if _takes_ptx(device):
        return _WARPS
    if "cl_intel_subgroups" in extensions:
        return Subgroups("1.2", "intel_sub_group_shuffle", _is_intels_cpu_runtime(device))
    shuffle = "sub_group_shuffle" if "cl_khr_subgroup_shuffle" in extensions else None
    if "cl_khr_subgroups" not in extensions and not shuffle:
        return None
    return Subgroups("2.0" if device.version.startswith("OpenCL 2") else "3.0", shuffle, False)


def _is_intels_cpu_runtime(device: Any) -> bool:
    return bool(device.type & cl.device_type.CPU) and "Intel" in device.platform.name


class DeviceProfile:
    """From the driver's answers, what is known of its vendor's designs, and any stored calibration."""

    def __init__(self, device: Any) -> None:
        extensions = device.extensions.split()
        self.is_cpu = bool(device.type & cl.device_type.CPU)
        self.has_float64 = "cl_khr_fp64" in extensions
        self.has_half = "cl_khr_fp16" in extensions
        # A GPU's `vload_half` is one instruction already, and unlike a cast, it may not flush denormal numbers.
        self.casts_halves = self.has_half and _is_intels_cpu_runtime(device)
        self.capability = 0, 0  # NVIDIA's, if the device is behind the driver that takes inline PTX
        if _takes_ptx(device):
            self.capability = device.compute_capability_major_nv, device.compute_capability_minor_nv
        self.has_sm80 = self.capability >= (8, 0)  # kernels may use the PTX of that generation
        self.has_device_fence = self.has_sm80  # by which the work-groups of a kernel can share results
        # On a CPU, PoCL imitates subgroups with barriers, which are slow to compile.
        is_imitation = self.is_cpu and "PoCL" in device.platform.version
        self.subgroups = None if is_imitation else offered_subgroups(device)

        self.max_group: int = min(device.max_work_group_size, device.max_work_item_sizes[0])
        self.group_size = min(256, 1 << self.max_group.bit_length() - 1)
        self.max_argument_bytes: int = device.max_parameter_size
        self.local_bytes: int = device.local_mem_size
        self.has_fast_local_memory = (
            device.local_mem_type == cl.device_local_mem_type.LOCAL and not self.is_cpu
        )

        self.compute_units: int = device.max_compute_units
        if device.vendor_id == _INTEL and not self.is_cpu:
            self.compute_units = ceil_div(self.compute_units, _ENGINES_PER_UNIT)
        self.simd_width, lanes = self._widths(device)
        self.unit_items = self.group_size if self.is_cpu else 2048  # the most that a unit holds at a time
        self.unit_registers = 2**16 if self.capability[0] else 2**10 * lanes
        self.sum_bytes = 256  # that a work-item can keep in registers

        self.cuts_loops = "llvmpipe" in device.name  # see loop_check.cl
        self.crashes_on_long_code = _is_intels_cpu_runtime(device)  # its compiler does

        self.rates, self.rates_origin = self._estimated_rates(lanes), "estimated"
        if self.capability == _FITTED_CAPABILITY:
            self.rates, self.rates_origin = _FITTED_RATES, "fitted"
        elif stored := _rates_entry(device).read():
            self.rates, self.rates_origin = Rates(*_STORED_RATES.unpack(stored)), "measured"

    def _widths(self, device: Any) -> tuple[int, int]:
        """The work-items that run in lock step, at most, and the arithmetic lanes of a compute unit."""
        if "cl_amd_device_attribute_query" in device.extensions and not self.is_cpu:
            with contextlib.suppress(cl.Error):
                wavefront = device.wavefront_width_amd
                lanes = device.simd_per_compute_unit_amd * device.simd_width_amd
                if wavefront in (32, 64) and lanes:
                    return wavefront, lanes
        has_narrow_units = self.capability[0] == 7 or self.capability in ((6, 0), (8, 0))  # P100 to A100
        return 32, (64 if has_narrow_units else 128)

    def _estimated_rates(self, lanes: int) -> Rates:
        """On small GPUs and large, memory brings about a byte for 16 instructions. Stacked memory is faster."""
        has_stacked_memory = self.capability in ((6, 0), (7, 0), (8, 0), (10, 0), (10, 3))
        return _FITTED_RATES._replace(
            lanes=lanes,
            bytes_per_cycle=_FITTED_RATES.bytes_per_cycle if has_stacked_memory else lanes / 16,
            half_speedup=2 if self.has_half and not self.is_cpu else 1,
        )

    def dialect(self, subgroups: Subgroups | None) -> str:
        """The compiler's options that tell a program what it may use."""
        options = [
            f"-cl-std=CL{subgroups.language if subgroups else '1.2'}",
            *["-DCASTS_HALVES"] * self.casts_halves,
        ]
        if subgroups:
            options += ["-DHAS_SUBGROUPS", f"-DSUBGROUPS_ARE_IN_ORDER={subgroups.are_in_order:d}"]
            options += [f"-DSHUFFLE_WORD={subgroups.shuffle}"] if subgroups.shuffle else []
            options += ["-DSUBGROUPS_ARE_WARPS"] * (subgroups == _WARPS)
        return " ".join(options)

    def summary(self) -> list[str]:
        """A few lines for `nnops info`."""
        features = {
            "float64": self.has_float64,
            "half arithmetic": self.has_half,
            "subgroups": self.subgroups,
            "tensor cores": self.capability >= (8, 0),
        }
        rates = ", ".join(
            f"{name.replace('_', ' ')} {round(rate, 2):g}" for name, rate in self.rates._asdict().items()
        )
        return [
            f"{self.compute_units} compute units, SIMD width {self.simd_width}, work-groups of up to {self.max_group}, "
            f"{self.local_bytes // 1024} KiB of {'fast' if self.has_fast_local_memory else 'ordinary'} local memory",
            f"features: {', '.join(name for name, is_there in features.items() if is_there) or 'none'}",
            f"{self.rates_origin} rates: {rates}",
        ]

    def group_within(self, bytes_per_item: int) -> int:
        """The usual size of work-group, or a smaller power of two if local memory is short."""
        return min(self.group_size, 1 << (self.local_bytes // bytes_per_item).bit_length() - 1)


def _rates_entry(device: Any) -> Entry:
    key = driver_identity(device), device.max_compute_units, device.max_clock_frequency, Rates._fields
    return Entry("calibration", "rates", repr(key).encode())


def store_rates(device: Any, rates: Rates) -> None:
    """For the profiles of later processes."""
    _rates_entry(device).write(_STORED_RATES.pack(*rates))
