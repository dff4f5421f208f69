"""Running a model function at once, on NumPy arrays or torch tensors."""

from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from ncet_dsl.arrays import Array, as_array, is_torch
from ncet_dsl.dsl.emit import adopt
from ncet_dsl.dsl.interpreter import Interpreter
from ncet_dsl.dsl.literals import as_ref
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.ir.operator import Operator, Tensor
from ncet_dsl.shapes.dims import Shape
from ncet_dsl.shapes.rules import check_shape


class _Eager(Interpreter):
    """Every value is known here, so each counts as a constant. Handles are batches of one."""

    precedence = 2

    def __init__(self, tensors: Sequence[Tensor]) -> None:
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
        return Ref(self, operator.evaluate(*[ref._handle for ref in operands]), shape)

    def is_constant(self, ref: Ref) -> bool:
        return True

    def value_of(self, ref: Ref) -> Array:
        return as_array(ref._handle, "a value")[0, ...]

    def unwrap(self, ref: Ref) -> Tensor:
        value = adopt(self, ref)._handle[0, ...]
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
    `Ref`s, and so does a list of numbers that holds a float. Anything else passes as it is.

    Returns:
        The function's result with float64 arrays for `Ref`s, or, if an argument is a torch
        tensor, with tensors that autograd can differentiate.
    """
    leaves: list[Any] = []
    _map_leaves(leaves.append, (args, kwargs))
    eager = _Eager([leaf for leaf in leaves if is_torch(leaf)])

    def wrap(leaf: Any) -> Any:
        return eager.constant(leaf) if is_torch(leaf) or isinstance(leaf, np.ndarray) else leaf

    def read(argument: Any) -> Any:
        return _map_leaves(wrap, as_ref(argument)._handle if _is_data(argument) else argument)

    result = function(*map(read, args), **{name: read(value) for name, value in kwargs.items()})
    return _map_leaves(lambda leaf: eager.unwrap(leaf) if isinstance(leaf, Ref) else leaf, result)


def _is_data(argument: Any) -> bool:
    if not isinstance(argument, list):
        return False
    leaves: list[Any] = []
    _map_leaves(leaves.append, argument)
    kinds = set(map(type, leaves))
    return float in kinds and kinds <= {int, float}
