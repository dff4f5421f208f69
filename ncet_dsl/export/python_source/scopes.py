"""Turning the statements of each scope into a module, from the innermost scopes outwards."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from ncet_dsl.export.python_source.names import is_index
from ncet_dsl.export.python_source.statements import FlatCode, Statement
from ncet_dsl.export.python_source.syntax import (
    Call,
    Expr,
    Member,
    Path,
    Value,
    call,
    leaves,
    rewritten,
)
from ncet_dsl.shapes.dims import Shape


@dataclass(frozen=True)
class Body:
    """A function of values. They are numbered in order, so that equal code compares equal."""

    arguments: tuple[Value, ...]
    statements: tuple[Statement, ...]
    results: tuple[Expr, ...]
    argument_shapes: tuple[Shape, ...]
    result_shapes: tuple[Shape, ...]
    weights: frozenset[Value] = frozenset()
    """The arguments that are parameters of another module."""


@dataclass(eq=False)
class Scope:
    """A module of the source: its members' constructors, or their own scopes, and its forward."""

    path: Path
    body: Body
    members: dict[Member, "Expr | Scope"]
    constructor: Expr | None = field(default=None, init=False)

    @property
    def children(self) -> list["Scope"]:
        return [member for member in self.members.values() if isinstance(member, Scope)]

    @property
    def has_weights(self) -> bool:
        return any(not isinstance(m, Scope) or m.has_weights for m in self.members.values())


def module_tree(code: FlatCode, inputs: Sequence[str], output_shapes: Iterable[Shape]) -> Scope:
    """The root module. A scope that would make no module leaves its statements to its parent."""
    grouping = _Grouping(code)
    for depth in range(max((len(s.scope) for s in code.statements), default=0), 0, -1):
        grouping.collapse(depth)
    arguments: list[Expr] = [Value(name) for name in inputs]
    body = grouping.body((), arguments, grouping.statements, code.outputs, tuple(output_shapes))
    return Scope((), body, grouping.members)


def called_member(statement: Statement) -> Member | None:
    """The layer or module that the statement calls, if that is all that it does."""
    expr = statement.expr
    return expr.parts[0] if isinstance(expr, Call) and isinstance(expr.parts[0], Member) else None


