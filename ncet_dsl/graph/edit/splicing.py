"""Edits that bring in new nodes, from a function of `Ref`s or from another graph."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import TypeAlias

import numpy as np

from ncet_dsl.dsl.builder import Builder, state_of
from ncet_dsl.dsl.emit import adopt
from ncet_dsl.dsl.literals import as_ref
from ncet_dsl.dsl.ref import Ref, handle_of
from ncet_dsl.dsl.state import Entry, pending
from ncet_dsl.errors import ArgumentError, GraphError
from ncet_dsl.graph.draft import Draft
from ncet_dsl.graph.edit.transaction import Editing, Target
from ncet_dsl.graph.merging import Clash, absorb
from ncet_dsl.graph.query.patterns import argument_names, match
from ncet_dsl.graph.topology import Names, listed
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.node import Node
from ncet_dsl.ir.operator import Leaf, Parameter
from ncet_dsl.ops.rearrange import Identity

Function: TypeAlias = Callable[..., Ref | Sequence[Ref]]


def _splice(
    draft: Draft,
    function: Function,
    operands: Sequence[str],
    replaced: Sequence[Node],
    *,
    is_ours: bool = False,
) -> list[str]:
    """Add the nodes of `function` of the named values, and name its result for each `replaced`."""
    at = replaced[0]
    draft.refresh_shapes(operands)
    state = state_of(Builder())
    state.scope, state.source = at.scope, at.source if is_ours else None
    refs = {}
    for name in dict.fromkeys(operands):
        value, shape = draft.value_of(name), draft.node(name).shape
        refs[name] = state.add_input(name, shape) if value is None else state.constant(value)
    _check_call(function, operands)
    results = _results(function(*(refs[name] for name in operands)), replaced)
    roots: list[Entry] = [handle_of(adopt(state, as_ref(result))) for result in results]
    names: dict[Entry, str] = {handle_of(ref): name for name, ref in refs.items()}
    for entry in pending(roots, names.__contains__):
        is_weight = isinstance(entry.operator, Parameter)
        if is_weight and _is_stored(draft, entry):
            names[entry] = entry.name
            continue
        kind = f"{at.name if is_ours else entry.scope}.{entry.operator.kind}".lstrip(".")
        names[entry] = draft.fresh(entry.name if entry.name_is_chosen else kind)
        if is_weight:
            roles = entry.name in state.buffers, entry.name in state.fixed
            draft.store(names[entry], np.asarray(entry.value), *roles)
        draft.put(entry.node(names.__getitem__))
    return [names[root] for root in roots]


def _results(returned: object, replaced: Sequence[Node]) -> list[object]:
    results = list(returned) if isinstance(returned, tuple | list) else [returned]
    if len(results) != len(replaced) or any(isinstance(r, dict | None) for r in results):
        found = f"{len(results)} of them" if len(results) > 1 else type(returned).__name__
        names = [node.name for node in replaced]
        raise ArgumentError(f"the function must return one Ref for each of {names}, not {found}")
    return results


def _check_call(function: Function, operands: Sequence[str]) -> None:
    try:
        inspect.signature(function).bind(*operands)
    except TypeError as error:
        raise ArgumentError(
            f"expected a function of the values {tuple(operands)}: {error}"
        ) from None


def _is_stored(draft: Draft, entry: Entry) -> bool:
    is_parameter = entry.name in draft.nodes and entry.name in draft.parameters
    return is_parameter and np.array_equal(draft.parameters[entry.name], np.asarray(entry.value))


def recompute(
    draft: Draft,
    names: Names,
    function: Function,
    operands: Sequence[str],
    *,
    is_ours: bool = False,
) -> None:
    """Make `function` of the named operands compute the named values, which keep their names.

    If a pass wrote the function, `is_ours`, the new nodes take the first name and its source line.
    """
    replaced = _distinct_nodes(draft, names)
    for old in replaced:
        if isinstance(old.operator, Leaf):
            raise GraphError(
                f"{old.name!r} is a given {old.operator.kind}; insert after it, or change its value"
            )
    count = len(draft.nodes)
    results = _splice(draft, function, operands, replaced, is_ours=is_ours)
    added, moved = _last_added(draft, len(draft.nodes) - count), dict[str, str]()
    for old, name in zip(replaced, results, strict=True):
        result = draft.nodes[moved.get(name, name)]
        if result.name in added and not isinstance(result.operator, Parameter):
            draft.put(dataclasses.replace(result, name=old.name))
            draft.redirect(result.name, old.name)
            draft.drop(result.name)
            moved[name] = old.name
        else:
            draft.put(_copy_of(result, old.name, old))
    draft.drop_unused(operand for old in replaced for operand in old.operands)


def _distinct_nodes(draft: Draft, names: Names) -> list[Node]:
    nodes = [draft.node(name) for name in listed(names)]
    if not nodes or len({node.name for node in nodes}) < len(nodes):
        raise ArgumentError(f"expected one or more different values, not {[n.name for n in nodes]}")
    return nodes


def _last_added(draft: Draft, count: int) -> set[str]:
    return set(islice(reversed(draft.nodes), count))


def _copy_of(value: Node, name: str, like: Node) -> Node:
    return Node(name, Identity(), (value.name,), value.shape, like.scope, like.source)


def replace(
    graph: Target, name: Names, function: Function, *, inputs: Names | None = None
) -> Target:
    """Compute one or several values anew, as `function` of other values. They keep their names.

    Args:
        graph: The graph or transaction.
        name: A value, or a group of values.
        function: Returns one `Ref` for each value of the group that is used outside it, in order.
            The group's other values go, and so does all that only the group needed.
        inputs: The arguments of `function`. By default they are a single value's present
            operands, or those that a group takes from outside, each once.
    """
    edit = Editing(graph)
    with edit.draft() as draft:
        group = {node.name: node for node in _distinct_nodes(draft, name)}
        operands = [k for node in group.values() for k in node.operands if k not in group]
        if inputs is not None:
            operands = [draft.node(value).name for value in listed(inputs)]
        elif len(group) > 1:
            operands = list(dict.fromkeys(operands))
        users = {value: draft.users[value].keys() for value in group}
        inner = [
            k for k in group if users[k] and users[k] <= group.keys() and not draft.is_output(k)
        ]
        recompute(draft, [value for value in group if value not in inner], function, operands)
    return edit.result()


def insert(graph: Target, after: Names, function: Function) -> Target:
    """Give the consumers and outputs of one or several values `function` of them instead.

    `function` takes the values, and returns one `Ref` for each. A consumer that the new value is
    itself computed from keeps the old one.
    """
    edit = Editing(graph)
    with edit.draft() as draft:
        nodes, count = _distinct_nodes(draft, after), len(draft.nodes)
        names = [node.name for node in nodes]
        results = _splice(draft, function, names, nodes)
        for place, result in enumerate(results):
            if result in names and result != names[place]:  # a swap must not undo itself
                results[place] = draft.fresh("identity")
                draft.put(_copy_of(draft.nodes[result], results[place], nodes[place]))
        added = _last_added(draft, len(draft.nodes) - count)
        for name, result in zip(names, results, strict=True):
            sources = draft.cone([result]) if len(names) > 1 else []
            spared = added | {node.name for node in sources}
            draft.redirect(name, result, [user for user in draft.users[name] if user not in spared])
    return edit.result()


def replace_matches(
    graph: Target,
    pattern: Callable[..., Ref],
    replacement: Callable[..., Ref],
    *,
    attributes: bool = True,
) -> Target:
    """Replace each match of `pattern` by `replacement` of the same arguments.

    Of matches that overlap, the first is replaced. `attributes` is as in `query.match`.
    """
    edit = Editing(graph)
    with edit.draft() as draft:
        replaced: set[str] = set()
        for found in match(draft.finish(), pattern, attributes=attributes):
            if replaced.isdisjoint(found.nodes):
                operands = [found.captures[name] for name in argument_names(pattern)]
                recompute(draft, found.root, replacement, operands)
                replaced.add(found.root)
    return edit.result()


def graft(
    graph: Target, other: Graph, inputs: Mapping[str, str], *, on_clash: Clash = "rename"
) -> Target:
    """Bring in all of `other`, whose outputs become further outputs.

    Args:
        graph: The graph or transaction.
        other: The graph to bring in.
        inputs: The value of `graph` that feeds each input of `other`. The rest stay inputs.
        on_clash: For a name that is taken, `"rename"` adds a number and `"error"` refuses.
    """
    edit = Editing(graph)
    with edit.draft(keeps_values=True) as draft:
        if not isinstance(inputs, Mapping):
            raise ArgumentError("inputs must be a mapping from the other graph's inputs to values")
        draft.refresh_shapes(inputs.values())
        absorb(draft, other, {k: draft.node(value).name for k, value in inputs.items()}, on_clash)
    return edit.result()
