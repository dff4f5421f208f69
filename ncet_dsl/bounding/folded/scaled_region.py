"""An input set that is no box, in the coordinates of a folded network."""

from dataclasses import dataclass

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.bounding.regions import Region
from ncet_dsl.numerics.rounding import UNDERFLOW, roundoff


@dataclass(frozen=True, eq=False)
class ScaledRegion:
    """The `t` for which `centre + radius * t` lies in a region. Arrays are `(inputs, batch)`.

    `t` covers the elements whose radius is not zero.
    """

    region: Region
    centre: Array
    radius: Array

    def maximum(self, slopes: Array) -> Array:
        """An upper bound of `slopes . t`, rounding included."""
        unscaled = self._unscaled(slopes)
        sizes = np.abs(unscaled) @ (np.abs(self.centre) + self.radius)
        top = self.region.maximum(unscaled[None])[0] - unscaled @ self.centre
        return np.asarray(top + roundoff(len(self.centre)) * sizes + UNDERFLOW * self.radius.sum())

    def maximizer(self, slopes: Array) -> Array:
        """Where that maximum is attained, nearly."""
        free = self.radius > 0
        points = self.region.maximizer(self._unscaled(slopes)[None])[0]
        return np.asarray(((points - self.centre)[:, free] / self.radius[free]).T, slopes.dtype)

    def tangents(self, t: Array) -> tuple[Array, Array]:
        """The region's `tangents` near each `t`: `(inputs, cuts, batch)` and `(cuts, batch)`."""
        free = self.radius > 0
        points = np.tile(self.centre, (t.shape[1], 1))
        points[:, free] += t.T * self.radius[free]
        slopes, offsets = self.region.tangents(points)
        sizes = np.abs(slopes) @ (np.abs(self.centre) + self.radius) + np.abs(offsets)
        offsets = offsets + slopes @ self.centre + roundoff(len(free)) * sizes + UNDERFLOW
        return (slopes * self.radius)[:, :, free].T, offsets.T

    def cuts(self, t: Array, direction: Array) -> Array:
        """The region's `cuts`, as rows over `[t, 1]`."""
        slopes, offsets = self.tangents(np.column_stack([t, self.maximizer(direction[:, None])]))
        return np.column_stack([slopes.reshape(len(t), -1).T, offsets.ravel()])

    def _unscaled(self, slopes: Array) -> Array:
        free = self.radius > 0
        unscaled = np.zeros((slopes.shape[1], len(free)))
        unscaled[:, free] = slopes.T / self.radius[free]
        return unscaled
