"""Following comparisons through elementwise nodes, up to one at which their jumps cancel.

Such a formula is rewritten without steps, and so has an exact MILP.
"""

from collections.abc import Collection
from dataclasses import replace

from ncet_import.onnx_reader.model.tensors import PRECISIONS
from ncet_import.onnx_reader.nodes.call import Call
from ncet_import.onnx_reader.nodes.values import Value, value_of
from ncet_import.switches import without_jumps

_SWITCHES = frozenset(
    {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Sign", "ThresholdedRelu"}
)
_ELEMENTWISE = frozenset(
    """
    Abs Add And Cast CastLike Clip Div Identity Max Min Mul Neg Not Or Relu Sub Sum Where Xor
    """.split()  # noqa: SIM905
)


def carries_jumps(call: Call) -> bool:
    """Whether a converted node is an elementwise formula with a comparison in it."""
    follows = call.op_type in _ELEMENTWISE and any(value.jumps for value in call.operands)
    return follows or call.op_type in _SWITCHES


def continuous(call: Call, result: Value, earlier: Collection[Value]) -> Value:
    """The result without its jumps if they provably cancel, and else marked as jumping."""
    if (
        result.element not in PRECISIONS
        or not result.is_variable
        or call.op_type in ("Cast", "Sign")
    ):
        return replace(result, jumps=result.is_variable)
    variables = [value for value in earlier if value.is_variable and value.is_real]
    jumping = {value.ref.name for value in variables if value.jumps}
    refs = {value.ref.name: value.ref for value in variables if value.ref.name not in jumping}
    graph = call.builder.build({result.ref.name: result.ref})
    if (found := without_jumps(graph, jumping, refs)) is None:
        return replace(result, jumps=True)
    ref, parameters = found
    call.frozen |= parameters
    call.replace(_before_jumps(call))
    return value_of(ref, result.rank, result.element)


def _before_jumps(call: Call) -> list[Value]:
    """The values that the formula starts from."""
    seen, pending = set(), call.operands
    while pending:
        if (value := pending.pop()) not in seen:
            seen.add(value)
            pending.extend(value.origin.operands if value.jumps and value.origin else ())
    return [value for value in seen if not value.jumps]
