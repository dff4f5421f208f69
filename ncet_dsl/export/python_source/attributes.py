"""The attributes that give a module's layers and parameters their original names."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from ncet_dsl.dsl.module import Module
from ncet_dsl.export.python_source.layout import flat
from ncet_dsl.export.python_source.names import (
    Namespace,
    identifier,
    is_attribute,
    is_index,
    string,
)
from ncet_dsl.export.python_source.scopes import Scope
from ncet_dsl.export.python_source.syntax import Call, Expr, Keyword, Listing, Member

_LONGEST_ATTRIBUTE = 24


class Attributes:
    """A plain name is an attribute, numbered names are a list, and any other is given by `name=`.

    Attributes:
        assignments: What `__init__` assigns to each attribute.
        access: The text that reaches each member.
        items: The list and position of each member that a loop can run over.
        renamed: The classes that are given a name.
    """

    def __init__(self, scope: Scope, constructors: Mapping[Member, Expr]) -> None:
        self.assignments: dict[str, Expr] = {}
        self.access: dict[Member, str] = {}
        self.items: dict[Member, tuple[str, int]] = {}
        self.renamed: set[str] = set()
        self._scope, self._constructors, self._depth = scope, constructors, len(scope.path)
        groups: defaultdict[str, list[Member]] = defaultdict(list)
        for member in constructors:
            groups[member.path[self._depth]].append(member)
        self._names = Namespace({*dir(Module), "forward", *groups})
        for name, members in groups.items():
            rests = [member.path[self._depth + 1 :] for member in members]
            if is_attribute(name) and rests == [()]:
                self.assignments[name], self.access[members[0]] = (
                    constructors[members[0]],
                    f"self.{name}",
                )
            elif (
                is_attribute(name)
                and {*rests} == {(str(k),) for k in range(len(members))}
                and len({*rests}) == len(rests)
            ):
                self._add_list(name, sorted(members, key=lambda member: int(member.path[-1])))
            else:
                for member in members:
                    self._add_renamed(member)

    def _add_list(self, name: str, members: list[Member]) -> None:
        """Items of several classes make a tuple, in which a checker knows the type of each."""
        items = tuple(self._constructors[member] for member in members)
        is_uniform = len({class_name(item) for item in items}) == 1
        self.assignments[name] = Listing(items, "[]" if is_uniform else "()")
        for position, member in enumerate(members):
            self.access[member] = f"self.{name}[{position}]"
            if is_uniform:
                self.items[member] = name, position

    def _add_renamed(self, member: Member) -> None:
        constructor, path = self._constructors[member], member.path[self._depth :]
        kind = class_name(constructor).rpartition(".")[2].lower()
        stem = "_".join([kind, *path] if is_index(path[0]) else path)
        stem = stem if len(stem) <= _LONGEST_ATTRIBUTE else "_".join(path[-2:])
        attribute = self._names.new(identifier(stem, kind))
        child = self._scope.members[member]
        if not isinstance(child, Scope) or child.has_weights:
            assert isinstance(constructor, Call)
            name = Keyword((string(".".join(path)),), "name")
            constructor = replace(constructor, parts=(*constructor.parts, name))
            self.renamed.add(class_name(constructor))
        self.assignments[attribute], self.access[member] = constructor, f"self.{attribute}"


def class_name(constructor: Expr) -> str:
    assert isinstance(constructor, Call)
    return flat(constructor.parts[0])
