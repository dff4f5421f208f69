"""Optima of ReLU networks with two inputs, in exact arithmetic, by cutting the box into pieces."""

from fractions import Fraction

import numpy as np
from scipy.linalg import block_diag

exact = np.vectorize(Fraction, otypes=[object])


def clipped(corners, excess):
    """The part of a convex polygon where the affine `excess` is not positive."""
    values, kept = [excess(corner) for corner in corners], []
    for k, (corner, value) in enumerate(zip(corners, values, strict=True)):
        if value * values[k - 1] < 0:
            kept.append(corner + (corners[k - 1] - corner) * (value / (value - values[k - 1])))
        if value <= 0:
            kept.append(corner)
    return kept


def linear_pieces(layers, lower, upper):
    """Polygons whose corners are `(x0, x1, *outputs)`. The network is affine on each."""
    (a, b), (c, d) = (exact(np.broadcast_to(end, 2).astype(float)) for end in (lower, upper))
    pieces = [[np.array([*x, *x]) for x in ((a, b), (c, b), (c, d), (a, d))]]
    for depth, (weight, bias) in enumerate(layers, 1):
        weight, bias = exact(weight), exact(bias)
        pieces = [[np.append(p[:2], weight @ p[2:] + bias) for p in piece] for piece in pieces]
        if depth < len(layers):
            for unit in range(2, 2 + len(bias)):
                pieces = [half for piece in pieces for half in _halves(piece, unit)]
            pieces = [[np.append(p[:2], np.maximum(p[2:], 0)) for p in piece] for piece in pieces]
    return pieces


def _halves(piece, unit):
    if not min(p[unit] for p in piece) < 0 < max(p[unit] for p in piece):
        return [piece]
    return [clipped(piece, lambda p: p[unit]), clipped(piece, lambda p: -p[unit])]


def exact_maximum(pieces, weights, row=None, limit=0.0):
    """The maximum of `weights . corner` where `row . corner <= limit`; -inf if that is nowhere."""
    if row is not None:
        row, limit = exact(np.asarray(row, float)), Fraction(limit)
        pieces = [clipped(piece, lambda p: row @ p - limit) for piece in pieces]
    weights = exact(np.asarray(weights, float))
    return float(max((weights @ p for piece in pieces for p in piece), default=-np.inf))


def with_cone(layers, steepness):
    """The network minus a multiple of the input's L1 norm, so that it peaks near zero."""
    (first, bias), *middle, (last, offset) = layers
    return [
        (np.vstack([first, np.eye(2), -np.eye(2)]), np.append(bias, np.zeros(4))),
        *((block_diag(weight, np.eye(4)), np.append(b, np.zeros(4))) for weight, b in middle),
        (np.hstack([last, np.full((len(last), 4), -steepness)]), offset),
    ]
