"""The arguments of a class: the numbers in which its instances differ."""

from collections.abc import Iterable, Sequence

from ncet_dsl.export.python_source.literals import number
from ncet_dsl.export.python_source.names import Namespace
from ncet_dsl.export.python_source.syntax import (
    Code,
    Expr,
    Keyword,
    Number,
    infix,
    leaves,
    rewritten,
    template,
)
from ncet_dsl.shapes.dims import Shape

Column = tuple[str, ...]
"""The text of one number, in each instance."""

_SIZES = ("channels", "features", "size")
_AXIS_NAMES = {1: ["n"], 2: ["rows", "columns"], 3: ["c", "h", "w"], 4: ["c", "d", "h", "w"]}
_AXIS, _RESULT_AXIS = "axis ", "result "


def annotation(shape: Shape, *, is_result: bool = False) -> Expr:
    """`Float[Ref, "..."]`. Its sizes never become arguments, but may be written with them."""
    names = _AXIS_NAMES.get(len(shape)) or [f"n{axis}" for axis in range(len(shape))]
    prefix = _RESULT_AXIS if is_result else _AXIS
    sizes = [number(size, prefix + name) for size, name in zip(shape, names, strict=True)]
    return template(f'Float[Ref, "{" ".join(["{}"] * len(shape))}"]', *sizes)


def without_numbers(expr: Expr) -> Expr:
    """Equal for expressions that differ only in numbers."""
    return rewritten(
        expr, lambda leaf: Number(_type_of(leaf.text), "") if isinstance(leaf, Number) else leaf
    )


def _type_of(text: str) -> str:
    return "int" if text.lstrip("-").isdigit() else "float"


class ClassArguments:
    """One argument for the numbers that vary together, or as whole multiples of a size.

    Args:
        instances: The expressions of each instance, which differ only in numbers.
        attributes: The names that the class uses already.
    """

    def __init__(self, instances: Sequence[Sequence[Expr]], attributes: Iterable[str]) -> None:
        self._exprs = instances[0]
        table = [
            [k for e in exprs for k in leaves(e) if isinstance(k, Number)] for exprs in instances
        ]
        self._columns = [tuple(k.text for k in column) for column in zip(*table, strict=True)]
        roles: dict[Column, list[str]] = {}
        for column, first in zip(self._columns, table[0], strict=True):
            if len({*column}) > 1 and not first.role.startswith((_AXIS, _RESULT_AXIS)):
                roles.setdefault(column, []).append(first.role)
        sizes = [column for column in roles if roles[column][0].endswith(_SIZES)]
        multiples = {column for column in sizes if any(_factor(column, k) > 1 for k in sizes)}
        self._names = Namespace.of_file()
        for attribute in attributes:
            self._names.new(attribute)
        own = [*(column for column in sizes if column not in multiples)]
        self._sizes = {
            column: self._names.new(_size_name(roles[column], len(own))) for column in own
        }
        self._options = {c: self._names.new(roles[c][0]) for c in roles if c not in sizes}
        self._axes: dict[tuple[Column, str], str] = {}
        self.kept: dict[str, None] = {}
        """The arguments that `forward` needs. `generalized` finds them."""

    @property
    def formals(self) -> list[str]:
        return [f"{name}: {_type_of(c[0])}" for c, name in (self._sizes | self._options).items()]

    def given(self, instance: int) -> list[Expr]:
        """The arguments of one instance's constructor."""
        sizes = [Number(column[instance], name) for column, name in self._sizes.items()]
        options = [Keyword((Number(c[instance], name),), name) for c, name in self._options.items()]
        return [*sizes, *options]

    def generalized(self, assignments: int) -> list[Expr]:
        """The expressions in terms of the arguments. The first so many belong to `__init__`."""
        columns = iter(self._columns)

        def general(expr: Expr, is_forward: bool) -> Expr:
            return rewritten(
                expr,
                lambda k: (
                    self._written(k, next(columns), is_forward) if isinstance(k, Number) else k
                ),
            )

        return [general(expr, k >= assignments) for k, expr in enumerate(self._exprs)]

    def _written(self, leaf: Number, column: Column, is_forward: bool) -> Expr:
        if len({*column}) == 1:
            return leaf
        is_axis = leaf.role.startswith((_AXIS, _RESULT_AXIS))
        factors = {name: _factor(column, size) for size, name in self._sizes.items()}
        name, factor = min(
            ((n, k) for n, k in factors.items() if k), key=lambda x: x[1], default=("", 0)
        )
        if is_axis:
            return Code(
                (f"{factor}*{name}" if factor > 1 else name) or self._axis(leaf.role, column)
            )
        if column in self._options:
            name, factor = self._options[column], 1
        if is_forward:
            self.kept[name], name = None, f"self.{name}"
        return infix(Code(str(factor)), "*", Code(name)) if factor > 1 else Code(name)

    def _axis(self, role: str, column: Column) -> str:
        """A name of its own for an argument's axis. A result's has that name, or is left open."""
        key = column, role.partition(" ")[2]
        if key not in self._axes and role.startswith(_AXIS):
            self._axes[key] = self._names.new(key[1])
        return self._axes.get(key, "_")


def _factor(column: Column, size: Column) -> int:
    """The whole number that `size` is multiplied by to give `column`, or 0."""
    if _type_of(column[0]) != "int":
        return 0
    factor = int(column[0]) // int(size[0])
    return (
        factor
        if factor > 0 and all(int(a) == factor * int(b) for a, b in zip(column, size, strict=True))
        else 0
    )


def _size_name(roles: list[str], count: int) -> str:
    """`in_channels` and `out_channels` if there are two sizes to tell apart, else `channels`."""
    return roles[0] if count > 1 else roles[0].removeprefix("in_").removeprefix("out_")
