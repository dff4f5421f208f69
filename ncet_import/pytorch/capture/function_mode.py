"""The guard on the ways out of a tensor that dispatch no operator, such as `.numpy()`."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ncet_import.pytorch.conversion.call import tensors_in
from ncet_import.pytorch.conversion.recording import Recording
from ncet_import.pytorch.refusals import reasons

_READS_VALUES = frozenset({
    "numpy", "tolist", "item", "__array__", "__dlpack__", "__bool__", "__float__", "__int__",
    "__index__", "__complex__", "__contains__", "__reduce_ex__", "data_ptr", "storage",
    "untyped_storage", "apply_", "map_", "map2_",
})  # fmt: skip
_READS_LISTS = frozenset({"tensor", "as_tensor", "asarray", "new_tensor", "new"})
_PRINTS = frozenset({"__repr__", "__format__"})


class PythonAccessGuard(TorchFunctionMode):
    """Refuses a model that takes an input-dependent value into Python.

    While any such mode is on, torch's attention layers also leave their fused kernels alone.
    """

    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self._recording = recording

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs, recording = getattr(func, "__name__", ""), kwargs or {}, self._recording
        if recording.is_busy:
            return func(*args, **kwargs)
        if name == "__deepcopy__":
            return torch.clone(args[0])
        if name in _READS_VALUES or name in _PRINTS:
            read = tensors_in(args, kwargs)
        elif name in _READS_LISTS:
            read = tensors_in([n for n in (*args, *kwargs.values()) if not isinstance(n, Tensor)])
        else:
            read = []
        if not read:
            return func(*args, **kwargs)
        with recording.operation(name.strip("_"), paused=True):
            if recording.depends_on_input(read):
                if name in _PRINTS:
                    return "tensor(<depends on the input>)"  # digits could be read back
                recording.forbid(reasons.control_flow())
            recording.freeze(read)
            return func(*args, **kwargs)
