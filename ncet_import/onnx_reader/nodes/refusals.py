"""The one error that lists every node that has no form."""

from collections.abc import Iterable, Sequence

import onnx

from ncet_dsl.errors import (
    ExactnessContractError,
    FormatError,
    LoweringError,
    NCETError,
    ShapeError,
    UnsupportedOperatorError,
)
from ncet_import.onnx_reader.nodes.values import BlockedError, OnnxNode, Value

_NO_FAITHFUL_FORM = {
    "ArgMax ArgMin Hardmax": (
        "its result is an index that depends on an input. Choose the scores "
        " with outputs=, and state the property on them."
    ),
    "NonZero Unique": "its shape depends on an input. End the model before it with outputs=.",
    "DynamicQuantizeLinear": (
        "its scale depends on the whole batch. Quantise with quantize_static, not quantize_dynamic."
    ),
    "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike": (
        "it is random. Make the noise an input of the model."
    ),
}
_REASONS = {name: why for names, why in _NO_FAITHFUL_FORM.items() for name in names.split()}
_VERDICTS: dict[type[NCETError], str] = {
    ExactnessContractError: "has no faithful form",
    UnsupportedOperatorError: "is not implemented",
}
_RUNTIME_LAYOUT = "com.microsoft.nchwc::"


def missing_converter(op_type: str) -> LoweringError:
    """Why an operator without a converter is refused."""
    if op_type in _REASONS:
        return ExactnessContractError(_REASONS[op_type])
    advice = "Write it with other operators, or end the model before it with outputs=."
    if op_type.startswith(_RUNTIME_LAYOUT):
        advice = "It is tied to one processor: save the model at the level ORT_ENABLE_EXTENDED."
    return UnsupportedOperatorError(f"there is no converter for this operator. {advice}")


def node_label(node: onnx.NodeProto) -> str:
    """How messages name a node."""
    return f"{node.op_type} {node.name or next(iter(node.output), '')!r}"


def refuse_failed_nodes(outputs: Iterable[Value], calls: Sequence[OnnxNode], file: str) -> None:
    """Raise if an output depends on a node that has a problem."""
    needed: set[OnnxNode] = set()
    pending = list(outputs)
    while pending:
        origin = pending.pop().origin
        if origin is not None and origin not in needed:
            needed.add(origin)
            pending.extend(origin.operands)
    problems = [(call, call.problem) for call in calls if call in needed and call.problem]
    causes = [entry for entry in problems if not isinstance(entry[1], BlockedError)] or problems
    if causes:
        # A node in a loop fails in every step, and is listed once.
        lines = dict.fromkeys(f"\n- {_line(call, problem)}" for call, problem in causes)
        count = f"{len(lines)} node{'s' * (len(lines) > 1)}"
        raise _kind([problem for _, problem in causes])(
            f"{file} cannot be imported, because of {count}:{''.join(lines)}"
        )


def _kind(problems: Sequence[NCETError]) -> type[NCETError]:
    for kind in (FormatError, ShapeError, ExactnessContractError):
        if any(isinstance(problem, kind) for problem in problems):
            return kind
    return UnsupportedOperatorError


def _line(call: OnnxNode, problem: NCETError) -> str:
    verdict = _VERDICTS.get(_kind([problem]), "is refused")
    reason = str(problem).partition("\n  at ")[0] or "an operand is not a real number."
    return f"{node_label(call.node)} {verdict}: {reason}{_exported_from(call.node)}"


def _exported_from(node: onnx.NodeProto) -> str:
    """The module and the user's line, which PyTorch's exporter records."""
    notes = {entry.key: entry.value for entry in node.metadata_props}
    module = notes.get("namespace", "").split("/")[-2:-1]
    lines = [
        line.strip()
        for line in notes.get("pkg.torch.onnx.stack_trace", "").splitlines()
        if line.lstrip().startswith("File") and "/torch/" not in line.replace("\\", "/")
    ]
    return "".join(f"\n    in {place.strip(': ')}" for place in (*module, *lines[-1:]))
