"""More of what `reference.py` holds: normalisation, resizing, rearranging, selection and the LSTM."""

import math
from fractions import Fraction

import numpy as np
from reference import sigmoid


def real(a):
    return np.asarray(a, np.float64)


def _affine(y, scale, bias):
    return y * (1 if scale is None else real(scale)) + (0 if bias is None else real(bias))


@np.errstate(invalid="ignore")
def layer_norm(x, scale=None, bias=None, *, axis=(-1,), eps=1e-5):
    last = tuple(range(-len(axis), 0))
    x = np.moveaxis(real(x), axis, last)
    y = (x - x.mean(last, keepdims=True)) / np.sqrt(x.var(last, keepdims=True) + eps)
    return np.moveaxis(_affine(y, scale, bias), last, axis)


def rms_norm(x, scale=None, *, axis=(-1,), eps=1e-5):
    last = tuple(range(-len(axis), 0))
    x = np.moveaxis(real(x), axis, last)
    return np.moveaxis(_affine(x / np.sqrt((x * x).mean(last, keepdims=True) + eps), scale, None), last, axis)


@np.errstate(invalid="ignore")
def attention(q, k, v, mask=None, *, causal=False, scale=None):
    q, k, v = map(real, (q, k, v))
    if q.ndim > 2:
        k, v = (x.repeat(max(q.shape[-3] // x.shape[-3], 1), -3) if x.ndim > 2 else x for x in (k, v))
    scores = q @ k.mT * ((q.shape[-1] or 1) ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    if causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=np.finfo(float).min))
    totals = weights.sum(-1, keepdims=True)
    return weights / np.where(totals == 0, 1, totals) @ v


def group_norm(x, scale=None, bias=None, *, groups, eps=1e-5):
    parts = [layer_norm(part, axis=range(1, x.ndim), eps=eps) for part in np.split(x, groups, axis=-1)]
    return _affine(np.concatenate(parts, axis=-1), scale, bias)


def instance_norm(x, scale=None, bias=None):
    return group_norm(x, scale, bias, groups=x.shape[-1])


@np.errstate(invalid="ignore")
def l2_normalize(x, axis=-1, eps=1e-12):
    return real(x) / np.maximum(np.sqrt((real(x) ** 2).sum(axis, keepdims=True)), eps)


@np.errstate(invalid="ignore")
def log_softmax(x, axis=-1):
    x = real(x) - real(x).max(axis, keepdims=True)
    return x - np.log(np.exp(x).sum(axis, keepdims=True))


def local_response_norm(x, size, alpha=1e-4, beta=0.75, bias=1.0):
    x, y = real(x), np.empty(x.shape)
    for c in range(x.shape[-1]):
        near = x[..., max(c - size // 2, 0) : c + (size - 1) // 2 + 1]
        y[..., c] = x[..., c] / (bias + alpha / size * (near**2).sum(-1)) ** beta
    return y


def prelu(x, alpha):
    return np.where(real(x) < 0, real(x) * real(alpha), real(x))


HALF = Fraction(1, 2)
ROUNDINGS = {
    "floor": math.floor,
    "ceil": math.ceil,
    "half_up": lambda at: math.floor(at + HALF),
    "half_down": lambda at: math.ceil(at - HALF),
}


def _keys_cubic(distance, a):
    if distance <= 1:
        return (a + 2) * distance**3 - (a + 3) * distance**2 + 1
    return a * distance**3 - 5 * a * distance**2 + 8 * a * distance - 4 * a if distance < 2 else 0


def _resizing_matrix(n, out, scale, method, coordinates, rounding, cubic_a):
    matrix = np.zeros((out, n))
    for i in range(out):
        at = {
            "half_pixel": (i + HALF) / scale - HALF,
            "align_corners": Fraction(i * (n - 1), max(out - 1, 1)),
            "asymmetric": i / scale,
        }[coordinates]
        for source in range(math.floor(at) - 2, math.floor(at) + 3):
            matrix[i, min(max(source, 0), n - 1)] += {
                "nearest": source == ROUNDINGS[rounding](at),
                "bilinear": max(1 - abs(at - source), 0),
                "bicubic": _keys_cubic(float(abs(at - source)), cubic_a),
            }[method]
    return matrix


def resize_image(
    x, size=None, *, scale=None, method="bilinear", coordinates="half_pixel", rounding=None, cubic_a=-0.75
):
    y, rounding = real(x), rounding or ("floor" if coordinates == "asymmetric" else "half_up")
    for axis, given in enumerate(size or scale, -1 - len(size or scale)):
        n = x.shape[axis]
        ratio = Fraction(given, n) if size else Fraction(given)
        matrix = _resizing_matrix(n, math.floor(n * ratio), ratio, method, coordinates, rounding, cubic_a)
        y = np.moveaxis(np.moveaxis(y, axis, -1) @ matrix.T, -1, axis)
    return y


def space_to_depth(x, block, mode="DCR"):
    bh, bw = (block, block) if isinstance(block, int) else block
    phases = [x[..., row::bh, column::bw, :] for row in range(bh) for column in range(bw)]
    return np.stack(phases, axis=-2 if mode == "DCR" else -1).reshape(
        *phases[0].shape[:-1], bh * bw * x.shape[-1]
    )


def channel_shuffle(x, groups):
    members = x.shape[-1] // groups
    return x[..., [group * members + member for member in range(members) for group in range(groups)]]


def gather_nd(x, indices, batch_dims=0):
    y = np.empty(indices.shape[:-1] + x.shape[batch_dims + indices.shape[-1] :], x.dtype)
    for at in np.ndindex(indices.shape[:-1]):
        y[at] = x[(*at[:batch_dims], *indices[at])]
    return y


@np.errstate(over="ignore", invalid="ignore")
def scatter_nd(x, indices, updates, reduction=None):
    combine = {
        None: lambda old, new: new,
        "add": np.add,
        "multiply": np.multiply,
        "max": np.maximum,
        "min": np.minimum,
    }
    y = x.astype(np.float64 if x.dtype.kind == "f" else x.dtype)
    for at in np.ndindex(indices.shape[:-1]):
        y[tuple(indices[at])] = combine[reduction](y[tuple(indices[at])], updates[at])
    return y


def top_k_indices(x, k, axis=-1, largest=True):
    def best(line):
        keys = [(math.inf, 1) if value != value else (value, 0) for value in line.tolist()]
        return np.int64(sorted(range(len(keys)), key=keys.__getitem__, reverse=largest)[:k])

    return np.apply_along_axis(best, axis, x)


@np.errstate(invalid="ignore")
def non_max_suppression(boxes, scores, iou_threshold, score_threshold=None, max_boxes=None, classes=None):
    corners, kept = np.sort(real(boxes).reshape(-1, 2, 2), axis=1), []
    areas = (corners[:, 1] - corners[:, 0]).prod(-1)
    for i in sorted(range(len(scores)), key=lambda i: -scores[i]):
        rivals = [j for j in kept if classes is None or classes[i] == classes[j]]
        sides = np.minimum(corners[rivals, 1], corners[i, 1]) - np.maximum(corners[rivals, 0], corners[i, 0])
        shared = sides.clip(0).prod(-1)
        is_hidden = (shared / (areas[rivals] + areas[i] - shared) > iou_threshold).any()
        if not is_hidden and (score_threshold is None or scores[i] > score_threshold):
            kept.append(i)
    return np.int64(kept[:max_boxes])


def lstm(x, w, r, bias, h, c, lengths, backwards, cell_clip=np.inf):
    """One direction, one sequence at a time."""
    x, w, r, h, c = (np.array(a, np.float64) for a in (x, w, r, h, c))
    y = np.zeros((*x.shape[:2], r.shape[1]))
    for n, length in enumerate(lengths):
        for t in reversed(range(length)) if backwards else range(length):
            i, f, g, o = np.split(w @ x[t, n] + r @ h[n] + bias, 4)
            c[n] = np.clip(sigmoid(f) * c[n] + sigmoid(i) * np.tanh(g), -cell_clip, cell_clip)
            y[t, n] = h[n] = sigmoid(o) * np.tanh(c[n])
    return y, h, c
