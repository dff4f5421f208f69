"""Operators that only move elements. Each is run on the codes of the elements, to see where to."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from ncet_dsl.errors import NCETError
from ncet_import.pytorch.conversion.call import tensors_in
from ncet_import.pytorch.conversion.recording import Recording
from ncet_import.pytorch.refusals import reasons

MOVES = frozenset(
    """clone cat stack repeat flip roll rot90 index _unsafe_index index_select gather take
    masked_select embedding constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d
    replication_pad1d replication_pad2d replication_pad3d pixel_shuffle pixel_unshuffle
    channel_shuffle native_channel_shuffle im2col tril triu diag_embed block_diag where masked_fill
    masked_scatter index_put index_copy index_fill scatter slice_scatter select_scatter
    diagonal_scatter as_strided_scatter fill copy lift_fresh_copy view_copy permute_copy
    transpose_copy t_copy slice_copy select_copy expand_copy squeeze_copy unsqueeze_copy alias_copy
    diagonal_copy unfold_copy narrow_copy split_copy split_with_sizes_copy unbind_copy
    slice_backward select_backward diagonal_backward
    upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d""".split()  # noqa: SIM905
)
_DATA = frozenset(
    {
        "self",
        "input",
        "other",
        "tensors",
        "src",
        "source",
        "values",
        "value",
        "weight",
        "grad_output",
    }
)


def named_arguments(func: Any, args: Any, kwargs: dict[str, Any]) -> list[tuple[Any, Any]]:
    """Each argument of the operator's schema, with its value."""
    return [
        (argument, args[i] if i < len(args) else kwargs.get(argument.name, argument.default_value))
        for i, argument in enumerate(func._schema.arguments)
    ]


def move(recording: Recording, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The recorded result, or None if this call does more than move elements."""
    memory = recording.memory
    named = named_arguments(func, args, kwargs)
    if any(a.name in ("accumulate", "reduce") and value for a, value in named):
        return None
    steering = [t for a, value in named if a.name not in _DATA for t in tensors_in(value)]
    is_steered = any(map(memory.depends_on_input, steering))
    if is_steered and func.overloadpacket.__name__ in ("where", "masked_fill"):
        return None
    result = func(*args, **kwargs)
    if is_steered:
        is_mask = any(tensor.dtype == torch.bool for tensor in steering)
        if torch.Tag.dynamic_output_shape in func.tags and is_mask:
            recording.forbid(reasons.dynamic_shape())
        recording.refuse(reasons.dependent_index(), tensors_in((args, kwargs)), tensors_in(result))
        return result
    data = [t for a, value in named if a.name in _DATA for t in tensors_in(value)]
    for target in tensors_in(result):
        for loss in filter(None, (_loss(recording, x.dtype, target.dtype) for x in data)):
            recording.refuse(loss, data, tensors_in(result))
            return result
    recording.freeze(steering)

    def codes(tensor: Tensor) -> Tensor:
        return torch.from_numpy(memory.codes(tensor).astype(np.float64)).to(tensor.device)

    def coded(argument: Any, value: Any) -> Any:
        if argument.name not in _DATA:
            return value
        if isinstance(value, int | float):
            return float(memory.literal_codes(np.array(float(value))))
        return tree_map_only(Tensor, codes, value)

    moved = func(
        *[coded(a, value) for a, value in named if not a.kwarg_only],
        **{a.name: coded(a, value) for a, value in named if a.kwarg_only},
    )
    for tensor, found in zip(tensors_in(result), tensors_in(moved), strict=True):
        memory.write(tensor, found.cpu().numpy().astype(np.intp))
    return result


def cast(
    recording: Recording, func: Any, x: Tensor, options: dict[str, Any], *, is_exact: bool = False
) -> Any:
    """A change of dtype, device or memory format, which moves the elements if it loses nothing."""
    memory, result = recording.memory, func(x, **options)
    if reason := None if is_exact else _loss(recording, x.dtype, result.dtype):
        recording.refuse(reason, [x], [result])
        return result
    if memory.depends_on_input(x):
        recording.dtypes.add(result.dtype)
    memory.write(result, memory.whole(x) or memory.codes(x))
    return result


def _loss(recording: Recording, before: torch.dtype, after: torch.dtype) -> NCETError | None:
    """Why a change of dtype is more than a move, if it is."""
    if before.is_complex or after.is_complex:
        return reasons.missing("complex numbers")
    if before in (after, torch.bool):
        return None
    if after == torch.bool or (before.is_floating_point and not after.is_floating_point):
        return reasons.missing("a cast to integers within another operator")
    return recording.rounding_loss(after)
