"""The guard on what a model can learn from a tensor without dispatching an operator."""

from typing import Any

import torch
from torch import Tensor
from torch._C import _functorch
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode, redispatch_function

from ncet_import.pytorch.conversion.call import tensors_in
from ncet_import.pytorch.conversion.recording import Recording
from ncet_import.pytorch.refusals import reasons

_SHARES_MEMORY = frozenset(
    {"numpy", "__array__", "__dlpack__", "data_ptr", "storage", "untyped_storage"}
)
_READS_VALUES = _SHARES_MEMORY | {
    "tolist", "item", "__bool__", "__float__", "__int__", "__index__", "__complex__",
    "__contains__", "__reduce_ex__", "apply_", "map_", "map2_",
}  # fmt: skip
_READS_LISTS = frozenset({"tensor", "as_tensor", "asarray", "new_tensor", "new"})
_PRINTS = frozenset({"__repr__", "__format__"})
_RUNS_BACKWARD = (torch.autograd.grad, torch.autograd.backward, Tensor.backward)
_READS_AUTOGRAD = frozenset({"requires_grad", "grad_fn", "is_leaf", "grad", "_grad"})


class PythonAccessGuard(TorchFunctionMode):
    """Refuses a model that takes an input-dependent value into Python.

    While any such mode is on, torch's attention layers also leave their fused kernels alone.

    Attributes:
        saw_autograd: Whether the model took a derivative, used `torch.func`, or asked a tensor
            about its gradient. No result can depend on autograd in any other way.
    """

    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self._recording = recording
        self.saw_autograd = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs, recording = getattr(func, "__name__", ""), kwargs or {}, self._recording
        if recording.is_busy:
            return func(*args, **kwargs)
        self.saw_autograd |= _involves_autograd(func)
        if any(func is entry for entry in _RUNS_BACKWARD):
            with self:  # hooks and custom backward functions are the model's code too
                return redispatch_function(func, types, args, kwargs)
        if name == "__deepcopy__":
            return torch.clone(args[0])
        if not (read := _tensors_read(name, args, kwargs)):
            return func(*args, **kwargs)
        with recording.operation(name.strip("_"), paused=True):
            if recording.depends_on_input(read):
                if name in _PRINTS:
                    return "tensor(<depends on the input>)"  # digits could be read back
                recording.forbid(reasons.control_flow())
            recording.freeze(read)
            if name in _SHARES_MEMORY:
                recording.memory.mark_shared(read[0])
            return func(*args, **kwargs)


def _involves_autograd(func: Any) -> bool:
    is_getter = getattr(func, "__name__", "") == "__get__"
    return (
        (is_getter and getattr(func.__self__, "__name__", "") in _READS_AUTOGRAD)
        or any(func is entry for entry in _RUNS_BACKWARD)
        or _functorch.peek_interpreter_stack() is not None
        or forward_ad._current_level >= 0
    )


def _tensors_read(name: str, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    """The tensors whose values the call hands to Python."""
    if name in _READS_VALUES or name in _PRINTS:
        return list(map(_unwrapped, tensors_in(args, kwargs)))
    if name in _READS_LISTS:
        lists = [value for value in (*args, *kwargs.values()) if not isinstance(value, Tensor)]
        return list(map(_unwrapped, tensors_in(lists)))
    return []


def _unwrapped(tensor: Tensor) -> Tensor:
    """The plain tensor inside the wrappers of `torch.func`."""
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor
