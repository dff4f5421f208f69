"""The mixed-integer model of a problem: the master, and an encoding of each network tied to it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from ncet_dsl.arrays import Array, IndexArray, SlotBounds
from ncet_dsl.embedded.master.copies import Copy, Placement
from ncet_dsl.embedded.master.implied_rows import implied_rows
from ncet_dsl.embedded.master.problem import read_columns
from ncet_dsl.errors import ExactnessContractError, ResourceLimitError
from ncet_dsl.lp.forms import Form, Rows
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.sparse import row_maxima
from ncet_dsl.lp.tolerances import FEASIBILITY
from ncet_dsl.milp.encode.encoder import Encoder
from ncet_dsl.milp.encode.formulations import Formulation
from ncet_dsl.milp.encode.scaling import power_of_two
from ncet_dsl.primitives.program import Program
from ncet_dsl.primitives.steps import Affine, Source

FIRST_SEGMENTS = 4
_LARGEST_COEFFICIENT = 2.0**20


@dataclass(frozen=True, eq=False)
class BoundedCopy:
    """A copy with bounds that hold at every point that still matters, and its model for them.

    Attributes:
        segments: How many segments each smooth curve is cut into, if that is to change.
        twin: Another copy of the network with these bounds, whose model this one shares.
    """

    copy: Copy
    bounds: SlotBounds
    segments: int | None = None
    twin: "BoundedCopy | None" = None

    @classmethod
    def as_encoded(cls, copy: Copy) -> "BoundedCopy":
        """The copy with the user's own encoding."""
        return cls(copy, copy.binding.encoder.bounds)

    @property
    def is_rigid(self) -> bool:
        """Whether the user's own encoding must stay: they see into it, or chose the epigraph."""
        binding = self.copy.binding
        return bool(len(self.copy.hidden)) or binding.exact != binding.encoder.is_exact

    @cached_property
    def unstable(self) -> int:
        """How many units are not affine within the bounds."""
        return _unstable(self.copy.program, self.bounds)

    @cached_property
    def unstable_share(self) -> float:
        """The share of the encoding's unstable units that still are."""
        return self.unstable / max(
            _unstable(self.copy.program, self.copy.binding.encoder.bounds), 1
        )

    def with_segments(self, segments: int | None) -> "BoundedCopy":
        """The same, with its smooth curves cut otherwise."""
        is_same = segments == self.segments or not self.copy.is_relaxed
        return self if is_same else replace(self, segments=segments)

    @cached_property
    def _encoded(self) -> tuple[Encoder, SparseModel]:
        binding = self.copy.binding
        if self.twin is not None and self.bounds is self.twin.bounds and not self.is_rigid:
            return self.twin.encoder, self.twin.model
        if self.bounds is binding.encoder.bounds and self.segments is None:
            return binding.encoder, binding.model
        if not self.is_rigid:
            formulation = Formulation(segments=self.segments or FIRST_SEGMENTS)
            try:
                encoder = formulation.encode(
                    self.copy.program, self._whole_bounds(), binding.region.integer
                )
                return encoder, encoder.model()
            except (ExactnessContractError, ResourceLimitError):
                pass  # the model that was accepted still holds
        return binding.encoder, binding.model.with_rows(implied_rows(binding.encoder, self.bounds))

    def _whole_bounds(self) -> SlotBounds:
        """The bounds, with those of integer inputs rounded inwards."""
        integer, bounds = self.copy.binding.region.integer, list(self.bounds)
        if integer is not None:
            names = self.copy.program.input_names
            for slot, name in enumerate(names):
                whole, (low, high) = integer[self.copy.program.span(name, names)], bounds[slot]
                low = np.where(whole, np.ceil(low - FEASIBILITY), low)
                bounds[slot] = (
                    low,
                    np.where(whole, np.maximum(np.floor(high + FEASIBILITY), low), high),
                )
        return bounds

    @property
    def encoder(self) -> Encoder:
        return self._encoded[0]

    @property
    def model(self) -> SparseModel:
        return self._encoded[1]


def _unstable(program: Program, bounds: SlotBounds) -> int:
    steps = [step for step in program.steps if not isinstance(step, Source | Affine)]
    return sum(int(step.unstable(*(bounds[k] for k in step.operands)).sum()) for step in steps)


class WholeModel:
    """Its columns are the master's, and then those of each network that is given.

    A network that is left out is relaxed to the bounds of its outputs.
    """

    def __init__(self, master: SparseModel, networks: Sequence[BoundedCopy]) -> None:
        self.master, self.networks, self._is_read = master, list(networks), read_columns(master)
        widths = [master.width, *(network.model.width for network in networks)]
        self.starts = np.cumsum(widths)[:-1]
        models = [network.model for network in networks]
        model = master.with_columns(
            *(
                np.concatenate([master.lower[:0], *(getattr(m, end) for m in models)])
                for end in ("lower", "upper")
            )
        )
        parts = [model.rows]
        for number, network in enumerate(networks):
            rows = network.model.rows
            parts += [replace(rows, matrix=self._moved(number, rows.matrix)), *self._ties(number)]
        integer = np.concatenate([master.integer, *(m.integer for m in models)])
        self.model = replace(model, integer=integer, rows=Rows.join(parts, model.width))

    def form(self, number: int, form: Form) -> Form:
        """A form over one network's columns, as one over the whole model's."""
        return replace(form, matrix=self._moved(number, form.matrix))

    def binaries(self, number: int) -> IndexArray:
        """The columns of one network's binaries."""
        return np.asarray(self.starts[number] + np.flatnonzero(self.networks[number].model.integer))

    def lifted(self, point: Array) -> Array:
        """A point of the master, with each network's columns from a forward pass."""
        inner = [n.encoder.columns_at(n.copy.input_at(point)) for n in self.networks]
        return np.concatenate([point[: self.master.width], *inner])

    def _moved(self, number: int, matrix: csr_array) -> csr_array:
        start, (height, width) = self.starts[number], matrix.shape
        entries = matrix.data, matrix.indices + start, matrix.indptr
        return csr_array(entries, shape=(height, start + width))

    def _ties(self, number: int) -> list[Rows]:
        copy, encoder = self.networks[number].copy, self.networks[number].encoder
        # An output that nobody reads needs no row.
        (read,) = np.nonzero(self._is_read[copy.outputs.columns])
        outputs = Placement(
            *(getattr(copy.outputs, part)[read] for part in ("columns", "scale", "origin"))
        )
        pairs = [(copy.inputs, encoder.input), (outputs, encoder.output[copy.shown[read]])]
        pairs += [(copy.hidden, Form.of_columns(copy.hidden_columns))] if len(copy.hidden) else []
        ties = []
        for placement, inner in pairs:
            gap = self.form(number, inner) - placement.form()
            largest = row_maxima(gap.matrix, np.abs(gap.matrix.data))
            gap = gap.times(
                1 / power_of_two(np.maximum(placement.scale, largest / _LARGEST_COEFFICIENT))
            )
            ties.append(Rows(gap.matrix, -gap.offset, -gap.offset, gap.error))
        return ties
