"""Merging units whose arguments are equal or opposite.

Networks that compute a minimum or pass a value on as `relu(z) - relu(-z)` are full of them, and so
are two copies of one network. Relaxed apart, their slacks add up where their values cancel.
"""

from dataclasses import replace

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.bounding.folded.network import FoldedNetwork

_ALIKE, _ACCURATE = 1e-13, 1e-4


def without_duplicates(network: FoldedNetwork) -> FoldedNetwork:
    """Use `relu(-z) = relu(z) - z`, in place on the weights. The result must be simplified.

    A duplicate hands its readers to its leader, the earliest unit like it.
    It is then marked as off if it equals the leader, and
    as on if it is the opposite, so that simplifying puts in the linear part.
    """
    weights, inputs = network.weights, network.inputs
    error, lower, upper = network.error.copy(), network.lower.copy(), network.upper.copy()
    magnitudes = np.concatenate([np.ones(inputs), np.maximum(-lower, upper)])
    direction = magnitudes * np.random.default_rng(0).normal(size=len(magnitudes))
    keys = network.offset.copy()
    for layer in network.layers:
        keys[layer] += weights[layer] @ direction
        duplicates, leaders = _alike(keys[: layer.stop], layer.start)
        signs = np.where((keys[duplicates] > 0) == (keys[leaders] > 0), 1.0, -1.0)
        gaps, allowed = _gaps(weights, network.offset, magnitudes, duplicates, leaders, signs)
        # Merging adds both errors to every reader, so large ones would grow from layer to layer.
        is_accurate = error[duplicates] + error[leaders] <= _ACCURATE * magnitudes[inputs + leaders]
        if not (close := (gaps <= allowed) & is_accurate).any():
            continue
        duplicates, leaders, signs, gaps = (
            duplicates[close],
            leaders[close],
            signs[close],
            gaps[close],
        )
        later = slice(layer.stop, None)
        through = weights[later, inputs + duplicates]
        sizes = np.abs(weights[later]) @ magnitudes
        error[later] += np.abs(through) @ (error[duplicates] + error[leaders] + 2 * gaps)
        np.add.at(weights[later].T, inputs + leaders, through.T)
        sizes += np.abs(through) @ magnitudes[inputs + leaders]
        error[later] += network.rounding * (sizes + error[later])
        lower[duplicates], upper[duplicates] = (
            0.0,
            np.where(signs > 0, 0.0, magnitudes[inputs + duplicates]),
        )
        weights[later, inputs + duplicates[signs > 0]] = 0
    return replace(network, error=error, lower=lower, upper=upper)


def equal_rows(weights: Array, offset: Array) -> tuple[IndexArray, Array, Array]:
    """For rows over variables of at most 1: each one's leader, its sign to that, and their gap."""
    ones = np.ones(weights.shape[1])
    keys = offset + weights @ np.random.default_rng(0).normal(size=len(ones))
    leaders, signs, gaps = np.arange(len(keys)), np.ones(len(keys)), np.zeros(len(keys))
    if len(keys):
        duplicates, first = _alike(keys, 0)
        sides = np.where((keys[duplicates] > 0) == (keys[first] > 0), 1.0, -1.0)
        apart, allowed = _gaps(weights, offset, ones, duplicates, first, sides)
        close = duplicates[is_close := apart <= allowed]
        leaders[close], signs[close], gaps[close] = (
            first[is_close],
            sides[is_close],
            apart[is_close],
        )
    return leaders, signs, 2 * gaps


def _alike(keys: Array, first: int) -> tuple[IndexArray, IndexArray]:
    """The keys from `first` on that about repeat an earlier one's size, and the earliest such."""
    order = np.argsort(np.abs(keys))
    ranked = np.abs(keys[order])
    is_new = ~(np.diff(ranked, prepend=-np.inf) <= 1e3 * _ALIKE * ranked)
    leaders = np.minimum.reduceat(order, np.flatnonzero(is_new))[np.cumsum(is_new) - 1]
    repeats = (order != leaders) & (order >= first)
    return order[repeats], leaders[repeats]


def _gaps(
    weights: Array,
    offset: Array,
    magnitudes: Array,
    duplicates: IndexArray,
    leaders: IndexArray,
    signs: Array,
) -> tuple[Array, Array]:
    """How far the rows of each pair can differ, and how much of that is down to rounding."""
    gaps = np.abs(weights[duplicates] - signs[:, None] * weights[leaders]) @ magnitudes
    sizes = np.abs(weights[duplicates]) @ magnitudes + np.abs(offset[duplicates])
    return gaps + np.abs(offset[duplicates] - signs * offset[leaders]), _ALIKE * sizes
