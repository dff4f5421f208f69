"""Running a model function at once, on NumPy arrays or torch tensors."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass, replace
from functools import reduce
from numbers import Real
from typing import Any

import numpy as np

from ncet_dsl.arrays import Array, as_array, is_torch
from ncet_dsl.dsl.emit import adopt
from ncet_dsl.dsl.interpreter import Interpreter
from ncet_dsl.dsl.literals import DIFFERENTIATING, as_ref
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.dsl.sparse import sparse_constant
from ncet_dsl.ir.operator import Operator, Tensor
from ncet_dsl.shapes.dims import Shape
from ncet_dsl.shapes.rules import check_shape


class _Eager(Interpreter):
    """Every value is known here, so each counts as a constant. Handles are batches of one."""

    precedence = 2

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._definitions: dict[Ref, tuple[Operator, Sequence[Ref]]] = {}
        self._device = tensors[0].device if tensors else None
        if tensors:
            import torch

            dtypes = [tensor.dtype for tensor in tensors if tensor.is_floating_point()]
            self._dtype = reduce(torch.promote_types, dtypes or [torch.get_default_dtype()])

    def constant(self, value: Array) -> Ref:
        if self._device is None:
            return self._wrap(as_array(value, "an argument"))
        import torch

        tensor: Tensor = value if is_torch(value) else torch.tensor(np.array(value))
        return self._wrap(tensor.to(self._device, self._dtype))

    def _wrap(self, value: Tensor) -> Ref:
        return Ref(self, value[None], check_shape(tuple(value.shape)))

    def apply(self, operator: Operator, operands: Sequence[Ref], shape: Shape) -> Ref:
        result: Ref = Ref(self, operator.evaluate(*[ref._handle for ref in operands]), shape)
        self._definitions[result] = operator, operands
        return result

    def definition(self, ref: Ref) -> tuple[Operator, Sequence[Ref]] | None:
        return self._definitions.get(ref)

    def is_constant(self, ref: Ref) -> bool:
        return True

    def value_of(self, ref: Ref) -> Array:
        return as_array(ref._handle, "a value")[0, ...]

    def unwrap(self, ref: Ref) -> Tensor:
        value = adopt(self, as_ref(ref))._handle[0, ...]
        return value if is_torch(value) else np.array(value)


def _map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _map_leaves(function, value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        mapped = [_map_leaves(function, value) for value in tree]
        if hasattr(tree, "_make"):
            return tree._make(mapped)
        return mapped if isinstance(tree, list) else tuple(mapped)
    if is_dataclass(tree) and not isinstance(tree, type) and not callable(tree):
        values = {field.name: getattr(tree, field.name) for field in fields(tree) if field.init}
        return replace(tree, **_map_leaves(function, values))
    return function(tree)


def evaluate(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Run a function of `Ref`s on one sample, without a graph.

    The arrays among the arguments, also within lists, tuples, dicts and dataclasses, become
    `Ref`s, and so does a list of numbers that holds a float, and any number or list for a parameter
    that is annotated as a `Ref`. Anything else passes as it is.

    Returns:
        The function's result with float64 arrays for `Ref`s, or, if an argument is a torch
        tensor, with tensors that autograd can differentiate, also by the tensors that the function
        closes over.
    """
    leaves: list[Any] = []
    _map_leaves(leaves.append, (args, kwargs))
    tensors = [leaf for leaf in leaves if is_torch(leaf)]
    eager, wanted = _Eager(tensors), _ref_parameters(function)

    def wrap(leaf: Any) -> Any:
        if (sparse := sparse_constant(leaf)) is not None:
            return sparse
        return eager.constant(leaf) if is_torch(leaf) or isinstance(leaf, np.ndarray) else leaf

    def read(key: int | str, argument: Any) -> Any:
        is_data = _is_data(argument, key in wanted)
        return _map_leaves(wrap, as_array(argument, "an argument") if is_data else argument)

    token = DIFFERENTIATING.set(eager if tensors else None)
    try:
        result = function(
            *(read(position, value) for position, value in enumerate(args)),
            **{name: read(name, value) for name, value in kwargs.items()},
        )
    finally:
        DIFFERENTIATING.reset(token)
    return _map_leaves(lambda leaf: eager.unwrap(leaf) if isinstance(leaf, Ref) else leaf, result)


def _ref_parameters(function: Callable[..., Any]) -> set[int | str]:
    """The positions and the names of the parameters that are annotated as one `Ref`."""
    try:
        parameters = inspect.signature(function, eval_str=True).parameters.values()
    except (AttributeError, NameError, SyntaxError, TypeError, ValueError):  # none can be read
        return set()
    return {
        key
        for position, parameter in enumerate(parameters)
        if getattr(parameter.annotation, "array_type", parameter.annotation) is Ref
        for key in (position, parameter.name)
    }


def _is_data(argument: Any, is_for_ref: bool) -> bool:
    leaves: list[Any] = []
    _map_leaves(leaves.append, argument)
    if not leaves or not all(isinstance(leaf, Real) for leaf in leaves):
        return False
    has_float = any(isinstance(leaf, float) for leaf in leaves)
    return is_for_ref or (isinstance(argument, list) and has_float)
