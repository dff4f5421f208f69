"""`masked_fill`, including the minus infinity with which attention hides keys from a softmax."""

from math import inf
from typing import NoReturn

from ncet_dsl.arrays import ArrayLike, BoolArray
from ncet_dsl.dsl.emit import names_user_line
from ncet_dsl.dsl.functions.indexing import constant_array, where
from ncet_dsl.dsl.literals import as_ref
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ExactnessContractError, ShapeError
from ncet_dsl.ir.node import result_shape, shape_problem
from ncet_dsl.ops.arithmetic import Add
from ncet_dsl.shapes.dims import shapes_differ


class MaskedScores(Ref):
    """Scores that are minus infinity where `kept` is false. Only a softmax can take them."""

    def __init__(self, scores: Ref, kept: BoolArray) -> None:
        super().__init__(scores._interpreter, scores._handle, scores.shape)
        self.scores, self.kept = scores, kept

    def _resolved(self) -> NoReturn:
        raise ExactnessContractError(
            "minus infinity is not a real number, so scores that were filled with it must go "
            "straight into softmax. Scale and add first, and fill last."
        )


@names_user_line
def masked_fill(input: ArrayLike, mask: ArrayLike, value: ArrayLike) -> Ref:
    """`input` with `value` where `mask` is true.

    With a constant mask, `value` may be minus infinity if `softmax` is what takes the result.
    """
    hides = isinstance(value, float) and value == -inf
    earlier = input if hides and isinstance(input, MaskedScores) else None
    x, places = as_ref(input if earlier is None else earlier.scores), as_ref(mask)
    if shapes_differ(result_shape(Add(), [x.shape, places.shape]), x.shape):
        raise ShapeError(
            shape_problem("masked_fill", [x.shape, places.shape], "the mask is larger")
        )
    if not hides:
        return where(mask, value, x)
    if not x._interpreter.has_values:
        return x
    kept = constant_array(places, "a mask") == 0
    return MaskedScores(x, kept if earlier is None else kept & earlier.kept)
