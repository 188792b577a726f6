"""The arithmetic of a transform's length: its passes, their radices and the roots of unity that they need."""

import math

import numpy as np

from nnops._base.tensor import HostArray

RADICES = (2, 3, 4, 5, 7, 8, 16)  # that have butterflies
_LARGEST_SUMMED = 61  # a larger prime is quicker by Bluestein's algorithm than as a plain sum


def _small_primes(length: int) -> list[int]:
    """The prime factors that a stage can take, in descending order."""
    primes = []
    for prime in range(2, _LARGEST_SUMMED + 1):
        while length % prime == 0:
            primes.append(prime)
            length //= prime
    return primes[::-1]


def pass_lengths(length: int, whole: int, part: int) -> list[int] | None:
    """The length if it is at most `whole`, or else a few factors of at most `part`. None if a prime is too large."""
    primes = _small_primes(length)
    if math.prod(primes) != length:
        return None
    if length <= whole:
        return [length]
    for count in range(2, len(primes) + 1):
        factors = [1] * count
        for prime in primes:
            factors[factors.index(min(factors))] *= prime
        if max(factors) <= part:
            return factors
    return None


def has_gaps(length: int) -> bool:
    """Whether a line gets gaps in local memory. See `SLOT` in `fourier_pass.cl`."""
    return length % 256 == 0


def radices(length: int) -> list[int]:
    """The first stage writes with its radix as the stride. That meets no bank twice if it is odd, or with gaps, 16."""
    odd = [prime for prime in _small_primes(length) if prime > 2]
    sixteens, rest = divmod((length & -length).bit_length() - 1, 4)
    even = [16] * sixteens + [2**rest] * bool(rest)
    return even + odd if has_gaps(length) else odd + even


def convolution_length(length: int) -> int:
    """The power of two on which Bluestein's convolution does not wrap around. No other length is as quick."""
    return 1 << (2 * length - 2).bit_length()


def root_powers(exponents: HostArray, order: int) -> HostArray:
    """exp(-2 pi i * exponents / order). Whole quarter turns are taken out first, and so are exact."""
    quarters = (8 * exponents + order) // (2 * order)
    angles = (4 * exponents - quarters * order) * (math.pi / 2 / order)
    powers: HostArray = np.exp(-1j * angles) * np.array([1, -1j, -1, 1j])[quarters % 4]
    return powers


def split_roots(order: int) -> tuple[HostArray, int]:
    """The two tables of `root_power` in `spectra.cl`, and the bits that the first one covers."""
    bits = (order.bit_length() + 1) // 2
    return root_powers(np.r_[: 1 << bits, : order + 1 : 1 << bits], order), bits


def stage_twiddles(radix: int, done: int) -> HostArray:
    if radix not in RADICES:
        return root_powers(np.arange(radix * done), radix * done)
    return root_powers(np.outer(np.arange(1, radix), np.arange(done)).ravel(), radix * done)


def chirps(length: int, padded: int) -> tuple[HostArray, HostArray]:
    """For Bluestein's algorithm: the factors before and after its convolution, and the spectrum of its taps."""
    chirp = root_powers(np.arange(length) ** 2 % (2 * length), 2 * length)
    taps = np.concatenate([chirp, np.zeros(padded - 2 * length + 1), chirp[:0:-1]]).conj()
    return chirp, np.fft.fft(taps, norm="forward")
