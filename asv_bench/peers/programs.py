"""Array programs, each written once for any namespace `xp`: that of NumPy, nnops, JAX, CuPy or PyTorch.

`PROGRAMS` gives each one's inputs for a `side`, such that it does about as much work as a pass over side x side
elements, or a few times that.
"""

import numpy as np


def heat(xp, u):
    return u[1:-1, 1:-1] + 0.1 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1])


def gray_scott(xp, u, v):
    def laplacian(z):
        return sum(xp.roll(z, shift, axis=axis) for shift in (1, -1) for axis in (0, 1)) - 4 * z

    reaction = u * v * v
    return u + 0.16 * laplacian(u) - reaction + 0.06 * (1 - u), v + 0.08 * laplacian(v) + reaction - 0.122 * v


def life(xp, noise):
    cells = xp.astype(noise > 0.5, xp.uint8)
    around = [(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j]
    neighbours = sum(xp.roll(xp.roll(cells, i, axis=0), j, axis=1) for i, j in around)
    return (neighbours == 3) | ((cells == 1) & (neighbours == 2))


def sobel(xp, image):
    rows, columns = image.shape

    def at(i, j):
        return image[i : rows - 2 + i, j : columns - 2 + j]

    across = at(0, 2) + 2 * at(1, 2) + at(2, 2) - at(0, 0) - 2 * at(1, 0) - at(2, 0)
    down = at(2, 0) + 2 * at(2, 1) + at(2, 2) - at(0, 0) - 2 * at(0, 1) - at(0, 2)
    return xp.sqrt(across**2 + down**2)


def n_body(xp, positions, masses):
    offsets = positions[None, :, :] - positions[:, None, :]
    pull = masses * (xp.sum(offsets**2, axis=-1) + 0.01) ** -1.5
    return xp.sum(offsets * pull[:, :, None], axis=1)


def k_means(xp, points, centres, labels):
    nearest = xp.argmin(xp.sum((points[:, None, :] - centres[None, :, :]) ** 2, axis=-1), axis=1)
    members = xp.astype(nearest[:, None] == labels, points.dtype)
    return xp.sum(members[:, :, None] * points[:, None, :], axis=0) / (xp.sum(members, axis=0)[:, None] + 1)


def distances(xp, a, b):
    return xp.sqrt(xp.sum((a[:, None, :] - b[None, :, :]) ** 2, axis=-1))


def kernel_density(xp, samples, grid):
    return xp.mean(xp.exp(-0.5 * ((grid[:, None] - samples) / 0.1) ** 2), axis=1)


def haversine(xp, latitude, longitude):
    north, east = latitude[:, None] - latitude, longitude[:, None] - longitude
    chord = xp.sin(north / 2) ** 2 + xp.cos(latitude)[:, None] * xp.cos(latitude) * xp.sin(east / 2) ** 2
    return 2 * xp.asin(xp.sqrt(chord))


def monte_carlo_pi(xp, x, y):
    return 4 * xp.mean(xp.astype(x * x + y * y < 1, x.dtype))


def option_price(xp, u, v):
    normal = xp.sqrt(-2 * xp.log(1 - u)) * xp.cos(6.283185307179586 * v)
    return xp.mean(xp.clip(100 * xp.exp(0.03 + 0.2 * normal) - 105, 0, None))


def squared_error(xp, x, y):
    return xp.mean((x - y) ** 2)


def standardize(xp, x):
    centred = x - xp.mean(x, axis=0)
    return centred / xp.sqrt(xp.mean(centred**2, axis=0))


# Each with the shapes of its inputs. A `range` stands for those integers.
PROGRAMS = {
    heat: lambda side: [(side, side)],
    gray_scott: lambda side: [(side, side)] * 2,
    life: lambda side: [(side, side)],
    sobel: lambda side: [(side, side)],
    n_body: lambda side: [(side, 3), (side,)],
    k_means: lambda side: [(side * side // 128, 16), (32, 16), range(32)],
    distances: lambda side: [(side // 2, 16)] * 2,
    kernel_density: lambda side: [(side,)] * 2,
    haversine: lambda side: [(side,)] * 2,
    monte_carlo_pi: lambda side: [(side, side)] * 2,
    option_price: lambda side: [(side, side)] * 2,
    squared_error: lambda side: [(side, side)] * 2,
    standardize: lambda side: [(side, side)],
}


def inputs_of(program, side, dtype):
    """NumPy arrays, uniform in [0, 1)."""
    rng = np.random.default_rng(0)
    return [
        np.arange(len(shape), dtype=np.int32) if isinstance(shape, range) else rng.random(shape, dtype)
        for shape in PROGRAMS[program](side)
    ]
