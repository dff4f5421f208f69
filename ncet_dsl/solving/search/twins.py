"""Merging units whose arguments are equal or opposite.

Networks that compute a minimum or pass a value on as `relu(z) - relu(-z)` are full of them, and so
are two copies of one network. Relaxed apart, their slacks add up where their values cancel.
"""

from dataclasses import replace

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.solving.search.folded import FoldedNetwork

_ALIKE = 1e-13


def without_twins(network: FoldedNetwork) -> FoldedNetwork:
    """Use `relu(-z) = relu(z) - z`, in place on the weights. The result must be simplified.

    A twin hands its readers to its leader. It is then marked as off if it equals the leader, and
    as on if it is the opposite, so that simplifying puts in the linear part.
    """
    weights, inputs = network.weights, network.inputs
    error, lower, upper = network.error.copy(), network.lower.copy(), network.upper.copy()
    magnitudes = np.concatenate([np.ones(inputs), np.maximum(-lower, upper), [1.0]])
    for layer in network.layers:
        rows = np.column_stack([weights[layer], network.offset[layer]]) * magnitudes
        twins, leaders, signs, distances = _twins(rows)
        if not len(twins):
            continue
        twins, leaders, later = twins + layer.start, leaders + layer.start, slice(layer.stop, None)
        through = weights[later, inputs + twins]
        sizes = np.abs(weights[later]) @ magnitudes[:-1]
        error[later] += np.abs(through) @ (error[twins] + error[leaders] + distances)
        np.add.at(weights[later].T, inputs + leaders, through.T)
        sizes += np.abs(through) @ magnitudes[inputs + leaders]
        error[later] += network.rounding * (sizes + error[later])
        lower[twins], upper[twins] = 0.0, np.where(signs > 0, 0.0, magnitudes[inputs + twins])
        weights[later, inputs + twins[signs > 0]] = 0
    return replace(network, error=error, lower=lower, upper=upper)


def _twins(rows: Array) -> tuple[IndexArray, IndexArray, Array, Array]:
    """Rows that repeat another up to sign: with that row, the sign, and a limit on the gap."""
    keys = rows @ np.random.default_rng(0).normal(size=rows.shape[1])
    order = np.argsort(np.abs(keys), kind="stable")
    ranked = np.abs(keys[order])
    repeats = np.diff(ranked, prepend=-np.inf) <= 1e3 * _ALIKE * ranked
    twins, leaders = order[repeats], order[~repeats][np.cumsum(~repeats) - 1][repeats]
    signs = np.where((keys[twins] > 0) == (keys[leaders] > 0), 1.0, -1.0)
    gaps = np.abs(rows[twins] - signs[:, None] * rows[leaders]).sum(axis=1)
    slack = _ALIKE * np.abs(rows[twins]).sum(axis=1)
    alike = gaps <= slack
    return twins[alike], leaders[alike], signs[alike], 2 * slack[alike]
