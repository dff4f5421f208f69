"""The weights on a folded network's inputs, as dense tiles.

After a convolution most units read only a patch of the image. Leaving out the units that do not
read a tile saves most of the work, and keeps it in BLAS, which a sparse matrix would not.
"""

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.bounding import tuning


def group_inputs(weights: Array) -> IndexArray:
    """A tile number for each column, such that the same rows read the columns of one tile."""
    labels = np.zeros(weights.shape[1], dtype=np.intp)
    dense = np.count_nonzero(weights.any(axis=1)) * len(labels)
    if (
        len(labels) < 3 * tuning.TILE_INPUTS
        or np.count_nonzero(weights) >= tuning.DENSE_SHARE * dense
    ):
        return labels
    reads = (weights != 0).astype(np.float32)
    readers, left = reads.sum(axis=0), np.arange(len(labels))
    while len(left) > tuning.TILE_INPUTS:
        distances = readers - 2 * (reads[:, left[0]] @ reads)
        left = np.sort(left[np.argsort(distances[left], kind="stable")[tuning.TILE_INPUTS :]])
        labels[left] += 1
    return labels


class Tiles:
    """A `(units, inputs)` matrix. Products may be cut short to the first units."""

    def __init__(self, weights: Array, labels: IndexArray) -> None:
        self._weights = weights
        self._tiles: list[tuple[IndexArray, IndexArray, Array]] = []
        if labels.any():
            reads = np.not_equal(weights.T, 0, order="C")
            for label in np.unique(labels):
                columns = np.flatnonzero(labels == label)
                rows = np.flatnonzero(reads[columns].any(axis=0))
                self._tiles.append((rows, columns, weights[np.ix_(rows, columns)]))

    def apply(self, t: Array, units: int) -> Array:
        """The first `units` rows times `t`."""
        if not self._tiles:
            return np.asarray(self._weights[:units] @ t)
        z = np.zeros((units, t.shape[1]), self._weights.dtype)
        for rows, columns, block in self._tiles:
            count = rows.searchsorted(units)
            z[rows[:count]] += block[:count] @ t.take(columns, axis=0)
        return z

    def apply_transposed(self, multipliers: Array) -> Array:
        """The first rows, transposed, times their multipliers."""
        if not self._tiles:
            return np.asarray(self._weights[: len(multipliers)].T @ multipliers)
        slopes = np.empty((self._weights.shape[1], multipliers.shape[1]), multipliers.dtype)
        for rows, columns, block in self._tiles:
            count = rows.searchsorted(len(multipliers))
            slopes[columns] = block[:count].T @ multipliers.take(rows[:count], axis=0)
        return slopes
