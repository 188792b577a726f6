"""Calls of NumPy's names, as source text that runs with `np` bound to NumPy or to nnops, and their seeded arrays."""

import numpy as np
from helpers import any_values


def arrays(dtype, seed, form="plain"):
    """Values of one dtype, with many ties. With the form "gaps" some are NaN, and with "empty" there are none."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    m, n = map(int, rng.integers(5, 9, 2))

    def draw(*shape):
        values = rng.integers(0 if dtype.kind in "bu" else -6, 2 if dtype.kind == "b" else 7, shape)
        values = values + 1j * rng.integers(-2, 3, shape) if dtype.kind == "c" else values
        values = (values / 4 if dtype.kind in "fc" else values).astype(dtype)
        if form == "gaps":
            values[rng.random(shape) < 0.2] = np.nan
        return values

    n = 0 if form == "empty" else n
    x = draw(m, n)
    if form == "gaps":
        x[1] = np.nan
    return dict(
        x=x,
        y=draw(m, n),
        cube=draw(3, m, n),
        square=draw(n, n),
        v=draw(n),
        w=draw(n),
        long=draw(7 * n),
        three=draw(n, 3),
        short=draw(4),
        scalar=draw(1).reshape(()),
        mask=rng.random((m, n)) < 0.5,
        index=rng.integers(0, 4, n),
        rising=np.cumsum(rng.uniform(0.2, 1, n)) - 2,
        weights=rng.uniform(0.5, 2, n),
        bytes=any_values((m, n), np.uint8, seed),
        special=np.array([0, -0.0, 1, -1, 0.5, -2.5, 8, 1e-30, 1e30, np.inf, -np.inf, np.nan]),
    )


def after(x, write):
    """A copy of `x`, once it has been written in place."""
    x = x.copy()
    write(x)
    return x


def assigned(x, key, values):
    x = x.copy().T
    x.flat[key] = values
    return x


# The shapes of these results follow from those of the arrays, so they can be compiled. A line holds several calls.
STATIC = """
np.array(x); np.array([v, w]); np.array([[scalar, 1], [2, scalar]]); np.array(v, float, ndmin=3); np.array(x, order="F")
np.asanyarray(x); np.ascontiguousarray(x.T); np.asfortranarray(x); np.asarray(x, complex, "F"); np.asarray_chkfinite(x)
np.copy(x.T); x.copy("F"); np.identity(3); np.tri(3, 4, -1); np.tri(2, dtype=bool); np.eye(3, 4, 1, int)
np.zeros((2, 3), np.float32); np.ones((2, 3), int, "F"); np.full((2, 3), 7, float); np.empty((0, 2), order="F")
np.zeros_like(x, float); np.ones_like(x, shape=3); np.full_like(x, 1, shape=(2, 2)); np.arange(1, 9, 2, np.int8)
np.diag(v); np.diag(v, -2); np.diag(x, 1); np.diagflat(three[:2], 1); np.vander(v); np.vander(v, 3, True)
np.linspace(0, 1); np.linspace(start=0, stop=1, num=4, retstep=True); np.linspace(rising, weights, 4, False, axis=1)
np.logspace(0, 2, 5); np.logspace(rising, 2, 3, base=2.0); np.geomspace(-1, -1000, 4)
np.bartlett(5); np.blackman(6); np.hamming(1); np.hanning(0); np.kaiser(5, 2.0)
np.fromiter(range(4), float); np.frombuffer(b"abcd", np.int16); np.fromfunction(lambda i, j: i * 3 + j, (2, 3))
np.loadtxt(["1 2", "3 4"]); np.genfromtxt(["1,", "3,4"], delimiter=",")
np.mgrid[:3, 1:6:2]; np.mgrid[0:1:5j, :2]; np.mgrid[-1:1:0.5]; np.ogrid[:3, 0:1:4j]; np.indices((2, 3)); np.indices((2, 3), sparse=True)
np.r_[v, 1, w]; np.r_[0:3, v]; np.r_[0:1:3j]; np.r_["1,2,0", v, w]; np.r_["0,2", v, w]; np.c_[v, w]; np.c_[three, v]
np.meshgrid(v, short, sparse=True); x[np.ix_([0, 2], index)]
np.zeros_like(bytes, order="F").strides[0] * bytes.size; np.ones_like(x.T, None, "C"); np.full_like(x, 1, order="F"); np.empty_like(bytes, order="F").strides[0] * bytes.size
bytes.astype(np.int8, "F").strides[0] * bytes.size; x.astype(np.float32, casting="safe"); np.stack([v, w], dtype=complex); np.stack([v, w], 1, np.stack([w, v], 1))
np.atleast_1d(scalar); np.atleast_2d(v, x, scalar); np.atleast_3d(scalar, v, x, cube); np.ravel(x.T); np.ravel(x, "F")
x.reshape(-1, len(x), order="F"); x.flatten("F"); np.swapaxes(cube, 0, -1); cube.swapaxes(1, 2); np.rollaxis(cube, 2); np.rollaxis(cube, 0, 3)
np.fliplr(x); np.flipud(x); np.flip(x, 1); np.rot90(x); np.rot90(cube, 2, (1, 2)); np.rot90(cube, -1, (2, 0)); np.rot90(x, 4)
np.diagonal(cube); np.diagonal(cube, -1, 2, 1); x.diagonal(2); np.resize(x, (3, 30)); np.resize(v, 2); np.triu(x, 1)
np.lib.stride_tricks.sliding_window_view(x, (2, 3)); np.lib.stride_tricks.sliding_window_view(long, 4)[::2].sum(1)
np.lib.stride_tricks.sliding_window_view((x + y).T[::-1], (2, 2), (0, 0)) * y[0, 0]
np.lib.stride_tricks.as_strided(short, (3, 2), short.strides * 2)
np.hstack([v, 1, w]); np.hstack([x, y]); np.vstack([v, x]); np.vstack(x, dtype=complex); np.dstack([x, y]); np.column_stack([v, three])
np.block([[x, y], [v, w]]); np.block([scalar, v]); np.stack([v, w], 1); np.roll(x, 1, 0); np.tile(v, reps=2); x.repeat(2, 0)
np.append(x, v); np.append(x, y, 1); np.insert(v, 0, 1); np.insert(x, 1, v, 0); np.insert(x, [2, 0, 2], 1, 0); np.insert(three, [1], three, 1)
np.insert(short, slice(1, 3), [1, 0]); np.delete(x, 1, 0); np.delete(short, [0, -1]); np.delete(x, slice(0, None, 2), 1); np.delete(short, [True, False] * 2)
np.split(cube, 3); np.split(x, [1, 3, 99], 1); np.array_split(long, 4); np.hsplit(three, 3); np.vsplit(x, [2]); np.dsplit(cube, [1])
np.shape(x); np.ndim(cube); np.size(x, 0); np.size([v, w]); np.iscomplexobj(x); np.isrealobj(x); x.itemsize; len(x.flat)
np.absolute(x); np.conjugate(x); x.conj(); x.conjugate(); np.power(x, 2); np.true_divide(x, 4); np.mod(x, 2); np.fmod(x, y); np.divmod(x, 2)
np.arccos(x); np.arccosh(weights + 1); np.arcsin(x); np.arcsinh(x); np.arctan(v / 8); np.arctan2(x, y); np.arctanh(v / 8)
np.invert(bytes); np.bitwise_not(mask); np.left_shift(bytes, 1); np.right_shift(bytes, 2); np.gcd(bytes, x); np.lcm(index, 6)
np.cbrt(x); np.exp2(x); np.rint(x); np.fabs(x); np.fix(x); np.deg2rad(x); np.radians(x); np.rad2deg(x); np.degrees(x); np.sinc(x / 3)
np.fmax(x, y); np.fmin(x, 1); np.float_power(abs(x), 1.5); np.heaviside(x, 0.5); np.logaddexp2(x, y); np.ldexp(x, index)
np.modf(x); np.frexp(x); np.spacing(x); np.angle(x); np.angle(x, True); np.isreal(x); np.iscomplex(x); np.nan_to_num(x, nan=3)
np.modf(special); np.frexp(special); np.spacing(special); np.nan_to_num(special); np.nan_to_num(special, neginf=-1, posinf=2)
np.isposinf(special); np.isneginf(special); np.fmod(special[:, None], special); np.logaddexp2(special[:, None], special); np.ldexp(special, -40)
np.round(x, 1); np.around(x * 7, -1); x.round(); np.clip(x, a_min=0, a_max=1); x.clip(max=1); after(x, lambda z: np.nan_to_num(z, False))
after(x, lambda z: np.multiply(z, y, z)); after(x, lambda z: np.add(v, w, out=z, where=mask)); np.add(x, y, dtype=complex)
after(bytes, lambda z: np.multiply(z, 0.5, out=z, casting="unsafe")); after(x, lambda z: np.square(y, out=z)); after(v, lambda z: x.max(0, z))
np.add.reduce(x); np.multiply.reduce(x, 1, keepdims=True); np.maximum.reduce(x, None); np.logical_or.reduce(x); np.subtract.reduce(x)
np.bitwise_and.reduce(bytes, 1); np.logical_xor.reduce(x, (0, 1)); np.fmax.reduce(x); np.logaddexp.reduce(x, 1, where=mask); np.hypot.reduce(x, initial=1)
np.add.accumulate(x); np.maximum.accumulate(x, 1); np.minimum.accumulate(x); np.bitwise_xor.accumulate(bytes, 1); np.subtract.accumulate(x)
np.subtract.outer(x, short); np.less.outer(v, w); np.add.reduceat(x, [0, 3, 1, 1, 4]); np.maximum.reduceat(long, [0, 5, 9])
after(short, lambda z: np.add.at(z, index, v)); after(x, lambda z: np.add.at(z, (index, index[::-1]), 1)); after(x, lambda z: np.subtract.at(z, index, v))
after(short, lambda z: np.maximum.at(z, index, v)); after(x, lambda z: np.multiply.at(z.T, index[:2], 2)); after(short, lambda z: np.square.at(z, [0, 0]))
np.sum(x, 1); np.sum(x, 0, complex, None, True); np.sum(x, where=mask, initial=2); np.prod(x, 0, where=mask); np.mean(x, 0, where=mask)
np.std(x, 0, ddof=1); np.var(x, 0, where=mask); x.std(None, float); np.max(x, 1); np.amin(x, 1, initial=1); np.amax(x, initial=0, where=mask)
np.all(x, 0, where=mask); np.any(x, 1, where=mask); np.argmax(x, 0); np.count_nonzero(x, 1); np.ptp(x, 0); np.diff(x, 2, 0); np.mean([v, w], 0)
np.cumsum(x); x.cumsum(1); np.cumprod(x, 0); v.cumprod(); np.average(x); np.average(x, 1, weights, True); np.average(cube, (2, 1), mask.T + 1.0)
np.cov(x); np.cov(v, w, bias=True); np.cov(three, rowvar=False); np.cov(v); np.cov(x, fweights=index + 1, aweights=weights); np.corrcoef(x, rising)
np.nansum(x); np.nansum(x, 1, keepdims=True); np.nanprod(x, 0); np.nancumsum(x, 1); np.nancumprod(v); np.nanmean(x, 1); np.nanmean(x, where=mask)
np.nanvar(x, 0, ddof=1); np.nanstd(x, 1); np.nanmax(x, 1); np.nanmin(x); np.nanmax(x, 1, initial=0); np.nanargmax(x, 0); np.nanargmin(x); np.nanargmin(x, 1)
np.median(x); np.median(x, 0); np.median(cube, (0, 2), keepdims=True); np.nanmedian(x, 1); np.nanmedian(x); np.median(special[:-1]); np.median(scalar)
np.percentile(x, 30); np.percentile(x, [0, 55, 100], 1); np.quantile(cube, [[0.1], [0.9]], (1, 2), keepdims=True); np.quantile(x, 1, 0); np.quantile(x, 1.5)
np.nanpercentile(x, 30, 1); np.nanquantile(x, [0.25, 0.5], 0); np.nanquantile(x, weights / 2)
[np.quantile(long, [0, 0.03, 0.25, 0.5, 0.61, 1], method=method) for method in METHODS]
[np.nanquantile(x, [0, 0.25, 0.5, 0.7, 1], 0, method=method) for method in METHODS]
np.sort(x, 0); np.sort(x, None); np.argsort(x, 0, "stable"); x.argsort(kind="mergesort"); after(x, lambda z: z.sort(0)); np.lexsort((v, index)); np.lexsort(cube, 0)
np.partition(x, 2, 0)[2]; np.take_along_axis(x, np.argpartition(x, -1, 0), 0)[-1]; after(short, lambda z: z.partition(1))[1]; short[short.argpartition(1)[1]]
rising.searchsorted(weights, "right"); np.isin(x, short, False, True); np.digitize(x, rising); np.digitize(x, [1, 0.5, 0], True); np.digitize(x, [0, 2, 1])
np.histogram(x); np.histogram(x, 4, (-1, 1), True); np.histogram(v, [-1, 0, 0.25, 1], weights=weights); np.histogram_bin_edges(x, 3); np.histogram(x, rising)
np.histogram2d(v, w, 3); np.histogram2d(v, w, [[-1, 0, 1], 2], weights=weights); np.histogramdd(three, (2, 3, 1), [(-1, 1)] * 3); np.histogramdd([v, w], 2, density=True)
np.bincount(index, minlength=6); np.bincount(index, v, 4); np.bincount(index - 4, minlength=4)
np.take(x, [9, -9], 0, mode="clip"); x.take([[9], [1]], 0, mode="wrap"); np.take_along_axis(x, index, None)
np.unravel_index(index * 5, (4, 2, 2)); np.unravel_index(index, (2, 3), "F"); np.ravel_multi_index((index, 1), (4, 3)); np.ravel_multi_index((index, index), (2, 3), ("wrap", "clip"), "F")
np.unravel_index(index + 4, (2, 2)); np.diag_indices(3); np.diag_indices_from(square); np.tril_indices(3, 1, 4); np.triu_indices(3); np.tril_indices_from(x); np.triu_indices_from(x, 1)
np.choose(index, [v, w, 1, x]); index.choose([v, w], mode="wrap"); np.select([mask, x == 1], [x, y], 1); np.select([mask], [1.5])
np.piecewise(x, [mask, x == 1], [lambda z: z * z, 1, lambda z: z + z]); np.apply_along_axis(np.diag, 1, three[:2]); np.apply_along_axis(np.sum, 0, three); np.apply_over_axes(np.sum, cube, [0, 2])
after(x, lambda z: np.put(z, [0, -1, 3], short[:2])); after(x, lambda z: z.put([99], 1, "clip")); after(x, lambda z: np.put_along_axis(z, index[None], v, 0))
after(x, lambda z: np.putmask(z, mask, short)); after(x, lambda z: np.place(z, mask, short)); after(x, lambda z: np.copyto(z, v, where=mask)); after(x, lambda z: np.copyto(z, 1.5))
after(x, lambda z: np.fill_diagonal(z, 1)); after(three, lambda z: np.fill_diagonal(z, short[:2], True)); after(cube[:, :3, :3], lambda z: np.fill_diagonal(z, 0))
after(x, lambda z: z.fill(1)); x.T.flat[1::3]; assigned(x, slice(None, None, 2), short); np.packbits(mask, 1); np.packbits(mask, bitorder="little"); np.unpackbits(bytes, 0, -3)
np.dot(x, v); x.dot(y.T); np.dot(cube, three); np.dot(x, cube.mT); np.dot(v, 2); np.vdot(x, y); np.inner(cube, x); np.outer(x, v); np.tensordot(x, y, 2)
np.kron(x, short); np.cross(three, three[::-1]); np.cross(three.T, short[:3], 0, 0, 0); np.trace(cube, 1, 1, 2); x.trace(); np.matvec(cube, v); np.vecmat(v, cube.mT)
np.einsum("ij,kj", x, y); np.einsum("ii", square); np.einsum("ii->i", square); np.einsum("bij->jb", cube); np.einsum("ij,ij->i", x, y); np.einsum("i,j", v, short)
np.einsum("...j,jk->...k", cube, three); np.einsum("bij,kj,kl,l->ib", cube, x, y, v, optimize=True); np.einsum("...,...", cube, v); np.einsum("ij,ij,->", x[:1], y, scalar)
np.einsum(x, [0, 1], y, [2, 1], [2, 0]); np.einsum("bij,bkj->bik", cube, cube); np.einsum("jj,ij->ij", square, x, dtype=complex); np.einsum("ij,j->k", x, v)
np.gradient(x); np.gradient(x, 0.5, axis=0, edge_order=2); np.gradient(x, 2, rising); np.gradient(v, rising, edge_order=2); np.gradient(short, [0, 2, 4, 6])
np.trapezoid(x); np.trapezoid(x, rising); np.trapezoid(x, y, axis=0); np.trapezoid(cube, dx=0.1, axis=1); np.ediff1d(x); np.ediff1d(v, short, scalar)
np.unwrap(x * 3); np.unwrap(x, axis=0, period=4); np.interp(x, rising, weights); np.interp(weights, rising, v, -9, 9); np.interp(rising * 3, rising, weights, period=2.5)
np.interp(special, [-1, 0, 1, 8], [np.inf, 2, 3, 3]); np.interp(rising, rising, v); np.interp(special, [1], [2])
np.convolve(long, weights); np.convolve(long, [1, 2], "same"); np.convolve(short, long, "valid"); np.correlate(long, short); np.correlate([1, 2, 3, 4], long, "same"); np.correlate([1j, 2], long, "full")
np.polyval(short, x); np.polyval([1, 0, 2], v); np.polyfit(rising, weights, 2); np.polyfit(rising, three.real, 1, w=weights, cov=True); np.polyfit(rising, weights, 1, full=True)
np.polyder(short); np.polyint(short, 2, [1, 2]); np.polyadd(short, long); np.polysub([1], short); np.polymul([1, 2], weights); np.poly1d(weights).deriv()(x)
np.linalg.norm(x); np.linalg.norm(x, 1); np.linalg.norm(x, np.inf, 1); np.linalg.norm(cube, "fro", (2, 0), True); np.linalg.norm(cube, axis=(0, 1)); np.linalg.norm(v, 3)
np.linalg.lstsq(np.vander(rising, 2), weights); np.linalg.lstsq(np.vander(rising, 9), np.c_[weights, rising], rcond=None); np.linalg.multi_dot([v, x.T, y, three])
np.linalg.pinv(np.vander(weights[:3]), hermitian=True); np.linalg.matrix_rank(np.triu(np.ones((3, 3)), 1), hermitian=True)
np.linalg.cond(np.vander(rising, 3)); np.linalg.svd(np.vander(rising, 3), compute_uv=False); np.linalg.pinv(np.vander(rising, 3), 0.3); np.linalg.matrix_rank(np.vander(rising, 3), 2.0)
np.linalg.eigvalsh(np.outer(rising, weights), "U"); np.fft.fft2(x); np.fft.ifft2(cube, (4, 3)); np.fft.rfft2(x, norm="ortho"); np.fft.irfft2(x); np.fft.fft(x, 4, 0); np.fft.fftfreq(4, 0.5)
"""  # noqa: E501

# These need the values, for a shape or for an answer in Python.
DYNAMIC = """
np.where(x); x.nonzero(); np.flatnonzero(x); np.argwhere(cube); np.argwhere(scalar); np.compress(index, x, 1); x.compress([0, 1]); np.extract(mask, x); np.trim_zeros(np.r_[0, v, 0])
np.unique(x); np.unique(x, True, True, True); np.unique(long, return_counts=True, equal_nan=False); np.unique(three[index] == 1, True, True, True, 0); np.unique(x[:1], axis=1)
np.union1d(x, short); np.intersect1d(x, v, return_indices=True); np.setdiff1d(x, v); np.setxor1d(v, w); np.bincount(index); np.bincount(bytes.ravel()); np.histogram(weights, "auto")
np.array_equal(x, x); np.array_equal(x, x, True); np.array_equal(x, v); np.array_equiv(v, [v, v]); np.array_equiv(x, cube.T); np.may_share_memory(x, x[1:]); np.may_share_memory(x, y)
np.real_if_close(x + 0j); np.vectorize(lambda a, b: a if b else a + a)(x, mask); list(np.ndenumerate(short)); x.item(3); x.item(1, 2); x.T.tobytes(); x.view(np.uint8); bytes.view("i1")
(np.poly1d(weights) ** 2).coeffs; (np.poly1d([1, 2]) ** 0).coeffs; (np.poly1d([1, 2]) / 4).coeffs; [p.coeffs for p in np.poly1d([1, 2, 3]) / [1, 2]]
np.roots([1, -3, 2]); np.poly(short); np.polydiv(weights, [1, 2]); (2 * np.poly1d([0, 1, 2]) - np.poly1d(weights).integ()).coeffs; np.poly1d([1, 2], True).roots; np.poly1d(weights)[1]
np.convolve(long, short); np.correlate(short, long, "same"); x[np.ix_(mask.any(1), index)]; np.linalg.lstsq(np.ones((3, 2)), weights[:3]); np.delete(x, index, 0)
"""  # noqa: E501

METHODS = [
    "linear", "lower", "higher", "nearest", "midpoint", "inverted_cdf", "averaged_inverted_cdf", "closest_observation",
    "interpolated_inverted_cdf", "hazen", "weibull", "median_unbiased", "normal_unbiased",
]  # fmt: skip


def evaluate(call, module, values):
    return eval(call, dict(np=module, after=after, assigned=assigned, METHODS=METHODS, **values))
