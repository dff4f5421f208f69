"""The operations of a model that cannot be imported, and the one error that lists them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ncet_dsl import Node, Operator
from ncet_dsl.errors import (
    ExactnessContractError,
    GraphCaptureError,
    NCETError,
    UnsupportedOperatorError,
)
from ncet_dsl.ir.lowering import Lowering, Operand
from ncet_dsl.ir.operator import Tensor
from ncet_dsl.shapes.dims import Shape
from ncet_dsl.source import located
from ncet_import.pytorch.refusals.locations import Location
from ncet_import.pytorch.shadow.layout import MixingError, UnevenConstantError

_VERDICTS: dict[type[NCETError], str] = {
    GraphCaptureError: "cannot be captured",
    ExactnessContractError: "has no faithful form",
    UnsupportedOperatorError: "is not implemented",
}


@dataclass(frozen=True)
class Refusal:
    """An operation, and why it cannot be imported."""

    operation: str
    location: Location
    error: NCETError

    @property
    def kind(self) -> type[NCETError]:
        found = (kind for kind in _VERDICTS if isinstance(self.error, kind))
        return next(found, UnsupportedOperatorError)

    def __str__(self) -> str:
        layer = f"{self.location.path or 'the model'} ({self.location.layer})"
        reason = str(self.error).partition("\n  at ")[0]
        text = f"- {self.operation} in {layer} {_VERDICTS[self.kind]}: {reason}"
        return located(text, self.location.source)


class RefusalLog:
    """The refusals of one recording.

    Attributes:
        of_model: Those that count whether or not an output needs their operation.
        of_nodes: Those that count only if the named node stays in the graph.
        of_outputs: Those that count only if there is no other, which may be their cause.
    """

    def __init__(self) -> None:
        self.of_model: list[Refusal] = []
        self.of_nodes: dict[str, Refusal] = {}
        self.of_outputs: list[Refusal] = []

    @contextmanager
    def before_other_errors(self) -> Iterator[None]:
        """If the block fails after the model was refused, that refusal is the better report."""
        try:
            yield
        except NCETError:
            if self.of_model:
                raise _combined_error(self.of_model) from None
            raise

    def raise_for(self, nodes: Iterable[Node]) -> None:
        """Raise one error that lists the refusals of a graph of these nodes, if there are any."""
        if refusals := [*self.of_model, *self._among(nodes)] or self.of_outputs:
            raise _combined_error(refusals)

    def _among(self, nodes: Iterable[Node]) -> Iterator[Refusal]:
        """After a placeholder the batch axis is only a guess, so mixing is not reported there."""
        guessed: set[str] = set()
        for node in nodes:
            refusal, is_guess = self.of_nodes.get(node.name), guessed & {*node.operands}
            if refusal and not (is_guess and isinstance(refusal.error, MixingError)):
                yield refusal
            if is_guess or isinstance(node.operator, Placeholder):
                guessed.add(node.name)


class UnevenConstantsError(ExactnessContractError):
    """A model was refused for nothing but constants that differ between its samples."""


def _combined_error(refusals: list[Refusal]) -> NCETError:
    """One error for all refusals, of the gravest kind among them."""
    distinct = {str(refusal): refusal.kind for refusal in refusals}
    kind = next(kind for kind in _VERDICTS if kind in distinct.values())
    if all(isinstance(refusal.error, UnevenConstantError) for refusal in refusals):
        kind = UnevenConstantsError
    return kind("\n".join(["the model cannot be imported:", *distinct]))


class Placeholder(Operator):
    """Stands for a refused operation's result, so that the import goes on and finds the others.

    A refused operation that no output needs drops out with its node, and is forgiven.
    """

    kind = "refused"
    arity = (1, None)
    sizes: tuple[int, ...]

    def shape(self, *shapes: Shape) -> Shape:
        return self.sizes

    def evaluate(self, *values: Tensor) -> Tensor:
        raise UnsupportedOperatorError("a refused operation has no value")

    def lower(self, target: Lowering, *operands: Operand) -> int:
        raise UnsupportedOperatorError("a refused operation has no value")
