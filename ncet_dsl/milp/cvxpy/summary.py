"""The size of a model, in all and by layer."""

from dataclasses import astuple, dataclass
from html import escape

import numpy as np

from ncet_dsl.lp.model import SparseModel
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


def count(encoder: Encoder, model: SparseModel, constraints: int) -> EncodingStats:
    """The totals."""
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
    binaries = int(model.integer.sum())
    sizes = model.width - binaries, binaries, constraints
    return EncodingStats(*sizes, active, inactive, unstable, int(model.rows.matrix.nnz))


def summarise(encoder: Encoder, stats: EncodingStats, *, exact: bool) -> Summary:
    """The table by layer."""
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
    return Summary(tuple(layers), stats, exact)


def _undecided(encoder: Encoder, slot: int) -> tuple[int, float]:
    if slot in encoder.selectors:
        return len(np.unique(encoder.selectors[slot].groups)), encoder.selectors[slot].big_m
    if slot in encoder.switches:
        return len(np.unique(encoder.switches[slot].units)), encoder.switches[slot].big_m
    return 0, 0.0
