"""How comparisons and choices are written in ONNX, where a truth value is not a number."""

from ncet_dsl.export.onnx_writer import Writer

_RELATIONS = {"gt": "Greater", "ge": "GreaterOrEqual", "lt": "Less", "le": "LessOrEqual"}


def _indicator(out: Writer, relation: str, operands: list[str], height: float = 1.0) -> str:
    return out.add("Where", out.add(_RELATIONS[relation], *operands), out.real(height), out.real(0))


def compare(out: Writer) -> str:
    return _indicator(out, out.operator.relation, out.aligned())


def kink_slope(out: Writer) -> str:
    share, operands = out.operator.at_kink, out.aligned()
    if share in (0, 1):
        return _indicator(out, "ge" if share else "gt", operands)
    parts = _indicator(out, "ge", operands, share), _indicator(out, "gt", operands, 1 - share)
    return out.add("Add", *parts)


def choose(out: Writer) -> str:
    condition, x, y = out.aligned()
    return out.add("Where", out.add("Greater", condition, out.real(0.5)), x, y)
