"""Asks the system for an Arm CPU's features, as LLVM leaves these out on some systems."""

import ctypes
import sys

_AT_HWCAP, _AT_HWCAP2 = 16, 26
_HWCAP_BITS = {"dotprod": (_AT_HWCAP, 20), "sve": (_AT_HWCAP, 22), "i8mm": (_AT_HWCAP2, 13)}
_SYSCTL_NAMES = {"dotprod": b"hw.optional.arm.FEAT_DotProd", "i8mm": b"hw.optional.arm.FEAT_I8MM"}
_PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE = 43


def _on_linux() -> dict[str, bool]:
    getauxval = ctypes.CDLL(None).getauxval
    getauxval.argtypes, getauxval.restype = [ctypes.c_ulong], ctypes.c_ulong
    return {name: bool(getauxval(word) >> bit & 1) for name, (word, bit) in _HWCAP_BITS.items()}


def _sysctl(name: bytes) -> int:
    """Zero if the system is too old to know the name."""
    value, size = ctypes.c_int(0), ctypes.c_size_t(ctypes.sizeof(ctypes.c_int))
    ctypes.CDLL(None).sysctlbyname(name, ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0))
    return value.value


def arm_features() -> dict[str, bool]:
    """Whether the CPU has each feature, by LLVM's name for it."""
    features = {"neon": True}
    if sys.platform == "linux":
        features |= _on_linux()
    elif sys.platform == "darwin":
        features |= {name: bool(_sysctl(key)) for name, key in _SYSCTL_NAMES.items()}
    elif sys.platform == "win32":
        is_present = ctypes.windll.kernel32.IsProcessorFeaturePresent
        features["dotprod"] = bool(is_present(_PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE))
    return features
