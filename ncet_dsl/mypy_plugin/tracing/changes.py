"""Which globals and attributes may change, and so have no one value that a probe could use."""

import ast
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from ncet_dsl.mypy_plugin.sources import Source

_CONSTRUCTORS = ("__init__", "__post_init__")
_MUTATORS = frozenset(
    {"append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort"}
    | {"add_module", "popitem", "setdefault", "update"}
)


class Changes(NamedTuple):
    """The line that changes each global, and the attributes that change after construction."""

    globals: dict[str, int]
    attributes: frozenset[str]


@lru_cache(maxsize=256)
def changes_in(source: Source) -> Changes:
    """What the module assigns twice at its top level, or changes within a function."""
    tree = source.parse()
    lines = [(name, part.lineno) for part in tree.body for name in _bound_by(part)]
    counts = Counter(name for name, _ in lines)
    changed = {name: line for name, line in lines if counts[name] > 1}
    attributes: set[str] = set()
    for function in ast.walk(tree):
        if not isinstance(function, ast.FunctionDef):
            continue
        nodes = list(ast.walk(function))
        own = {node.arg for node in nodes if isinstance(node, ast.arg)}
        own |= {name for statement in function.body for name in _bound_by(statement)}
        for node in nodes:
            if isinstance(node, ast.Global):
                changed |= dict.fromkeys(node.names, node.lineno)
            if (name := _root(part := _changed_by(node))) and name not in own and part:
                changed[name] = part.lineno
            if isinstance(part, ast.Attribute) and function.name not in _CONSTRUCTORS:
                attributes.add(part.attr)
    return Changes(changed, frozenset(attributes))


def names_set_by(statement: ast.stmt) -> set[str]:
    """The names that a top-level statement binds, or whose values it changes."""
    changed = {_root(_changed_by(node)) for node in _in_scope(statement)}
    return {*_bound_by(statement), *filter(None, changed)}


def _in_scope(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    if not isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Lambda | ast.comprehension):
        for child in ast.iter_child_nodes(node):
            yield from _in_scope(child)


def _bound_by(statement: ast.stmt) -> Iterator[str]:
    for node in _in_scope(statement):
        match node:
            case ast.Name(ctx=ast.Store(), id=name) | ast.ClassDef(name=name):
                yield name
            case ast.FunctionDef() if "overload" not in "".join(
                map(ast.unparse, node.decorator_list)
            ):
                yield node.name


def _changed_by(node: ast.AST) -> ast.expr | None:
    """The attribute that `node` sets, or the container that it changes."""
    match node:
        case ast.Attribute(ctx=ast.Store()):
            return node
        case ast.Subscript(ctx=ast.Store() | ast.Del()):
            return node.value
        case ast.Call(func=ast.Attribute(attr=name, value=owner)) if name in _MUTATORS:
            return owner
    return None


def _root(node: ast.expr | None) -> str | None:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None
