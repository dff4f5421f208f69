"""The lines of a `forward`: short expressions are nested, and the other values get variables."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ncet_dsl.export.python_source.layout import INDENT, flat
from ncet_dsl.export.python_source.loops import Counted, ListItems, Loop, rolled
from ncet_dsl.export.python_source.names import Namespace
from ncet_dsl.export.python_source.scopes import Body
from ncet_dsl.export.python_source.statements import Statement
from ncet_dsl.export.python_source.syntax import (
    SUM,
    Call,
    Code,
    Compound,
    Expr,
    Keyword,
    Listing,
    Member,
    Template,
    Value,
    leaves,
    rewritten,
    template,
)

Line = tuple[str, Expr]
"""An indent, and what follows it."""

_LONGEST_NESTED, _DEEPEST_NESTED = 64, 3


class ForwardWriter:
    """Writes one body.

    Args:
        attributes: The text that reaches each member, such as `self.fc`.
        items: The members that are items of lists.
        normalizations: The members whose call reads well around that of another.
        names: The identifiers that are taken.
    """

    def __init__(
        self,
        attributes: Mapping[Member, str],
        items: ListItems,
        normalizations: set[Member],
        names: Namespace,
    ) -> None:
        self._attributes, self._items, self._normalizations = attributes, items, normalizations
        self._names = names
        self._variables: dict[Expr, str] = {}
        self._reusable: set[str] = set()
        self._free: list[str] = []
        self._lines: list[Line] = []

    def lines(self, body: Body, arguments: Sequence[str]) -> list[Line]:
        self._variables = dict(zip(body.arguments, arguments, strict=True))
        self._reusable = {"x"} & {*arguments}
        steps = rolled(body.statements, body.results, self._items)
        steps, results = self._nested(steps, body.results)
        self._write_block(steps, results, "", {})
        self._lines.append(("", template("return {}", self._joined(results, {}))))
        return self._lines

    def _nested(
        self, steps: Sequence[Statement | Loop], results: Sequence[Expr]
    ) -> tuple[list[Statement | Loop], list[Expr]]:
        """Put each value that is used once into its user, while that stays easy to read."""
        uses = Counter(leaf for step in (*steps, *results) for leaf in _used(step))
        kept: dict[object, Statement | Loop] = {}

        def absorb(user: Statement) -> Statement:
            for leaf in list(leaves(user.expr)):
                given = kept.get((leaf,))
                if uses[leaf] == 1 and isinstance(given, Statement) and not given.variable:
                    merged = _substituted(user.expr, leaf, given.expr)
                    is_alias = user.expr == leaf
                    if is_alias or (self._is_short(merged) and self._reads_well(user, given)):
                        user = replace(user, expr=merged)
                        del kept[leaf,]
            return user

        for step in steps:
            kept[step.targets] = absorb(step) if isinstance(step, Statement) else step
        joined = absorb(
            Statement((), results[0] if len(results) == 1 else Listing((*results,)), ())
        ).expr
        return list(kept.values()), list(joined.parts) if isinstance(joined, Listing) else [joined]

    def _reads_well(self, user: Statement, given: Statement) -> bool:
        """One layer to a line, as people write them, though it may have its normalisation."""
        if isinstance(user.expr, Template) and user.expr.binding == SUM:
            return True
        owned = [
            [
                k
                for k in leaves(s.expr)
                if isinstance(k, Member | Counted) and k not in self._normalizations
            ]
            for s in (user, given)
        ]
        computes = any(isinstance(leaf, Value) for leaf in leaves(given.expr))
        return not (computes and all(any(map(_has_weights, members)) for members in owned))

    def _is_short(self, expr: Expr) -> bool:
        """Judged without numbers and options, so that modules of other sizes are nested alike."""

        def typical(part: Expr) -> Expr:
            if isinstance(part, Compound):
                kept = tuple(typical(k) for k in part.parts if not isinstance(k, Keyword))
                return replace(part, parts=kept)
            if isinstance(part, Member):
                return Code(self._attributes[part])
            return part if isinstance(part, Code) else Code("xx")

        return len(flat(typical(expr))) <= _LONGEST_NESTED and _depth(expr) <= _DEEPEST_NESTED

    def _write_block(
        self,
        steps: Sequence[Statement | Loop],
        results: Sequence[Expr],
        indent: str,
        counted: Mapping[Expr, str],
    ) -> None:
        """A variable is used again once its value is dead, unless that came from outside a loop."""
        last_use = {leaf: k for k, step in enumerate((*steps, *results)) for leaf in _used(step)}
        own = {target for step in steps for target in step.targets}
        for position, step in enumerate(steps):
            dead = [
                self._variables[leaf]
                for leaf in dict.fromkeys(_used(step))
                if isinstance(leaf, Value)
                and last_use[leaf] == position
                and (not indent or leaf in own)
            ]
            if isinstance(step, Loop):
                self._write_loop(step, [name for name in dead if name in self._reusable])
                continue
            expr = self._resolved(step.expr, counted)
            self._free += [name for name in reversed(dead) if name in self._reusable]
            for target in step.targets:
                self._variables[target] = (
                    self._names.new(step.variable) if step.variable else self._variable()
                )
            self._lines.append((indent, template("{} = {}", self._joined(step.targets, {}), expr)))

    def _variable(self) -> str:
        if not self._free:
            self._free.append(self._names.new("h"))
            self._reusable.add(self._free[-1])
        return self._free.pop()

    def _write_loop(self, loop: Loop, dead: list[str]) -> None:
        read = {self._variables.get(leaf) for step in loop.body for leaf in _used(step)}
        for initial, carried, target in zip(loop.initial, loop.carried, loop.targets, strict=True):
            name = self._variables[initial]
            if name in dead and name not in read:
                dead.remove(name)
            else:
                given, name = name, self._variable()
                self._lines.append(("", Code(f"{name} = {given}")))
            self._variables[carried] = self._variables[target] = name
        header, counted = self._header(loop)
        self._lines.append(("", Code(header)))
        steps, updates = self._nested(loop.body, loop.updates)
        self._write_block(steps, updates, INDENT, counted)
        new = self._joined(updates, counted)
        self._lines.append((INDENT, template("{} = {}", self._joined(loop.carried, {}), new)))
        self._free += dead

    def _header(self, loop: Loop) -> tuple[str, dict[Expr, str]]:
        """The line that starts the loop, and the text of each leaf that moves on with it."""
        used = dict.fromkeys(leaf for step in loop.body for leaf in _used(step))
        moving = [leaf for leaf in used if isinstance(leaf, Counted)]
        if not moving:
            return f"for _ in range({loop.turns}):", {}
        if len(moving) == 1 and (name := moving[0].list_name):
            start, stop = moving[0].start, moving[0].start + loop.turns
            size = sum(owner == name for owner, _ in self._items.values())
            part = f"[{start or ''}:{stop - size or ''}]" if stop - start < size else ""
            item = self._names.new("layer")
            return f"for {item} in self.{name}{part}:", {moving[0]: item}
        first, counter = min(leaf.start for leaf in moving), self._names.new("i")
        texts: dict[Expr, str] = {}
        for leaf in moving:
            index = f"{counter} + {leaf.start - first}" if leaf.start > first else counter
            texts[leaf] = f"self.{leaf.list_name}[{index}]" if leaf.list_name else index
        return (
            f"for {counter} in range({f'{first}, ' if first else ''}{first + loop.turns}):",
            texts,
        )

    def _resolved(self, expr: Expr, counted: Mapping[Expr, str]) -> Expr:
        def named(leaf: Expr) -> Expr:
            if isinstance(leaf, Member):
                return Code(self._attributes[leaf])
            text = self._variables.get(leaf) or counted.get(leaf)
            return Code(text) if text else leaf

        return rewritten(expr, named)

    def _joined(self, exprs: Sequence[Expr], counted: Mapping[Expr, str]) -> Expr:
        parts = tuple(self._resolved(expr, counted) for expr in exprs)
        return (
            Listing(parts) if len(parts) > 6 else template(", ".join(["{}"] * len(parts)), *parts)
        )


def _used(step: Statement | Loop | Expr) -> list[Expr]:
    """The leaves that a step reads. A loop reads each more than once."""
    if not isinstance(step, Loop):
        return list(leaves(step.expr if isinstance(step, Statement) else step))
    own = {*step.carried, *(target for statement in step.body for target in statement.targets)}
    return [*step.initial, *(leaf for s in step.body for leaf in _used(s) if leaf not in own)]


def _substituted(expr: Expr, old: Expr, new: Expr) -> Expr:
    return rewritten(expr, lambda leaf: new if leaf == old else leaf)


def _has_weights(leaf: Member | Counted) -> bool:
    return isinstance(leaf, Member) or leaf.list_name is not None


def _depth(expr: Expr) -> int:
    if not isinstance(expr, Compound):
        return 0
    return isinstance(expr, Call) + max(map(_depth, expr.parts), default=0)
