"""Converters that users register for their own layers and operators."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from ncet_dsl.dsl.functions.contraction import Labels
from ncet_dsl.errors import ArgumentError
from ncet_import.pytorch.conversion.call import Call, tensors_in
from ncet_import.pytorch.shadow.layout import BatchLayout
from ncet_import.pytorch.shadow.memory import ShadowMemory

_REGISTERED: dict[object, Callable[..., Any]] = {}


def register_torch_converter(target: Any, converter: Callable[..., Any] | None) -> None:
    """Tell `from_torch` how to write a layer or an operator with the functions of `ncet_dsl`.

    The self-check still compares the result with the original.

    Args:
        target: A subclass of `nn.Module` (that class exactly), an operator of `torch.ops`, or
            one made by `torch.library.custom_op`.
        converter: Takes the arguments of the call, with a per-sample `Ref` for each tensor, and
            returns a `Ref` for each result. For a layer, the layer comes first, and its tensor
            attributes are `Ref`s too. None removes the registration.
    """
    operator = getattr(target, "_opoverload", target)
    operator = getattr(operator, "overloadpacket", operator)
    is_layer = isinstance(target, type) and issubclass(target, nn.Module)
    if not is_layer and not isinstance(operator, torch._ops.OpOverloadPacket):
        raise ArgumentError(
            f"a converter is for a subclass of nn.Module or an operator of torch.ops, not for "
            f"{target!r:.60}. Wrap a function in a module."
        )
    if converter is None:
        _REGISTERED.pop(operator, None)
    elif callable(converter):
        _REGISTERED[operator] = converter
    else:
        raise ArgumentError(f"the converter must be a function, not {type(converter).__name__}")


def operator_converter(func: Any) -> Callable[..., Any] | None:
    converter = _REGISTERED.get(func.overloadpacket)
    return None if converter is None else partial(_on_samples, converter)


def layer_converter(layer: nn.Module, memory: ShadowMemory) -> Callable[..., Any] | None:
    converter = _REGISTERED.get(type(layer))
    if converter is None:
        return None
    return partial(_on_samples, partial(converter, _LayerOfRefs(layer, memory)))


def _on_samples(converter: Callable[..., Any], call: Call, *args: Any, **kwargs: Any) -> Any:
    def labels(tensor: Tensor) -> Labels:
        is_batched = call.memory.depends_on_input(tensor)
        return [0 if is_batched and axis == 0 else None for axis in range(tensor.ndim)]

    refs = iter(call.bind([(tensor, labels(tensor)) for tensor in tensors_in(args, kwargs)], [0]))
    args, kwargs = tree_map_only(Tensor, lambda _: next(refs), (args, kwargs))
    return converter(*args, **kwargs)


class _LayerOfRefs:
    """A layer whose tensors are `Ref`s, so that the graph keeps their names."""

    def __init__(self, layer: nn.Module, memory: ShadowMemory) -> None:
        self._layer, self._memory = layer, memory

    def __getattr__(self, name: str) -> Any:
        return self._wrapped(getattr(self._layer, name))

    def __getitem__(self, key: Any) -> Any:
        return self._wrapped(self._layer[key])  # type: ignore[index]

    def _wrapped(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self._memory.read(value, BatchLayout(self._memory.batch))
        return _LayerOfRefs(value, self._memory) if isinstance(value, nn.Module) else value
