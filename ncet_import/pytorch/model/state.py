"""Running a module without leaving a trace on it, or on the random generators."""

import random
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from functools import partial
from operator import setitem
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


@contextmanager
def untouched(module: nn.Module) -> Iterator[None]:
    """On leaving, put back the attributes and tensors of `module`, and the global random states.

    A copy would not do: hooks hold the original, and pruned or normalised layers cannot be copied.
    """
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(range(_started_gpus())))
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        for restore in filter(None, map(_restorer, _contents(module))):
            stack.callback(restore)
        yield


@contextmanager
def counters_advanced(module: nn.Module, call: Callable[[], object], times: int) -> Iterator[bool]:
    """Move the single numbers that `module` can reach as far as `times` calls would.

    Yields whether any moves. On leaving, those outside the module are put back.
    """
    variables = [(table, key) for table in _contents(module) if isinstance(table, dict)
                 for key in table]  # fmt: skip
    variables += [found for layer in module.modules() for found in _outer_variables(layer)]
    before = {(id(owner), key): (owner, key, _read(owner, key)) for owner, key in variables}
    numbers = [(owner, key, value, _number(value)) for owner, key, value in before.values()]
    call()
    with ExitStack() as stack:
        moves = False
        for owner, key, value, old in numbers:
            new = None if old is None else _number(_read(owner, key))
            if old is not None and new is not None and abs(new - old) > 0:
                stack.callback(_write, owner, key, value)
                _write(owner, key, _read(owner, key) + times * (new - old))
                moves = True
        yield moves


def _outer_variables(layer: nn.Module) -> list[tuple[Any, Any]]:
    """The class attributes, globals and closure variables that the layer's `forward` names."""
    function = getattr(layer.forward, "__func__", layer.forward) if _is_python(layer) else None
    if not isinstance(function, FunctionType):
        return []
    names = function.__code__.co_names
    found: list[tuple[Any, Any]] = [(cell, "cell_contents") for cell in function.__closure__ or ()]
    found += [(function.__globals__, name) for name in names if name in function.__globals__]
    for holder in (type(layer), *[_read(owner, key) for owner, key in found]):
        if isinstance(holder, dict):
            found += [(holder, key) for key in holder]
        elif isinstance(holder, type) or _is_helper(holder):
            found += [(holder, name) for name in names if name in vars(holder)]
    return found


def _is_python(layer: nn.Module) -> bool:
    return not isinstance(layer, torch.jit.ScriptModule)


def _read(owner: Any, key: Any) -> Any:
    with suppress(ValueError):  # an empty cell
        return owner.get(key) if isinstance(owner, dict) else getattr(owner, key, None)


def _write(owner: Any, key: Any, value: Any) -> None:
    (setitem if isinstance(owner, dict) else setattr)(owner, key, value)


def _number(value: object) -> float | None:
    if type(value) is Tensor and value.numel() == 1:
        value = value.item()
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None


def _contents(module: nn.Module) -> list[Any]:
    seen: dict[int, Any] = {}
    pending: list[Any] = [module]
    while pending:
        value = pending.pop()
        if id(value) not in seen:
            seen[id(value)] = value
            pending += _parts(value)
    return list(seen.values())


def _started_gpus() -> int:
    return torch.cuda.device_count() if torch.cuda.is_initialized() else 0


def _parts(value: object) -> list[Any]:
    if isinstance(value, torch.jit.ScriptModule):
        return [*value.parameters(), *value.buffers(), *value.children()]
    if isinstance(value, nn.Module):
        return [vars(value), *(vars(item) for item in vars(value).values() if _is_helper(item))]
    if isinstance(value, dict):
        return list(value.values())
    return list(value) if isinstance(value, list | tuple | deque) else []


def _is_helper(value: object) -> bool:
    """Whether it is a plain object such as a running average, and no logger, lock or the like."""
    package = type(value).__module__.partition(".")[0]
    is_foreign = package == "torch" or package in sys.stdlib_module_names
    return hasattr(value, "__dict__") and (not is_foreign or isinstance(value, SimpleNamespace))


def _restorer(value: object) -> Callable[[], None] | None:
    if isinstance(value, Tensor):
        return _tensor_restorer(value) if value.layout == torch.strided else None
    if isinstance(value, np.ndarray) and value.flags.writeable and not isinstance(value, np.memmap):
        return partial(np.copyto, value, value.copy())
    if not isinstance(value, dict | set | list | deque):
        return None
    saved: Any = copy(value)

    def refill() -> None:
        # Some containers are frozen, so only those that changed are written to.
        if _identities(value) != _identities(saved):
            value.clear()
            (value.update if isinstance(value, dict | set) else value.extend)(saved)

    return refill


def _identities(container: Any) -> list[int]:
    return [id(item) for item in (*container, *_parts(container))]


def _tensor_restorer(tensor: Tensor) -> Callable[[], None]:
    data, saved = tensor.data, tensor.detach().clone()
    is_trained = tensor.is_leaf and tensor.requires_grad
    gradient = tensor.grad if is_trained else None
    if gradient is not None:
        tensor.grad = gradient.clone()  # a backward pass inside the model adds to it in place

    def restore() -> None:
        if is_trained:
            tensor.grad = gradient
        if not torch.equal(data, saved):
            data.copy_(saved)
        if not tensor.is_quantized and not tensor.is_set_to(data):
            tensor.data = data

    return restore
