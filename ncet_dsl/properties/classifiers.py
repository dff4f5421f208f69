"""How a classifier's output decides between its classes."""

from dataclasses import dataclass
from math import prod

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.errors import ArgumentError
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.lowering import lower
from ncet_dsl.primitives.copies import output_sources
from ncet_dsl.primitives.smooth_curves import Sigmoid
from ncet_dsl.primitives.steps import Rowwise, Smooth
from ncet_dsl.properties.conditions import Term, symbols


def chosen_name(name: str | None, names: tuple[str, ...], what: str) -> str:
    """The name of an input or output, which may be left out if there is only one."""
    if name is None and len(names) == 1:
        return names[0]
    if name is None or name not in names:
        raise ArgumentError(f"choose one of the {what}s {names} with {what}=, not {name!r}")
    return name


@dataclass(frozen=True, eq=False)
class Classifier:
    """A graph with one input, whose class is that of the highest score.

    An output of one element is the score of class 1. That of class 0 is then a constant: 0.5 if
    the output is an element of a sigmoid or of a softmax of two, and otherwise 0.
    """

    graph: Graph
    output: str

    @classmethod
    def of(cls, graph: Graph, output: str | None) -> "Classifier":
        if len(graph.input_names) != 1:
            raise ArgumentError(f"a classifier needs one input, not {graph.input_names}")
        return cls(graph, chosen_name(output, graph.output_names, "output"))

    @property
    def classes(self) -> int:
        return max(prod(self.graph.output_shapes[self.output]), 2)

    def scores(self, outputs: dict[str, Array]) -> Array:
        """The score of each class, from the graph's outputs for one sample."""
        scores = outputs[self.output].ravel()
        return scores if len(scores) > 1 else np.append(self._boundary, scores)

    def label_at(self, x: Array, label: int | None) -> int:
        """The checked label, which by default is the class of `x`."""
        label = int(self.scores(self.graph.run(x)).argmax()) if label is None else label
        if not 0 <= label < self.classes:
            raise ArgumentError(f"label {label} is not one of the {self.classes} classes")
        return label

    def leads(self, label: int, target: int | None = None) -> Term:
        """By how much each other class beats the label, or the target alone does."""
        if target is not None and (target == label or not 0 <= target < self.classes):
            raise ArgumentError(
                f"target {target} must be one of the {self.classes} classes, and not the label"
            )
        term = symbols(self.graph)[self.output]
        scores = term[np.ones(term.shape, dtype=bool)]
        if len(scores) == 1:
            return (scores - self._boundary) * (1 - 2 * label)
        rivals = np.delete(np.arange(self.classes), label) if target is None else [target]
        return scores[rivals] - scores[label]

    @property
    def _boundary(self) -> float:
        program = lower(self.graph)
        element = program.span(self.output, program.output_names).start
        step = program.steps[output_sources(program)[0, element]]
        if isinstance(step, Rowwise) and step.kind == "softmax" and step.width == 2:
            return 0.5
        return 0.5 if isinstance(step, Smooth) and isinstance(step.curve, Sigmoid) else 0.0
