"""The size of a model, in all and by layer."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from html import escape

import numpy as np

from ncet_dsl.milp.encode.encoder import Encoder
from ncet_dsl.primitives.steps import Max, Piecewise

_HEADINGS = ("layer", "operator", "units", "stable", "binaries", "largest big-M", "scaled")


@dataclass(frozen=True)
class EncodingStats:
    """The size of an encoding.

    Attributes:
        continuous_variables: Scalar variables that the encoding made, inputs and outputs included.
        binary_variables: Scalar binaries.
        constraints: CVXPY constraint objects, each of which holds many rows.
        always_active_relu: Units with one kink, at zero, whose operand is never negative.
        always_inactive_relu: Those whose operand is never positive.
        unstable_relu: The others.
        nonzeros: Coefficients in the network's rows.
    """

    continuous_variables: int
    binary_variables: int
    constraints: int
    always_active_relu: int
    always_inactive_relu: int
    unstable_relu: int
    nonzeros: int


@dataclass(frozen=True)
class LayerSummary:
    """An activation or maximum. `big_m` is in its own units, `scaled_big_m` in the solver's."""

    name: str
    operator: str
    units: int
    stable: int
    binaries: int
    big_m: float
    scaled_big_m: float


@dataclass(frozen=True, repr=False)
class Summary:
    """The table that `MILPEncoding.summary` gives. Print it, or read its `layers`."""

    layers: tuple[LayerSummary, ...]
    stats: EncodingStats
    exact: bool

    def _cells(self) -> list[tuple[str, ...]]:
        return [_HEADINGS] + [
            tuple(
                f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in astuple(layer)
            )
            for layer in self.layers
        ]

    def _totals(self) -> str:
        stats = self.stats
        return (
            f"{stats.binary_variables} binary and {stats.continuous_variables} continuous "
            f"variables, {stats.nonzeros} nonzeros; {'exact' if self.exact else 'NOT exact'}"
        )

    def __repr__(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        formats = [f"{'<' if k < 2 else '>'}{width}" for k, width in enumerate(widths)]
        lines = ["  ".join(map(format, row, formats)) for row in cells]
        return "\n".join([*lines, self._totals()])

    def _repr_html_(self) -> str:
        rows = ["".join(f"<td>{escape(cell)}</td>" for cell in row) for row in self._cells()]
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        return f"<table><caption>{self._totals()}</caption>{body}</table>"


def count(encoders: Sequence[Encoder], constraints: int) -> EncodingStats:
    """The totals of some copies."""
    totals = sum(times * np.array(_totals(encoder)) for encoder, times in Counter(encoders).items())
    continuous, binaries, *rest = np.asarray(totals).tolist()
    return EncodingStats(continuous, binaries, constraints, *rest)


def _totals(encoder: Encoder) -> tuple[int, ...]:
    active = inactive = unstable = 0
    for slot, step in enumerate(encoder.program.steps):
        if (
            isinstance(step, Piecewise)
            and len(step.curve.knots) == 1
            and not step.curve.knots.any()
        ):
            lower, upper = encoder.bounds[step.operands[0]]
            bent = encoder.switches[slot].units if slot in encoder.switches else np.empty(0, int)
            stable = np.delete(lower + upper, bent)
            active += int((stable >= 0).sum())
            inactive += int((stable < 0).sum())
            unstable += len(bent)
    builder = encoder.builder
    nonzeros = sum(block.rows.matrix.nnz for block in builder.row_blocks)
    binaries = int(builder.binary.sum())
    return len(builder.binary) - binaries, binaries, active, inactive, unstable, nonzeros


def summarise(encoders: Sequence[Encoder], stats: EncodingStats, *, exact: bool) -> Summary:
    """The table by layer. Counts are summed over the copies."""
    layers = tuple(
        LayerSummary(
            copies[0].name,
            copies[0].operator,
            sum(layer.units for layer in copies),
            sum(layer.stable for layer in copies),
            sum(layer.binaries for layer in copies),
            max(layer.big_m for layer in copies),
            max(layer.scaled_big_m for layer in copies),
        )
        for copies in zip(*map(_layers, encoders), strict=True)
    )
    return Summary(layers, stats, exact)


def _layers(encoder: Encoder) -> list[LayerSummary]:
    builder, program = encoder.builder, encoder.program
    binaries, scaled = np.zeros((2, len(program.steps)))
    for block in builder.column_blocks:
        binaries[block.slot] += builder.binary[block.columns].sum()
        if block.role in ("below", "above", "gap"):
            scaled[block.slot] = max(scaled[block.slot], builder.upper[block.columns].max())
    layers = []
    for slot, (step, origin) in enumerate(zip(program.steps, program.origins, strict=True)):
        if isinstance(step, Piecewise | Max):
            bent, big_m = _undecided(encoder, slot)
            sizes = step.size, step.size - bent, int(binaries[slot]), big_m, float(scaled[slot])
            layers.append(LayerSummary(origin.name, origin.operator, *sizes))
    return layers


def _undecided(encoder: Encoder, slot: int) -> tuple[int, float]:
    if slot in encoder.selectors:
        return len(np.unique(encoder.selectors[slot].groups)), encoder.selectors[slot].big_m
    if slot in encoder.switches:
        return len(np.unique(encoder.switches[slot].units)), encoder.switches[slot].big_m
    return 0, 0.0
