"""What stands for a builder, for a module's parameter and for a built graph."""

from collections.abc import Mapping
from typing import Any, cast

from ncet_dsl.dsl.builder import Builder
from ncet_dsl.dsl.inlining import Outputs, check_inputs
from ncet_dsl.dsl.literals import as_ref
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ShapeError
from ncet_dsl.ir.execution import bind_inputs
from ncet_dsl.mypy_plugin.symbolic.operands import declared_shape, operand
from ncet_dsl.mypy_plugin.symbolic.patterns import ANY_SHAPE
from ncet_dsl.mypy_plugin.symbolic.values import (
    ArrayShape,
    Opaque,
    Undecidable,
    has_axes,
    is_opaque,
    origin_of,
    shape_of,
    shaped,
)
from ncet_dsl.shapes.dims import shapes_differ


def constant(value: Any) -> Ref:
    """`value` as a `Ref` of its shape."""
    given = operand(value)
    return shaped(shape_of(given if isinstance(given, Ref) else as_ref(given)), origin_of(value))


def parameter(data: Any, *args: object, **kwargs: object) -> Ref | None:
    """`nd.Parameter` and `nd.Buffer`, of a shape or a value."""
    if data is None:
        return None
    return shaped(declared_shape(data)) if isinstance(data, tuple) else constant(data)


class ShapeBuilder(Builder):
    """Declares shapes, and stores no weights."""

    def __init__(self, seed: object = 0) -> None:
        super().__init__()
        self._inputs: dict[str, Ref] | None = {}

    def input(self, name: Any, shape: Any) -> Ref:
        ref = shaped(declared_shape(shape), origin_of(shape))
        if is_opaque(name):
            self._inputs = None
        elif self._inputs is not None:
            self._inputs[name] = ref
        return ref

    def param(self, name: Any, shape: Any, value: Any = None, *, trainable: Any = True) -> Ref:
        ref = shaped(declared_shape(shape), origin_of(shape))
        held = shape_of(value) if isinstance(value, ArrayShape) else ANY_SHAPE
        if has_axes(shape_of(ref)):
            return shaped(held, origin_of(shape))
        if not has_axes(held) and shapes_differ(shaped(held).shape, ref.shape):
            called = (
                "the parameter" if is_opaque(name) else f"parameter {self._state.scoped(name)!r}"
            )
            raise ShapeError(f"{called} is declared as {ref.shape} but holds {held}")
        return ref

    def const(self, value: Any) -> Ref:
        return constant(value)

    def ensure_node(self, ref: Any) -> Ref:
        return constant(ref)

    def build(self, outputs: Any = None, /, **named_outputs: Any) -> Any:
        if self._inputs is None or not isinstance(outputs, Mapping | None):
            raise Undecidable
        given = {**(outputs or {}), **named_outputs}
        return ShapeGraph(dict(self._inputs), {name: constant(ref) for name, ref in given.items()})

    @property
    def nodes(self) -> Any:
        return Opaque()


class ShapeGraph:
    """A built graph, of which the shapes of the inputs and the outputs are known."""

    def __init__(self, inputs: dict[str, Ref], outputs: dict[str, Ref]) -> None:
        self._inputs, self._outputs = inputs, outputs
        self.input_names, self.output_names = tuple(inputs), tuple(outputs)

    @property
    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: ref.shape for name, ref in self._inputs.items()}

    @property
    def output_shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: ref.shape for name, ref in self._outputs.items()}

    def __call__(self, /, *inputs: Any, **named_inputs: Any) -> Any:
        bound = bind_inputs(self.input_names, inputs, named_inputs)
        given = {name: constant(value) for name, value in bound.items()}
        ranked = {
            name: ref.shape
            for name, ref in self._inputs.items()
            if not has_axes((*shape_of(ref), *shape_of(given[name])))
        }
        check_inputs(ranked, given)
        outputs = Outputs(self._outputs.values())
        outputs.names = self.output_names
        return outputs if len(outputs) > 1 else cast(Ref, outputs[0])
