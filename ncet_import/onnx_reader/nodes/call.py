"""What a converter is given."""

from collections.abc import Container, Iterable
from dataclasses import dataclass

import onnx

from ncet_dsl.dsl.builder import Builder
from ncet_dsl.dsl.functions.layout import reshaped
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ExactnessContractError, FormatError
from ncet_dsl.shapes.dims import Shape
from ncet_import.onnx_reader.model.inputs import ModelInputs
from ncet_import.onnx_reader.model.limits import check_size
from ncet_import.onnx_reader.model.tensors import PRECISIONS, is_half
from ncet_import.onnx_reader.nodes.values import OnnxNode, Value, value_of


@dataclass(eq=False, kw_only=True)
class Call(OnnxNode):
    """A node being converted, with what its converter needs to make the results.

    Attributes:
        opset: The version of the standard operators.
        model_inputs: The inputs of the whole model.
        used: The names of the values that the model reads.
    """

    builder: Builder
    opset: int
    model_inputs: ModelInputs
    used: Container[str]

    def uses_output(self, position: int) -> bool:
        """Whether the model reads this output."""
        return position < len(self.node.output) and self.node.output[position] in self.used

    def with_numbered_names(self) -> onnx.NodeProto:
        """The node with its operands named by position, since one value may fill two places."""
        node = onnx.NodeProto()
        node.CopyFrom(self.node)
        node.domain = ""
        node.input[:] = [f"in{place}" if name else "" for place, name in enumerate(node.input)]
        node.output[:] = [f"out{place}" for place in range(len(node.output))]
        return node

    def check_precision(self, name: str) -> None:
        """Refuse an attribute that has part of the work done in half precision."""
        element = self.attribute(name, self.x.element)
        if is_half(element) and element != self.x.element:
            raise ExactnessContractError(
                f"{name} makes it compute in {PRECISIONS[element]}, which is less precise than its "
                "operand. Export without that."
            )

    def result(self, ref: Ref, rank: int) -> Value:
        """An output of `rank` axes, with the element type of the real operands."""
        reals = (value.element for value in self.operands if value.element in PRECISIONS)
        return value_of(ref, rank, next(reals, self.x.element))

    def reshaped(self, ref: Ref, shape: Iterable[int]) -> Value:
        """An output with the elements of `ref` in `shape`."""
        shape = tuple(shape)
        return self.result(reshaped(ref, self.ref_shape(shape)), len(shape))

    def ref_shape(self, shape: Shape) -> Shape:
        """The shape in which to hold a new value: without its batch axis, if it may have one."""
        check_size(shape, "the result")
        variable = any(value.is_variable for value in self.operands)
        return (
            shape[1:] if variable and self.model_inputs.is_batched and shape[:1] == (1,) else shape
        )


def from_end(axis: int, rank: int) -> int:
    """An axis as a negative number, which leading axes do not affect."""
    if not -rank <= axis < rank:
        raise FormatError(f"there is no axis {axis} among {rank}")
    return axis % rank - rank
