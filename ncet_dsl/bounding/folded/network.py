"""A network on a box as one triangular matrix over its free inputs and its undecided ReLUs.

Branch and bound spends its time here, so arrays have the batch as their last axis: the values of
one layer are then contiguous.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from ncet_dsl.arrays import Array, BoolArray, IndexArray
from ncet_dsl.bounding.cases import Cases
from ncet_dsl.bounding.folded.scaled_region import ScaledRegion
from ncet_dsl.bounding.folded.tiles import Tiles
from ncet_dsl.numerics.backends import alike, namespace, on_host
from ncet_dsl.numerics.rounding import roundoff

_UNDERFLOW = 1e-150
"""Covers a product that underflows, even in a row that is then scaled up by 2**500."""


def unit_scales(lower: Array, upper: Array) -> Array:
    """What to divide units by to bring them into `[-1, 1]`. Powers of two scale exactly."""
    return np.asarray(np.ldexp(1.0, np.maximum(np.frexp(np.maximum(-lower, upper))[1], -500)))


@dataclass(frozen=True, eq=False)
class FoldedNetwork:
    """`z = weights @ [t, max(z[:units], 0)] + offset`, to within `error`, for `t` in `[-1, 1]`.

    The rows are the units, layer by layer, and then the problem's rows. A layer reads only earlier
    layers. The flat input is `centre + radius * t`, where `t` covers the non-zero radii.
    """

    centre: Array
    radius: Array
    weights: Array
    offset: Array
    error: Array
    starts: tuple[int, ...]
    """The first row of each layer, and last the first of the problem's rows."""
    lower: Array
    upper: Array
    cases: Cases
    """Over the problem's rows, counted from 0."""
    tile_of: IndexArray
    """The tile of each element of the flat input."""
    region: ScaledRegion | None = None
    """The input set, if it is smaller than the box."""

    @property
    def units(self) -> int:
        return self.starts[-1]

    @property
    def inputs(self) -> int:
        return int(self.weights.shape[1]) - self.units

    @cached_property
    def layers(self) -> tuple[slice, ...]:
        return tuple(slice(*ends) for ends in pairwise(self.starts))

    @cached_property
    def on_inputs(self) -> Tiles:
        """The units' weights on `t`."""
        return Tiles(self.weights, self.units, self.tile_of[self.radius > 0])

    @cached_property
    def noise(self) -> Array:
        """What a unit of multiplier on each row adds to a bound: `error`, and all rounding.

        Every term of a backward pass is a multiplier times a weight or an offset, times a
        variable or an intercept. The last two are at most 1 once the network is simplified.
        """
        sizes = np.abs(self.weights).sum(axis=1) + np.abs(self.offset)
        sizes[: self.units] += 1
        return np.asarray(self.error + self.rounding * sizes + _UNDERFLOW)

    @property
    def rounding(self) -> float:
        """A limit on the relative rounding of any sum over rows or columns."""
        return 4 * roundoff(sum(self.weights.shape))

    @cached_property
    def row_sizes(self) -> Array:
        """About how much each of the problem's rows varies."""
        return np.asarray(np.abs(self.weights[self.units :]).sum(axis=1))

    def pass_work(self, units: int) -> float:
        """About how many operations a backward and a forward pass over the first units take."""
        return units * (self.inputs + units / 2 + 200) / 2

    def case_rows(self, chosen: IndexArray) -> Cases:
        """Some of the cases, over the rows of the whole network."""
        cases = self.cases.take(chosen)
        return Cases(self.units + cases.rows, cases.is_constraint)

    def coordinates(self, point: Array) -> Array:
        """The `t` that is nearest to a flat input."""
        free = self.radius > 0
        return np.asarray(np.clip((point - self.centre)[free] / self.radius[free], -1, 1))

    def points(self, t: Array) -> Array:
        """The `(batch, size)` flat inputs of `(inputs, batch)` coordinates."""
        points = np.tile(self.centre, (t.shape[1], 1))
        free = self.radius > 0
        points[:, free] += t.T * self.radius[free]
        return points

    def rows_at(self, t: Array) -> Array:
        """`z`, the units' arguments and then the problem's rows, at `(inputs, batch)` points."""
        inputs, units, weights = self.inputs, self.units, alike(self.weights, t)
        parts = [self.on_inputs.apply(t, units), weights[units:, :inputs] @ t]
        z: Array = namespace(t).vstack(parts)
        z += alike(self.offset, t)[:, None]
        for layer in self.layers:
            z[layer.stop :] += weights[layer.stop :, inputs:][:, layer] @ z[layer].clip(0)
        return z

    def linear_piece(self, active: BoolArray) -> Array:
        """Every row as a function of `[t, 1]`, where just the `active` units are on."""
        linear = np.column_stack([self.weights[:, : self.inputs], self.offset])
        for layer in self.layers:
            through = self.weights[layer.stop :, self.inputs :][:, layer] * active[layer]
            linear[layer.stop :] += through @ linear[layer]
        return linear

    def scores(self, t: Array) -> Array:
        """The objective at `(inputs, batch)` coordinates, less what constraints are broken by."""
        rows = on_host(self.rows_at(t)[self.units :])
        return np.asarray(self.cases.values(rows, penalty=1.0).max(axis=0))

    def best_points(self, t: Array) -> Array:
        """The flat inputs of the few best of many coordinates."""
        return self.points(on_host(t[:, np.argsort(-self.scores(t))[:2].tolist()]))

    def with_rows(self, rows: IndexArray, signs: Array, units: int) -> "FoldedNetwork":
        """The first `units` units, simplified, and a case for each of `rows` times its sign."""
        kept = np.concatenate([np.arange(units), rows])
        signs = np.concatenate([np.ones(units), signs])
        return replace(
            self,
            weights=self.weights[kept, : self.inputs + units] * signs[:, None],
            offset=self.offset[kept] * signs,
            error=self.error[kept],
            starts=tuple(start for start in self.starts if start <= units),
            lower=self.lower[:units],
            upper=self.upper[:units],
            cases=Cases.of_single_rows(np.arange(len(rows))),
        ).simplified()

    def only(self, kept: IndexArray) -> "FoldedNetwork":
        """The network of some of the cases, without what the others alone use."""
        rows, cases = self.cases.take(kept).renumbered()
        network = self.with_rows(self.units + rows, np.ones(len(rows)), self.units)
        return replace(network, cases=cases)

    def simplified(self) -> "FoldedNetwork":
        """Without stable or unused units, and with each unit scaled into `[-1, 1]`."""
        network = self._substituted()
        return network._selected(network._needed())

    def _substituted(self) -> "FoldedNetwork":
        """No row reads a stable unit any more."""
        active, inputs = self.lower >= 0, self.inputs
        if not (active | (self.upper <= 0)).any():
            return self
        weights, offset, error = self.weights.copy(), self.offset.copy(), self.error.copy()
        weights[:, inputs + np.flatnonzero(self.upper <= 0)] = 0
        magnitudes = np.concatenate([np.ones(inputs), np.maximum(self.upper, 0)])
        for layer in self.layers:
            rows = layer.start + np.flatnonzero(active[layer])
            if not len(rows):
                continue
            later, known = slice(layer.stop, None), slice(inputs + layer.start)
            through = weights[later, inputs + rows]
            sizes = np.abs(weights[rows, known]) @ magnitudes[known] + np.abs(offset[rows])
            own = np.abs(weights[later, known]) @ magnitudes[known] + np.abs(offset[later])
            error[later] += np.abs(through) @ (error[rows] + self.rounding * sizes)
            error[later] += self.rounding * (own + error[later])
            weights[later, known] += through @ weights[rows, known]
            offset[later] += through @ offset[rows]
            weights[later, inputs + rows] = 0
        return replace(self, weights=weights, offset=offset, error=error)

    def _needed(self) -> BoolArray:
        needed = np.ones(len(self.weights), dtype=bool)
        for layer in reversed(self.layers):
            reads = self.weights[layer.stop :, self.inputs :][:, layer] != 0
            needed[layer] = reads[needed[layer.stop :]].any(axis=0)
        return needed

    def _selected(self, kept: BoolArray) -> "FoldedNetwork":
        units = np.flatnonzero(kept[: self.units])
        lower, upper = self.lower[units], self.upper[units]
        scale = unit_scales(lower, upper)
        row_scale = np.concatenate([scale, np.ones(len(kept) - self.units)])
        columns = np.concatenate([np.arange(self.inputs), self.inputs + units])
        weights = self.weights[kept].take(columns, axis=1)
        weights[:, self.inputs :] *= scale
        weights /= row_scale[:, None]
        return replace(
            self,
            weights=weights,
            offset=self.offset[kept] / row_scale,
            error=self.error[kept] / row_scale,
            starts=tuple(np.unique(np.searchsorted(units, self.starts)).tolist()),
            lower=lower / scale,
            upper=upper / scale,
        )
