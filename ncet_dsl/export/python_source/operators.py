"""How each operator is spelt with the public functions."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import ncet_dsl
from ncet_dsl.export.python_source import windows
from ncet_dsl.export.python_source.literals import Literals, nested_lists, number, numbers, option
from ncet_dsl.export.python_source.syntax import (
    UNARY,
    Code,
    Expr,
    Listing,
    Template,
    call,
    infix,
    suffixed,
    template,
)
from ncet_dsl.ops.arithmetic import Binary
from ncet_dsl.ops.steps import Compare
from ncet_dsl.shapes.dims import Shape

_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "matmul": "@"}
_ARGUMENTS = {"low": "min", "high": "max", "dims": "dim", "sizes": "size"}
"""The attributes that a function takes under another name."""


@dataclass(frozen=True)
class Application:
    """An operator with its operands, as expressions."""

    operator: Any
    operands: Sequence[Expr]
    shapes: Sequence[Shape]
    kinds: Sequence[str]
    """The operator that gave each operand."""
    is_ref: Sequence[bool]
    """For each operand, false if it is a plain number or array."""
    result: Shape
    literals: Literals

    @property
    def x(self) -> Expr:
        """The first operand, as a `Ref`."""
        return self.operands[0] if self.is_ref[0] else call("nd.identity", self.operands[0])


Spelling = Callable[[Application], Expr | None]
_SPELLINGS: dict[str, Spelling] = {}


def spelt(use: Application) -> Expr:
    """The expression for an operator. One that no function gives is applied as an object."""
    is_pairwise = isinstance(use.operator, Binary | Compare)
    if is_pairwise and max(map(prod, use.shapes)) < prod(use.result):  # or the builder would warn
        first = call("nd.expand", use.operands[0], numbers(use.result, "size"))
        use = replace(use, operands=[first, use.operands[1]], is_ref=[True, use.is_ref[1]])
    spelling = _SPELLINGS.get(use.operator.kind, _namesake)
    return spelling(use) or call("nd.apply", use.literals.of(use.operator, ""), *use.operands)


def _spells(*kinds: str) -> Callable[[Spelling], Spelling]:
    def register(spelling: Spelling) -> Spelling:
        _SPELLINGS.update(dict.fromkeys(kinds, spelling))
        return spelling

    return register


def _namesake(use: Application) -> Expr | None:
    """A call of the function that has the operator's name, if it takes all the attributes."""
    name = use.operator.kind
    if not type(use.operator).__module__.startswith("ncet_dsl.") or not hasattr(ncet_dsl, name):
        return None
    formals = inspect.signature(getattr(ncet_dsl, name)).parameters
    arguments = list(use.operands)
    for key, value in use.operator.attributes.items():
        formal = formals.get(key) or formals.get(_ARGUMENTS.get(key, key))
        if formal is None:
            return None
        is_one_axis = formal.name == "dim" and isinstance(value, tuple) and len(value) == 1
        literal = use.literals.of(value[0] if is_one_axis else value, formal.name)
        is_next = list(formals).index(formal.name) == len(arguments)
        is_required = formal.default is formal.empty and is_next
        arguments.append(literal if is_required else option(formal.name, literal, formal.default))
    return call(f"nd.{name}", *arguments)


@_spells(*_SYMBOLS)
def _arithmetic(use: Application) -> Expr | None:
    is_number = not use.shapes[0] and use.is_ref[1]
    if not use.is_ref[0] and not is_number:
        return _namesake(use)
    return infix(use.operands[0], _SYMBOLS[use.operator.kind], use.operands[1])


@_spells("neg")
def _negation(use: Application) -> Expr:
    return Template((use.x,), "-{}", UNARY, (UNARY + 1,))


@_spells("pow")
def _power(use: Application) -> Expr:
    return call("nd.pow", use.x, number(use.operator.exponent, "exponent"))


@_spells("sum", "mean", "amax", "amin")
def _reduction(use: Application) -> Expr | None:
    return _namesake(use) if use.operator.dims else call("nd.identity", use.x)


@_spells("clamp_between")
def _clamp_between(use: Application) -> Expr:
    return call("nd.clamp", *use.operands)


