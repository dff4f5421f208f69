"""The model as an MPS or LP file, with a name for each column and row."""

import re
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from ncet_dsl.arrays import ArrayLike, IndexArray, as_array
from ncet_dsl.errors import ArgumentError, FormatError, ShapeError
from ncet_dsl.files import FilePath
from ncet_dsl.lp.files import write_model
from ncet_dsl.lp.forms import Form, Rows
from ncet_dsl.milp.cvxpy.binding import CvxpyBinding
from ncet_dsl.shapes.dims import Shape


@dataclass(frozen=True)
class Column:
    """What a column of a written model stands for.

    Attributes:
        tensor: The name of a value of the graph; empty for a variable of the input constraints.
        index: The element.
        role: "value" for an input or output in its own units. "on" and "pick" are binaries.
            "scaled", "below", "above" and "gap" are in the solver's units.
    """

    tensor: str
    index: tuple[int, ...]
    role: str


def write_encoding(
    binding: CvxpyBinding, path: FilePath, objective: ArrayLike, *, maximize: bool
) -> dict[str, Column]:
    """Write the file whole or not at all, and give the meaning of each column's name."""
    program = binding.encoder.program
    if any(ball.norm == 2 for _, ball in binding.region.region.balls()):
        raise FormatError("an MPS or LP file cannot hold the input set, which is a round ball")
    weights = np.zeros(program.output_size)
    if objective is not None:
        weights = as_array(objective, "the objective").ravel()
    if len(weights) != program.output_size:
        raise ShapeError(
            f"the objective has {len(weights)} weights for {program.output_size} outputs"
        )
    if not np.isfinite(weights).all():
        raise ArgumentError("the objective's weights must be finite")
    named = _NamedModel(binding)
    signed = weights if maximize else -weights
    costs = np.bincount(named.values(program.output_names), signed, len(named.columns))
    names, rows = column_names(named.columns), [f"r.{name}" for name in column_names(named.rows)]
    model = replace(named.model, objective=costs.astype(np.float64))
    write_model(model, path, names, rows, maximize=maximize)
    return dict(zip(names, named.columns, strict=True))


class _NamedModel:
    """The model with its inputs and outputs in their own units and the input region."""

    def __init__(self, binding: CvxpyBinding) -> None:
        self.program, builder = binding.encoder.program, binding.encoder.builder
        self.model = binding.model
        self.columns = [
            label
            for block in builder.column_blocks
            for label in self._labels(
                block.slot, block.role.replace("value", "scaled"), block.elements
            )
        ]
        self.rows = [
            label for b in builder.row_blocks for label in self._labels(b.slot, b.role, b.elements)
        ]
        self._ports = {slot: self._add_port(binding, slot) for slot in binding.ports}
        if binding.region.integer is not None:
            integer = self.model.integer.copy()
            integer[self.values(self.program.input_names)] = binding.region.integer
            self.model = replace(self.model, integer=integer)
        if (polytope := binding.region.polytope) is not None:
            size = self.program.input_size
            extra = len(self.columns) + np.arange(polytope.width - size)
            self.model = self.model.with_columns(polytope.lower[size:], polytope.upper[size:])
            self.model.integer[extra] = polytope.integer[size:]
            self.columns += element_labels("", (len(extra),), "user", np.arange(len(extra)))
            place = Form.of_columns(np.concatenate([self.values(self.program.input_names), extra]))
            rows = polytope.rows
            self.model = self.model.with_rows(
                Rows.of(rows.matrix @ place.matrix, rows.lower, rows.upper)
            )
            self.rows += element_labels("", (len(rows),), "input_constraint", np.arange(len(rows)))

    def _labels(self, slot: int, role: str, elements: IndexArray) -> list[Column]:
        name, size = self.program.origins[slot].name, self.program.steps[slot].size
        shape = self.program.shapes.get(name, ())
        return element_labels(name, shape if np.prod(shape) == size else (size,), role, elements)

    def _add_port(self, binding: CvxpyBinding, slot: int) -> IndexArray:
        port = binding.ports[slot]
        shape, elements = self.program.shapes[port.name], np.arange(len(port.columns))
        labels = element_labels(port.name, shape, "value", elements)
        if port.in_own_units:
            for column, label in zip(port.columns, labels, strict=True):
                self.columns[column] = label
            return port.columns
        columns, free = len(self.columns) + elements, np.full(len(elements), np.inf)
        self.model = self.model.with_columns(-free, free)
        link = Form.of_columns(columns) - Form.of_columns(port.columns, port.scale).plus(
            port.origin
        )
        link = link.times(port.link_weight())
        self.model = self.model.with_rows(Rows.of(link.matrix, -link.offset, -link.offset))
        self.columns += labels
        self.rows += element_labels(port.name, shape, "unscaled", elements)
        return columns

    def values(self, names: tuple[str, ...]) -> IndexArray:
        return np.concatenate([self._ports[self.program.slots[name]] for name in names])


def element_labels(tensor: str, shape: Shape, role: str, positions: IndexArray) -> list[Column]:
    """A label for each flat position of a tensor."""
    indices = np.column_stack(np.unravel_index(positions, shape or (1,)))[:, : len(shape)]
    return [Column(tensor, tuple(index), role) for index in indices.tolist()]


def column_names(labels: list[Column]) -> list[str]:
    """Unique names that every reader takes, such as `x(0,3)` and `relu.on(7)`."""
    seen: Counter[str] = Counter()
    names = []
    for label in labels:
        stem = re.sub(r"[^A-Za-z0-9_.]", "_", label.tensor)[:180]
        # LP readers take these beginnings for numbers.
        stem = f"_{stem}" if re.match(r"$|[0-9.]|e[0-9e]|inf|nan", stem, re.IGNORECASE) else stem
        role = "" if label.role == "value" else f".{label.role}"
        name = f"{stem}{role}({','.join(map(str, label.index))})"
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return names
