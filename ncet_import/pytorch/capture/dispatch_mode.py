"""The dispatch mode that turns each operator into nodes while the model runs."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from ncet_dsl.errors import NCETError
from ncet_import.pytorch.conversion import custom, moves
from ncet_import.pytorch.conversion.call import Call, tensors_in
from ncet_import.pytorch.conversion.recording import Recording
from ncet_import.pytorch.conversion.registry import Rewriter
from ncet_import.pytorch.converters import CONVERTERS, REWRITES
from ncet_import.pytorch.converters.derivatives import torch_decomposition
from ncet_import.pytorch.converters.steps import as_integers
from ncet_import.pytorch.refusals import reasons
from ncet_import.pytorch.shadow.layout import SHARED

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_READS_SHAPE_ONLY = frozenset({
    "empty_like", "zeros_like", "ones_like", "full_like", "new_empty", "new_empty_strided",
    "new_zeros", "new_ones", "new_full", "zero", "is_same_size", "_unsafe_view", "unsafe_split",
    "unsafe_split_with_sizes", "_assert_tensor_metadata", "_assert_async", "_shape_as_tensor",
    "_has_same_storage_numel", "_new_zeros_with_same_feature_meta",
})  # fmt: skip


class RecordingMode(TorchDispatchMode):
    """Runs each operator for real, and adds what it computes to the recording."""

    supports_higher_order_operators = True

    def __init__(self, recording: Recording) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.recording, self.memory = recording, recording.memory
        self._seen_operands: list[Tensor] = []
        self._per_sample: dict[Hashable, Any] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled here, and importing dynamo takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.recording.is_paused:
            return func(*args, **kwargs)
        if isinstance(func, torch._ops.HigherOrderOperator):
            return self._higher_order(func, args, kwargs)
        operands = tensors_in(args, kwargs)
        with torch._C.DisableTorchFunction():  # the guard must not take us for the model
            if func is torch.ops.aten.lift_fresh.default and _is_borrowed(args[0]):
                self.memory.mark_shared(args[0])
            is_random = torch.Tag.nondeterministic_seeded in func.tags
            if not is_random and not any(map(self.memory.tracks, operands)):
                return func(*args, **kwargs)
            self._seen_operands += operands if self.recording.is_busy else []
            with self.recording.operation(func.overloadpacket.__name__):
                result = self._handle(func, args, kwargs)
                if any(map(self._leaks, tensors_in(result))):
                    self.recording.forbid(reasons.shared_memory())
                return result

    def _leaks(self, tensor: Tensor) -> bool:
        return self.memory.is_shared(tensor) and self.memory.depends_on_input(tensor)

    def _higher_order(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if func.name() != "cond":
            with self.recording.operation(func.name(), paused=True):
                self.recording.forbid(reasons.missing(func.name()))
                return func(*args, **kwargs)
        condition, if_true, if_false, operands = args
        with self.recording.operation("cond", paused=True):
            if self.recording.depends_on_input(condition):
                self.recording.forbid(reasons.control_flow())
            self.recording.freeze(tensors_in(condition))
            branch = if_true if condition else if_false
        with self:
            return branch(*operands)

    def _handle(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = func.overloadpacket.__name__ if func.namespace == "aten" else func.name()
        if any(tensor.layout != torch.strided for tensor in tensors_in(args, kwargs)):
            args, kwargs = tree_map_only(Tensor, Tensor.to_dense, (args, kwargs))
        if converter := custom.operator_converter(func):
            return self.convert(func, converter, args, kwargs)
        if name == "copy_":
            return self._copy(*args[:2])
        if name in _READS_SHAPE_ONLY or torch.Tag.inplace_view in func.tags:
            return func(*args, **kwargs)
        if func._schema.is_mutable and (result := self._in_place(func, args, kwargs)) is not None:
            return result
        if name == "_to_copy":
            return self._cast(func, args[0], kwargs)
        if func._overloadname == "vec":  # sizes or scales, which the default overload gets resolved
            return self._decomposed(func, name, args, kwargs)
        arguments = _arguments(func, args, kwargs)
        for rewrite in REWRITES.get(name, ()):
            with self:
                result = rewrite(Rewriter(name, self.recording), *arguments[0], **arguments[1])
            if result is not NotImplemented:
                return result
        if (
            name in moves.MOVES
            and (result := moves.move(self.recording, func, args, kwargs)) is not None
        ):
            return result
        if name in CONVERTERS:
            return self.convert(func, CONVERTERS[name], args, kwargs, arguments)
        if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), _COMPOSITE):
            return self._decomposed(func, name, args, kwargs)
        if decomposition := torch_decomposition(func):
            with self:
                return decomposition(*args, **kwargs)
        if func.is_view:
            return self._view(func, name, args, kwargs)
        return self._unknown(func, name, args, kwargs)

    def _decomposed(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        """Record the parts of a composite operator.

        A few of them read an operand in C++, where nothing is dispatched. That shows in an
        operand that no part takes, or in results that no part gives.
        """
        outer, self._seen_operands = self._seen_operands, []
        with self:
            result = func._op_dk(_COMPOSITE, *args, **kwargs)
        seen, self._seen_operands = self._seen_operands, outer
        results = [tensor for tensor in tensors_in(result) if tensor.numel()]
        takes_one = name == "to" or name.endswith("_as")  # the other gives only a shape or dtype
        operands = list(filter(self.memory.tracks, tensors_in(args[0] if takes_one else args)))
        taken = {
            tensor.untyped_storage()._cdata for tensor in filter(self.memory.tracks, seen + results)
        }
        skipped = [x for x in operands if x.untyped_storage()._cdata not in taken]
        if any(not x.is_floating_point() and self.memory.depends_on_input(x) for x in skipped):
            self.recording.forbid(reasons.control_flow())
        elif operands and results and not any(map(self.memory.tracks, results)):
            self.recording.refuse(reasons.missing(name), operands, results)
        return result

    def _cast(self, func: Any, x: Tensor, options: dict[str, Any]) -> Any:
        dtype = options.get("dtype") or x.dtype
        is_real = dtype.is_floating_point or dtype.is_complex or x.is_complex()
        if is_real or x.dtype in (dtype, torch.bool) or not self.memory.depends_on_input(x):
            return moves.cast(self.recording, func, x, options)
        with self:
            whole = x != 0 if dtype == torch.bool else as_integers(x, dtype)
        return moves.cast(self.recording, func, whole, options, is_exact=True)

    def _view(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        if isinstance(result, Tensor) and result.dtype != args[0].dtype:
            result = result.clone()  # a storage has codes for one dtype only
            self.recording.refuse(reasons.missing(name), [args[0]], [result])
        return result

    def _copy(self, target: Tensor, source: Tensor) -> Tensor:
        with self:
            source = source.to(target.dtype)
        placed = self.memory.whole(source) if source.shape == target.shape else None
        content = placed or np.broadcast_to(self.memory.codes(source), target.shape)
        target.copy_(source)
        self.memory.write(target, content)
        return target

    def _in_place(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Tensor | None:
        """Compute the result out of place, then copy it."""
        name, options = func.overloadpacket.__name__, dict(kwargs)
        target = options.pop("out", None)
        if target is None and name.endswith("_") and isinstance(args[0], Tensor):
            target, name = args[0], name[:-1]
        if target is None or func.namespace != "aten" or not hasattr(torch.ops.aten, name):
            return None
        if torch.Tag.nondeterministic_seeded in func.tags and name in ("normal", "bernoulli"):
            return None
        with self:
            result = getattr(torch.ops.aten, name)(*args, **options)
        return self._copy(target if target.numel() else target.resize_(result.shape), result)

    def convert(
        self, func: Any, converter: Callable[..., Any], args: Any, kwargs: Any, given: Any = None
    ) -> Any:
        """Run `func`, and record its results as `converter` describes them."""
        result = func(*args, **kwargs)
        operands, results = tensors_in(args, kwargs), tensors_in(result)
        if not any(tensor.numel() for tensor in results):
            return result
        key, owner = self._one_sample_key(func, args, kwargs)
        if key in self._per_sample:
            for tensor, placed in zip(results, self._per_sample[key], strict=True):
                if placed:
                    layout = replace(placed.layout, owner=owner)
                    self.memory.write(tensor, replace(placed, layout=layout))
            return result
        positional, named = given or (args, kwargs)
        call = Call(self.memory, getattr(func, "_opname", ""))
        try:
            values = converter(call, *positional, **named)
        except NCETError as error:
            self.recording.refuse(error, operands, results)
            return result
        except Exception as error:  # an overload or a user's converter that does not fit the call
            self.recording.refuse(reasons.failed(error), operands, results)
            return result
        placements = self.recording.record(call, values, operands, results)
        if key is not None:
            self._per_sample[key] = placements
        return result

    def _one_sample_key(self, func: Any, args: Any, kwargs: Any) -> tuple[Hashable, int]:
        """What a call on one sample or none computes, so that loops over the batch share nodes."""
        operands = tensors_in(args, kwargs)
        try:
            layouts = set(map(self.memory.layout, operands))
        except NCETError:
            return None, 0
        owners = {layout.owner for layout in layouts if layout.owner >= 0}
        if self.memory.batch == 1 or len(owners) > 1 or any(n.axis is not None for n in layouts):
            return None, 0
        contents = tuple(map(self.memory.fingerprint, operands))
        rest = repr(tree_map_only(Tensor, lambda tensor: tensor.shape, (args, kwargs)))
        return (func, contents, rest), max(owners, default=SHARED)

    def _unknown(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        is_random = torch.Tag.nondeterministic_seeded in func.tags
        is_dependent = self.recording.depends_on_input(args, kwargs)
        result = func(*args, **kwargs)
        operands = tensors_in(args, kwargs)
        changed = [
            value
            for argument, value in moves.named_arguments(func, args, kwargs)
            if argument.alias_info and argument.alias_info.is_write
        ]
        results = tensors_in(result, changed)
        if is_dependent and torch.Tag.dynamic_output_shape in func.tags:
            self.recording.forbid(reasons.dynamic_shape())
        elif is_dependent and (torch.Tag.data_dependent_output in func.tags or not results):
            self.recording.forbid(reasons.control_flow())
        elif is_random:
            self.recording.refuse(reasons.random(), operands, results, always=True)
        else:
            self.recording.refuse(reasons.missing(name), operands, results)
        return result


def _is_borrowed(tensor: Tensor) -> bool:
    """Whether its storage belongs to something else, as after `torch.from_numpy`."""
    return tensor.layout == torch.strided and not tensor.untyped_storage().resizable()


def _arguments(func: Any, args: Any, kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """The positional arguments with their defaults filled in, and the given keywords."""
    named = moves.named_arguments(func, args, kwargs)
    return [value for argument, value in named if not argument.kwarg_only], kwargs