@_spells("prelu")
def _prelu(use: Application) -> Expr | None:
    """`statements` has taken off the reshape that the function adds to the slopes."""
    return call("nd.prelu", *use.operands) if len(use.shapes[1]) <= 1 >= len(use.result) else None


@_spells("layer_norm")
def _layer_norm(use: Application) -> Expr:
    shape, eps = numbers(use.operator.normalized_shape, "features"), number(use.operator.eps, "eps")
    return call(
        "nd.layer_norm", use.operands[0], shape, *use.operands[1:], option("eps", eps, 1e-5)
    )


@_spells("reshape")
def _reshape(use: Application) -> Expr:
    before, after = use.shapes[0], use.result
    if len(after) == 1 < len(before):
        return call("nd.flatten", use.x)
    for name, short, long in ("unsqueeze", before, after), ("squeeze", after, before):
        for axis in range(len(long)):
            if long == (*short[:axis], 1, *short[axis:]):
                return call(f"nd.{name}", use.x, Code(str(axis)))
    return call("nd.reshape", use.x, numbers(after, "size"))


@_spells("permute")
def _permute(use: Application) -> Expr:
    dims = use.operator.dims
    moved = [Code(str(axis)) for axis, source in enumerate(dims) if axis != source]
    if len(moved) != 2:
        return call("nd.permute", use.x, Code(repr(dims)))
    return suffixed(use.x, ".T") if len(dims) == 2 else call("nd.transpose", use.x, *moved)


@_spells("concat")
def _concat(use: Application) -> Expr:
    dim = option("dim", Code(str(use.operator.dim)), 0)
    return call("nd.concat", Listing(tuple(use.operands), "[]"), dim)


def _indexed(use: Application, index: Expr) -> Expr:
    rank = len(use.shapes[0])
    dim = use.operator.dim % rank
    return suffixed(use.x, f"[{'..., ' if dim == rank - 1 > 1 else ':, ' * dim}{{}}]", index)


@_spells("slice")
def _slice(use: Application) -> Expr:
    op, size = use.operator, use.shapes[0][use.operator.dim]
    stop = op.start + (op.count - 1) * op.step + (1 if op.step > 0 else -1)
    is_from_edge = op.start == (0 if op.step > 0 else size - 1)
    is_to_edge = not 0 <= op.start + op.count * op.step < size
    ends = [
        Code("") if is_edge else number(end, role)
        for is_edge, end, role in [(is_from_edge, op.start, "start"), (is_to_edge, stop, "stop")]
    ]
    return _indexed(use, template("{}:{}" + (f":{op.step}" if op.step != 1 else ""), *ends))


@_spells("take")
def _take(use: Application) -> Expr:
    indices = use.operator.indices
    if not indices.ndim:
        return _indexed(use, number(int(indices), "index"))
    is_short = indices.ndim == 1 and indices.size <= 8
    return _indexed(
        use, nested_lists(indices) if is_short else use.literals.array(indices, "indices")
    )


@_spells("pad")
def _pad(use: Application) -> Expr:
    widths = numbers(
        [width for pair in reversed(use.operator.padding) for width in pair], "padding"
    )
    return call("nd.pad", use.x, widths, option("value", number(use.operator.value, "value"), 0.0))


@_spells("where")
def _where(use: Application) -> Expr:
    return call("nd.where", use.literals.array(use.operator.mask, "mask"), *use.operands)


@_spells("compare")
def _comparison(use: Application) -> Expr:
    symbol = {"gt": ">", "ge": ">=", "lt": "<", "le": "<="}[use.operator.relation]
    return infix(use.x, symbol, use.operands[1])


@_spells("choose")
def _choice(use: Application) -> Expr:
    """`where` takes only a condition that it can see to be one."""
    condition = use.x if use.kinds[0] == "compare" else infix(use.x, ">", Code("0.5"))
    return call("nd.where", condition, *use.operands[1:])


@_spells(*windows.SPELLINGS)
def _window(use: Application) -> Expr:
    return windows.SPELLINGS[use.operator.kind](use.operator, *use.operands)
