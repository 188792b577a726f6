"""Imaging: threshold a noisy picture of cells and measure what is found."""

import numpy as np

rng = np.random.default_rng(3)
height, width = 40, 48
rows, columns = np.ogrid[:height, :width]
centres = [(10, 12), (28, 15), (18, 36)]
scene = np.zeros((height, width), np.float32)
for cy, cx in centres:
    scene[(rows - cy) ** 2 + (columns - cx) ** 2 <= 36] = 140
colour = np.dstack([scene * 0.8, scene, scene * 0.6]) + rng.normal(40, 12, (height, width, 3))
colour = colour.clip(0, 255).astype(np.uint8)
grey = np.dot(colour[..., :3], [0.299, 0.587, 0.114]).round().astype("uint8")

windows = np.lib.stride_tricks.sliding_window_view(np.pad(grey, 1, mode="edge"), (3, 3))
smooth = np.median(windows, axis=(-2, -1)).astype(np.uint8)

counts, edges = np.histogram(smooth.ravel(), bins=256, range=(0, 256))
levels = (edges[:-1] + edges[1:]) / 2
below = np.cumsum(counts)
above = below[-1] - below
mass = np.cumsum(counts * levels)
with np.errstate(divide="ignore", invalid="ignore"):
    between = below * above * (mass / below - (mass[-1] - mass) / above) ** 2
threshold = levels[np.argmax(np.nan_to_num(between))]
mask = smooth > threshold

table = np.round(255 * below / smooth.size).astype(np.uint8)
equalised = table[smooth]

points = np.argwhere(mask)
distances = np.linalg.norm(points[:, np.newaxis] - np.array(centres), axis=2)
labels = np.zeros(mask.shape, dtype=int)
labels[mask] = distances.argmin(1) + 1
areas = np.bincount(labels.flatten())[1:]
brightness = np.bincount(labels.ravel(), weights=grey.ravel())[1:] / areas
top, bottom = np.where(mask.any(axis=1))[0][[0, -1]]
crop = np.rot90(np.fliplr(equalised[top : bottom + 1]))
print(f"threshold {threshold:.1f}: areas {areas.tolist()}")

results = [smooth, threshold, labels, areas, brightness, crop, np.count_nonzero(mask)]
