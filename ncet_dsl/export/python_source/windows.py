"""How convolutions and pools are spelt."""

from collections.abc import Callable, Sequence
from typing import Any

from ncet_dsl.export.python_source.literals import number, numbers, option
from ncet_dsl.export.python_source.syntax import Code, Expr, Listing, call
from ncet_dsl.shapes.windows import Padding


def each_axis(sizes: Sequence[int], role: str) -> Expr:
    """One number if it is the same for every axis."""
    return number(sizes[0], role) if len(set(sizes)) == 1 else numbers(sizes, role)


def _padding(padding: Padding) -> Expr:
    if all(before == after for before, after in padding):
        return each_axis([before for before, _ in padding], "padding")
    return Listing(tuple(numbers(pair, "padding") for pair in padding))


def convolution_options(op: Any) -> list[Expr]:
    """The keywords that the convolution functions and layers share."""
    extra = getattr(op, "output_padding", (0,))
    return [
        option("stride", each_axis(op.stride, "stride"), 1),
        option("padding", _padding(op.padding), 0),
        option("output_padding", each_axis(extra, "output_padding"), 0),
        option("dilation", each_axis(op.dilation, "dilation"), 1),
        option("groups", number(op.groups, "groups"), 1),
    ]


def _of_rank(kind: str, rank: int) -> str:
    return f"nd.{kind}{rank}d" if rank <= 3 else f"nd.{kind}"


def convolution(op: Any, *operands: Expr) -> Expr:
    function = _of_rank(op.kind, op.rank)
    return call(function, *operands, *convolution_options(op))


def pool(op: Any, x: Expr) -> Expr:
    rank = len(op.kernel)
    options = [
        option("padding", _padding(op.padding), 0),
        option("dilation", each_axis(op.dilation, "dilation"), 1),
        option("ceil_mode", Code(str(op.ceil_mode)), False),
        option("count_include_pad", Code(str(getattr(op, "count_include_pad", True))), True),
        option("divisor_override", Code(str(getattr(op, "divisor_override", None))), None),
    ]
    if op.stride != op.kernel:
        options.insert(0, option("stride", each_axis(op.stride, "stride"), None))
    is_torchs = op.kind == "max_pool" or (
        set(op.dilation) == {1} and (rank > 1 or not op.divisor_override)
    )
    if rank > 3 or not is_torchs:
        return call(f"nd.{op.kind}", x, numbers(op.kernel, "kernel_size"), *options)
    return call(_of_rank(op.kind, rank), x, each_axis(op.kernel, "kernel_size"), *options)


def adaptive_pool(op: Any, x: Expr) -> Expr:
    sizes = op.output_size
    spelling = each_axis if len(sizes) <= 3 else numbers
    return call(_of_rank(op.kind, len(sizes)), x, spelling(sizes, "output_size"))


SPELLINGS: dict[str, Callable[..., Expr]] = {
    **dict.fromkeys(("conv", "conv_transpose"), convolution),
    **dict.fromkeys(("max_pool", "avg_pool"), pool),
    **dict.fromkeys(("adaptive_max_pool", "adaptive_avg_pool"), adaptive_pool),
}
