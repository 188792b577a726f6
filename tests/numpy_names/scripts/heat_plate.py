"""Physics: heat spreads through a plate, by finite differences and by Fourier modes."""

import numpy as np

n = 32
dx = 1.0 / n
dt = 0.2 * dx**2
steps = 12

y, x = np.mgrid[0:n, 0:n] * dx
start = np.exp(-((x - 0.4) ** 2 + (y - 0.6) ** 2) / 0.02)
start[np.hypot(x - 0.75, y - 0.25) < 0.1] = 0.5

u = start.copy()
peaks = []
for _ in range(steps):
    padded = np.pad(u, 1, mode="wrap")
    laplacian = padded[2:, 1:-1] + padded[:-2, 1:-1] + padded[1:-1, 2:] + padded[1:-1, :-2] - 4 * u
    u += dt / dx**2 * laplacian
    peaks.append(u.max())
peaks = np.array(peaks)
assert np.all(np.diff(peaks) <= 0)

k = 2 * np.pi * np.fft.fftfreq(n, d=dx)
k_squared = np.add.outer(k**2, k**2)
spectral = np.fft.ifft2(np.fft.fft2(start) * np.exp(-k_squared * dt * steps)).real
error = np.linalg.norm(u - spectral) / np.linalg.norm(spectral)

flux_y, flux_x = np.gradient(-u, dx)
flux = np.sqrt(flux_x**2 + flux_y**2)
row, column = np.unravel_index(flux.argmax(), flux.shape)
heat = np.trapezoid(np.trapezoid(u, dx=dx, axis=1), dx=dx)
assert np.isclose(u.sum(), start.sum())

times = dt * np.arange(1, steps + 1)
rate, offset = np.polyfit(times, np.log(peaks), 1)
print(f"peak {peaks[-1]:.4f}, decay rate {rate:.2f}, error {error:.1e}")
print("strongest flux at", int(row), int(column))

results = [u, spectral, error, flux, heat, rate, offset]
