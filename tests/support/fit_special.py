"""Writes the Chebyshev series of `nnops.special`, from mpmath's functions:

python tests/support/fit_special.py > nnops/_core/map/special_series.py
"""

import textwrap

import mpmath as mp

mp.mp.dps = 50
POINTS = 64


def scaled_erfc(u):
    x = 3.75 * (1 + u) / (1 - u)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)


def erfinv_ratio(w):
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def gammaln_ratio(u):
    x = mp.exp(u)
    return mp.loggamma(x) / ((x - 1) * (x - 2))


def stirling(x):
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def hankel(order, u):
    """P + iQ of Hankel's expansion, at x = 1 / sqrt(u)."""
    x = 1 / mp.sqrt(u)
    return mp.hankel1(order, x) * mp.sqrt(mp.pi * x / 2) * mp.expj(-x + (2 * order + 1) * mp.pi / 4)


# Each with what it is, and its interval.
SERIES = {
    "ERF": ("erf(x) / x, in x**2", lambda u: mp.erf(mp.sqrt(u)) / mp.sqrt(u), 0, 1),
    "ERFC": ("(1 + 2x) exp(x**2) erfc(x), in (x - 3.75) / (x + 3.75)", scaled_erfc, -1, 0.78125),
    "ERFINV": ("erfinv(x) / x, in w = -log(1 - x**2)", erfinv_ratio, 0, 6.25),
    "ERFINV_TAIL": ("The same over sqrt(w), in sqrt(w)", lambda u: erfinv_ratio(u * u) / u, 2.5, 6.25),
    "GAMMALN": ("gammaln(x) / ((x - 1) (x - 2)), in log(x)", gammaln_ratio, 0, 2.125),
    "STIRLING": ("x times what Stirling's formula leaves out, in x**-2", lambda u: stirling(u**-0.5), 0, 1 / 64),
    "I0": ("sqrt(x) exp(-x) i0(x), in 1 / x", lambda u: mp.besseli(0, 1 / u) * mp.exp(-1 / u) / mp.sqrt(u), 0, 1 / 8),
    "J0": ("j0(x), in x**2", lambda u: mp.besselj(0, mp.sqrt(u)), 0, 25),
    "J0_P": ("Hankel's P for j0, in x**-2", lambda u: hankel(0, u).real, 0, 1 / 25),
    "J0_Q": ("Hankel's Q for j0, times x, in x**-2", lambda u: hankel(0, u).imag / mp.sqrt(u), 0, 1 / 25),
    "J1": ("j1(x) / x, in x**2", lambda u: mp.besselj(1, mp.sqrt(u)) / mp.sqrt(u), 0, 25),
    "J1_P": ("Hankel's P for j1, in x**-2", lambda u: hankel(1, u).real, 0, 1 / 25),
    "J1_Q": ("Hankel's Q for j1, times x, in x**-2", lambda u: hankel(1, u).imag / mp.sqrt(u), 0, 1 / 25),
}  # fmt: skip


def chebyshev(function, low, high):
    angles = [mp.pi * (i + mp.mpf(0.5)) / POINTS for i in range(POINTS)]
    values = [function(low + (mp.mpf(high) - low) * (mp.cos(angle) + 1) / 2) for angle in angles]
    terms = [
        mp.fdot(values, [mp.cos(k * a) for a in angles]) * (2 if k else 1) / POINTS for k in range(POINTS)
    ]
    while abs(terms[-1]) < 2.0**-57 * abs(terms[0]):
        terms.pop()
    return terms


if __name__ == "__main__":
    print(
        '"""Chebyshev series, each after the ends of its interval. tests/support/fit_special.py writes this file."""'
    )
    for name, (meaning, function, low, high) in SERIES.items():
        numbers = " ".join(f"{float(term)!r}," for term in chebyshev(function, low, high))
        lines = textwrap.fill(
            numbers, 116, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False
        )
        print(f"\n# {meaning}\n{name} = {float(low)}, {float(high)}, (\n{lines}\n)  # fmt: skip")
