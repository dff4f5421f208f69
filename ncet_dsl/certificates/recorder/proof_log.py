"""The splits and multipliers of a search, collected as it runs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ncet_dsl.arrays import Array, BoolArray, IndexArray
from ncet_dsl.certificates.format import Stage


class ProofLog:
    """One stage of a certificate in the making. Arrays are given with the batch as the last axis.

    Args:
        goals: The stage's goals. The other calls name a goal by its position here.
        roots: The node at which each goal starts. Those are the first nodes.

    Attributes:
        nbytes: About how large the stage is so far.
    """

    def __init__(self, goals: IndexArray, roots: IndexArray) -> None:
        self._goals, self._roots = goals, roots
        self._nodes, self.nbytes = int(roots.max()) + 1, 0
        self._splits: list[tuple[IndexArray, IndexArray, Array, IndexArray]] = []
        self._refreshes: list[tuple[NDArray[Any], ...]] = []
        self._closures: list[tuple[NDArray[Any], ...]] = []

    def split(self, nodes: IndexArray, variables: IndexArray, points: Array) -> IndexArray:
        """Divide some leaves. Gives the nodes below the points; those above are one more."""
        children = self._nodes + 2 * np.arange(len(nodes))
        self._splits.append((nodes, variables, points, children))
        self._nodes, self.nbytes = self._nodes + 2 * len(nodes), self.nbytes + 32 * len(nodes)
        return children

    def refresh(self, nodes: IndexArray, slopes: BoolArray) -> None:
        """Note that the units were bounded again at some nodes, with these lower lines."""
        self._add(self._refreshes, nodes, np.packbits(slopes.T, axis=1))

    def close(
        self, nodes: IndexArray, goals: IndexArray, weights: Array, slopes: Array, shifts: Array
    ) -> None:
        """Note the multipliers that close some goals, each at its node."""
        hints = (own.T.astype(np.float32) for own in (slopes, shifts))
        self._add(self._closures, nodes, goals, weights.T, *hints)

    def _add(self, records: list[tuple[NDArray[Any], ...]], *arrays: NDArray[Any]) -> None:
        records.append(arrays)
        self.nbytes += sum(array.nbytes for array in arrays)

    def stage(self, limits: Array | None = None) -> Stage:
        """What has been noted. With `limits`, the goals are those bounds of units."""
        variables, points, children = np.zeros((3, self._nodes))
        for nodes, *parts in self._splits:
            variables[nodes], points[nodes], children[nodes] = parts
        none = np.empty(0)
        refreshed, bits = _joined(self._refreshes or [(none, np.empty((0, 0)))])
        tree = self._roots, variables, points, children, refreshed, bits
        return Stage(
            self._goals, none if limits is None else limits, *tree, *_joined(self._closures)
        )


def _joined(records: list[tuple[NDArray[Any], ...]]) -> list[NDArray[Any]]:
    return [np.concatenate(arrays) for arrays in zip(*records, strict=True)]