class _Grouping:
    def __init__(self, code: FlatCode) -> None:
        self.statements, self._shapes, self._outputs = code.statements, code.shapes, code.outputs
        self.members: dict[Member, Expr | Scope] = dict(code.members)

    def collapse(self, depth: int) -> None:
        """Replace the statements of each scope of this depth by calls, or move them outwards."""
        runs = self._runs(depth)
        users: defaultdict[Expr, set[int]] = defaultdict(set)
        for position, (_, run) in enumerate(runs):
            for leaf in (leaf for statement in run for leaf in leaves(statement.expr)):
                users[leaf].add(position)
        for leaf in (leaf for output in self._outputs for leaf in leaves(output)):
            users[leaf].add(len(runs))
        calls: defaultdict[Path, list[int]] = defaultdict(list)
        for position, (path, _) in enumerate(runs):
            calls[path].append(position)
        owned: defaultdict[Path, list[Member]] = defaultdict(list)
        for member in self.members:
            owned[member.path[:depth] if len(member.path) > depth else ()].append(member)
        replaced: dict[int, Statement] = {}
        for path, positions in calls.items():
            if path and all(users[member] <= {*positions} for member in owned[path]):
                own = {position: runs[position][1] for position in positions}
                replaced |= self._calls(path, own, owned[path], users)
        self.statements = []
        for position, (path, run) in enumerate(runs):
            outer = [replace(s, scope=path[:-1]) for s in run] if path else run
            self.statements += [replaced[position]] if position in replaced else outer

    def _runs(self, depth: int) -> list[tuple[Path, list[Statement]]]:
        """Neighbouring statements of one scope of this depth, or with () of none."""
        runs: list[tuple[Path, list[Statement]]] = []
        for path, group in groupby(self.statements, lambda s: s.scope * (len(s.scope) == depth)):
            run = list(group)
            # What prepares the first layer's operand was written by the caller, as a rule.
            leading = next((k for k, s in enumerate(run) if not s.is_floating), len(run))
            member = called_member(run[leading]) if leading < len(run) else None
            has_own_place = member and is_index(member.path[-1]) and member.path[-1] != "0"
            if path and leading and not has_own_place:
                runs.append(((), [replace(s, scope=path[:-1]) for s in run[:leading]]))
                run = run[leading:]
            runs += [(path, run)] if run else []
        return runs

    def _calls(
        self,
        path: Path,
        runs: dict[int, list[Statement]],
        owned: list[Member],
        users: dict[Expr, set[int]],
    ) -> dict[int, Statement]:
        """A call in the place of each run, if all are the same code and worth a module."""
        bodies, calls = set(), {}
        for position, run in runs.items():
            targets = [target for statement in run for target in statement.targets]
            known = {*targets, *owned}
            used = [
                leaf for s in run for leaf in leaves(s.expr) if isinstance(leaf, Value | Member)
            ]
            arguments: list[Expr] = [leaf for leaf in dict.fromkeys(used) if leaf not in known]
            arguments.sort(key=lambda leaf: isinstance(leaf, Member))
            results = tuple(target for target in targets if users[target] - {position})
            if not results or not arguments:
                return {}
            shapes = tuple(self._shapes[result] for result in results)
            bodies.add(self.body(path, arguments, run, results, shapes))
            calls[position] = Statement(results, call(Member(path), *arguments), path[:-1])
        scope = Scope(path, bodies.pop(), {member: self.members[member] for member in owned})
        if bodies or Member(path) in self.members or not _is_worth_a_module(scope):
            return {}
        # The new module takes the place of its first member, which keeps the order of the weights.
        items = [
            (Member(path), scope) if m in scope.members else (m, v) for m, v in self.members.items()
        ]
        self.members = dict(items) | {Member(path): scope}
        return calls

    def body(
        self,
        path: Path,
        arguments: Sequence[Expr],
        statements: Sequence[Statement],
        results: Sequence[Expr],
        result_shapes: tuple[Shape, ...],
    ) -> Body:
        defined = [*arguments, *(target for s in statements for target in s.targets)]
        local = {leaf: Value(str(position)) for position, leaf in enumerate(defined)}

        def renamed(expr: Expr) -> Expr:
            return rewritten(expr, lambda leaf: local.get(leaf, leaf))

        return Body(
            tuple(local[argument] for argument in arguments),
            tuple(
                Statement(tuple(local[t] for t in s.targets), renamed(s.expr), path, s.variable)
                for s in statements
            ),
            tuple(map(renamed, results)),
            tuple(self._shapes[argument] for argument in arguments),
            result_shapes,
            frozenset(local[argument] for argument in arguments if isinstance(argument, Member)),
        )


def is_chain(body: Body) -> bool:
    """Whether each statement takes only the value before it, and the last is the result."""
    if (
        len(body.arguments) != 1
        or not body.statements
        or body.results != body.statements[-1].targets
    ):
        return False
    before = [body.arguments, *(statement.targets for statement in body.statements)]
    return all(
        {leaf for leaf in leaves(statement.expr) if isinstance(leaf, Value)} == {*given}
        and len(statement.targets) == 1
        for statement, given in zip(body.statements, before, strict=False)
    )


def _is_worth_a_module(scope: Scope) -> bool:
    """A lone operator is none, nor is a list or dict whose items the parent calls."""
    statements = scope.body.statements
    if any(member.is_parameter for member in scope.members):
        return True
    if all(map(called_member, statements)):
        return is_chain(scope.body) and (
            len(statements) > 1 or is_index(next(iter(scope.members)).path[-1])
        )
    return len(statements) > 1
