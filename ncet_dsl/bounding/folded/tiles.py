"""The weights on a folded network's inputs, as dense tiles.

After a convolution most units read only a patch of the image. Leaving out the units that do not
read a tile saves most of the work, and keeps it in BLAS, which a sparse matrix would not.
"""

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.bounding import tuning
from ncet_dsl.numerics.backends import alike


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
    """The first `units` rows of a matrix, in the first columns, which each have a label.

    Products may be cut short to fewer units.
    """

    def __init__(self, weights: Array, units: int, labels: IndexArray) -> None:
        self._weights, self._inputs = weights, len(labels)
        self._tiles: list[tuple[IndexArray, IndexArray, Array]] = []
        if labels.any():
            reads = np.not_equal(weights[:units, : len(labels)].T, 0, order="C")
            for label in np.unique(labels):
                columns = np.flatnonzero(labels == label)
                rows = np.flatnonzero(reads[columns].any(axis=0))
                self._tiles.append((rows, columns, weights[np.ix_(rows, columns)]))

    def apply(self, t: Array, units: int) -> Array:
        """The first `units` rows times `t`."""
        if not self._has_tiles_for(t):
            return alike(self._weights, t)[:units, : self._inputs] @ t
        z = np.zeros((units, t.shape[1]), t.dtype)
        for rows, columns, block in self._tiles:
            count = rows.searchsorted(units)
            z[rows[:count]] += alike(block, t)[:count] @ t.take(columns, axis=0)
        return z

    def apply_transposed(self, multipliers: Array) -> Array:
        """The first rows, transposed, times their multipliers."""
        if not self._has_tiles_for(multipliers):
            weights = alike(self._weights, multipliers)[: len(multipliers), : self._inputs]
            return weights.T @ multipliers
        slopes = np.empty((self._inputs, multipliers.shape[1]), multipliers.dtype)
        for rows, columns, block in self._tiles:
            count = rows.searchsorted(len(multipliers))
            weights = alike(block, multipliers)[:count]
            slopes[columns] = weights.T @ multipliers.take(rows[:count], axis=0)
        return slopes

    def _has_tiles_for(self, batch: Array) -> bool:
        """A device does one dense product sooner than many small ones."""
        return bool(self._tiles) and isinstance(batch, np.ndarray)
