"""Seeded images and options for `nn.ndimage`, and the comparison with SciPy."""

import numpy as np
from helpers import any_values, assert_equal, put
from scipy import ndimage

import nnops as nn

MODES = ["reflect", "constant", "nearest", "mirror", "wrap"]
SHAPES = [
    (37,),
    (1,),
    (9, 70),
    (2, 3),
    (1, 11),
    (13, 1),
    (6, 10, 3),
    (5, 4, 67),
    (7, 8, 9),
    (50, 4),
    (3, 30, 2),
]


def cases(count, shapes=SHAPES):
    """Each has a generator of its own, a shape, and the boundary's keywords."""
    for seed in range(count):
        rng = np.random.default_rng(seed)
        yield (
            rng,
            shapes[seed % len(shapes)],
            dict(mode=rng.choice(MODES).item(), cval=rng.choice([0, 3]).item()),
        )


def image(rng, shape, dtype):
    """Half of it may be flat, where a weighted sum is all but a whole number."""
    x = any_values(shape, dtype, rng.integers(1000))
    if rng.random() < 0.5:
        x[: len(x) // 2] = x.flat[0]
    return x


def window(rng, shape, longest):
    """The sides of a box, and the keywords that place it along some of the axes."""
    ndim = len(shape)
    axes = sorted(rng.choice(ndim, rng.integers(1, ndim + 1), replace=False).tolist())
    sides = rng.integers(1, max(round(longest ** (1 / len(axes))), 3) + 1, len(axes)).tolist()
    # SciPy's footprints reflect wrongly beyond four lengths of the axis.
    sides = [min(side, 4 * shape[axis]) for side, axis in zip(sides, axes, strict=True)]
    origin = [int(rng.integers(-(n // 2), (n + 1) // 2)) for n in sides]
    return sides, dict(axes=axes, origin=origin)


def footprint(rng, sides):
    mask = rng.random(sides) < rng.choice([0.3, 0.9])
    mask.flat[rng.integers(mask.size)] = True
    return mask


def assert_like_scipy(name, device, x, *args, tolerance=0, **keywords):
    """`tolerance` is for floats, whose images here have values of about 1."""
    exact = getattr(ndimage, name)(x, *args, **keywords)
    (ours,) = put(device, x)
    result = getattr(nn.ndimage, name)(ours, *args, **keywords)
    assert (result.device, result.dtype, result.shape) == (ours.device, exact.dtype, exact.shape)
    message = f"{name} of {x.shape} {x.dtype} with {args} {keywords}"
    if tolerance and exact.dtype.kind in "fc":
        np.testing.assert_allclose(np.asarray(result), exact, tolerance, tolerance, err_msg=message)
    else:
        np.testing.assert_array_equal(np.asarray(result), exact, err_msg=message)
    assert_equal(ours, x)
