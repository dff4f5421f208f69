"""The build state: the nodes so far, their names and the parameter store."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.dsl.interpreter import Interpreter
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import GraphError
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.node import Node
from ncet_dsl.ir.operator import Constant, Input, Operator, Parameter
from ncet_dsl.ir.validation import check_name
from ncet_dsl.shapes.dims import Shape
from ncet_dsl.source import SourceLine, located, user_line

if TYPE_CHECKING:
    from ncet_dsl.dsl.builder import Builder


@dataclass(eq=False, slots=True)
class Entry:
    """A value under construction. It has a name once it is a node, or if the user gave one."""

    operator: Operator
    operands: tuple["Entry", ...]
    shape: Shape
    scope: str
    source: SourceLine
    is_constant: bool
    value: Array | None = None
    name: str = ""
    name_is_chosen: bool = False
    is_node: bool = False

    def node(self, name_of: Callable[["Entry"], str] = lambda entry: entry.name) -> Node:
        operands = tuple(map(name_of, self.operands))
        return Node(name_of(self), self.operator, operands, self.shape, self.scope, self.source)


def pending(roots: Iterable[Entry], is_done: Callable[[Entry], bool]) -> list[Entry]:
    """The entries that `roots` need and that are not done, operands first, without recursion."""
    order: dict[Entry, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        entry, is_ready = stack.pop()
        if is_ready:
            order[entry] = None
        elif entry not in order and not is_done(entry):
            stack.append((entry, True))
            stack.extend((operand, False) for operand in reversed(entry.operands))
    return list(order)


class BuildState(Interpreter):
    """The interpreter that records operators as nodes."""

    precedence = 1

    def __init__(self, owner: "Builder") -> None:
        self._owner = owner
        self.entries: list[Entry] = []
        self.parameters: dict[str, Ref] = {}
        self.buffers: set[str] = set()
        self.called: dict[Graph, dict[str, Ref]] = {}
        """The constants of each graph that was called here, which later calls share."""
        self.fixed: set[str] = set()
        self.modules: dict[int, tuple[object, str]] = {}
        """Each module and its scope, by `id`, as a module that is a dataclass has no hash."""
        self.declared: dict[Ref, Ref] = {}
        """The value here of each parameter of those modules."""
        self.scope = ""
        self.source: SourceLine | None = None
        self.by_name: dict[str, Entry] = {}
        self._uses: Counter[str] = Counter()

    def builder(self) -> "Builder":
        return self._owner

    def scoped(self, name: str) -> str:
        """`name` within the current scope."""
        return f"{self.scope}.{name}" if self.scope else name

    @contextmanager
    def at(self, source: SourceLine | None, scope: str | None) -> Iterator[None]:
        """Credit the block's entries to `source`, and to `scope` unless that is None."""
        before = self.source, self.scope
        self.source, self.scope = source, self.scope if scope is None else scope
        try:
            yield
        finally:
            self.source, self.scope = before

    def fresh_name(self, stem: str, also_taken: Iterable[str] = ()) -> str:
        """`stem`, or `stem_1`, `stem_2` and so on: the first that is free."""
        taken = set(also_taken)
        while True:
            count = self._uses[stem]
            self._uses[stem] += 1
            name = f"{stem}_{count}" if count else stem
            if name not in self.by_name and name not in taken:
                return name

    def _entry(self, operator: Operator, operands: tuple[Entry, ...], shape: Shape) -> Entry:
        is_constant = not isinstance(operator, Input) and all(e.is_constant for e in operands)
        return Entry(operator, operands, shape, self.scope, self.source or user_line(), is_constant)

    def add_input(self, name: str, shape: Shape) -> Ref:
        entry = self._entry(Input(), (), shape)
        self._claim(entry, name)
        self.ensure_node(entry)
        return Ref(self, entry, shape)

    def add_parameter(self, name: str, value: Array, trainable: bool) -> Ref:
        entry = self._entry(Parameter(), (), value.shape)
        entry.value = value
        self._claim(entry, name)
        self.parameters[name] = Ref(self, entry, value.shape)
        if not trainable:
            self.buffers.add(name)
        return self.parameters[name]

    def constant(self, value: Array) -> Ref:
        operator = Constant(value)
        entry = self._entry(operator, (), value.shape)
        entry.value = operator.value
        return Ref(self, entry, value.shape)

    def apply(self, operator: Operator, operands: Sequence[Ref], shape: Shape) -> Ref:
        entry = self._entry(operator, tuple(ref._handle for ref in operands), shape)
        if not entry.is_constant:
            self.ensure_node(entry)
        return Ref(self, entry, shape)

    def ensure_node(self, root: Entry) -> None:
        """Put `root`, and the constants that it needs, into the node list."""
        for entry in pending([root], lambda found: found.is_node):
            if not entry.name:
                self._name_automatically(entry)
            entry.is_node = True
            self.entries.append(entry)

    def _name_automatically(self, entry: Entry) -> None:
        kind = entry.operator.kind
        entry.name = self.fresh_name(f"{entry.scope}.{kind}" if entry.scope else kind)
        self.by_name[entry.name] = entry

    def _claim(self, entry: Entry, name: str) -> None:
        holder = self.by_name.get(name)
        if holder is not None and holder is not entry:
            if holder.name_is_chosen:
                raise GraphError(
                    f"the name {name!r} was already given at {holder.source}. Choose another, "
                    "use a scope, or pass the same Ref to share the value."
                )
            self._name_automatically(holder)
        self.by_name.pop(entry.name, None)
        entry.name, entry.name_is_chosen = name, True
        self.by_name[name] = entry

    def is_constant(self, ref: Ref) -> bool:
        return bool(ref._handle.is_constant)

    def definition(self, ref: Ref) -> tuple[Operator, Sequence[Ref]] | None:
        operands = [Ref(self, entry, entry.shape) for entry in ref._handle.operands]
        return (ref._handle.operator, operands) if operands else None

    def key_of(self, ref: Ref) -> Hashable:
        return id(ref._handle)

    def value_of(self, ref: Ref) -> Array:
        for entry in pending([ref._handle], lambda found: found.value is not None):
            with np.errstate(all="ignore"):  # lowering refuses what is not finite, by name
                values = [np.asarray(operand.value)[None] for operand in entry.operands]
                entry.value = entry.operator.evaluate(*values)[0, ...]
        return np.asarray(ref._handle.value)

    def fix(self, ref: Ref) -> None:
        sources = pending([ref._handle], lambda entry: False)
        self.fixed.update(entry.name for entry in sources if isinstance(entry.operator, Parameter))

    def name_of(self, ref: Ref) -> str:
        if not ref._handle.name:
            self._name_automatically(ref._handle)
        return str(ref._handle.name)

    def rename(self, ref: Ref, name: str) -> None:
        try:
            if isinstance(ref._handle.operator, Input | Parameter):
                raise GraphError(f"{ref.name!r} keeps its name; name nd.identity of it instead")
            self._claim(ref._handle, self.scoped(check_name(name, "a value")))
        except GraphError as error:
            raise GraphError(located(error, user_line())) from None
