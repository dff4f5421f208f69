"""Edits that bring in new nodes, from a function of `Ref`s or from another graph."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ncet_dsl.dsl.builder import Builder
from ncet_dsl.dsl.emit import adopt
from ncet_dsl.dsl.literals import as_ref
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.dsl.state import Entry, pending
from ncet_dsl.errors import ArgumentError, GraphError
from ncet_dsl.graph.draft import Draft
from ncet_dsl.graph.edit.transaction import Editing, Target
from ncet_dsl.graph.merging import Clash, absorb
from ncet_dsl.graph.query.patterns import argument_names, match
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.node import Node
from ncet_dsl.ir.operator import Leaf, Parameter
from ncet_dsl.ops.rearrange import Identity


def _splice(
    draft: Draft,
    function: Callable[..., Ref],
    operands: Sequence[str],
    at: Node,
    *,
    is_ours: bool = False,
) -> str:
    """Add the nodes of `function` of the named values in the scope of `at`, and name the result."""
    draft.refresh_shapes(operands)
    state = Builder()._state
    state.scope, state.source = at.scope, at.source if is_ours else None
    refs = {}
    for name in dict.fromkeys(operands):
        value, shape = draft.value_of(name), draft.node(name).shape
        refs[name] = state.add_input(name, shape) if value is None else state.constant(value)
    _check_call(function, operands)
    result = function(*(refs[name] for name in operands))
    if isinstance(result, tuple | list | dict | None):
        raise ArgumentError(f"the function must return one Ref, not {type(result).__name__}")
    root: Entry = adopt(state, as_ref(result))._handle
    names: dict[Entry, str] = {ref._handle: name for name, ref in refs.items()}
    for entry in pending([root], names.__contains__):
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
    return names[root]


def _check_call(function: Callable[..., Ref], operands: Sequence[str]) -> None:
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
    name: str,
    function: Callable[..., Ref],
    operands: Sequence[str],
    *,
    is_ours: bool = False,
) -> None:
    """Make `function` of the named operands compute the value `name`, which keeps its name.

    If a pass wrote the function, `is_ours`, the new nodes take that name and its source line.
    """
    old = draft.node(name)
    if isinstance(old.operator, Leaf):
        raise GraphError(
            f"{name!r} is a given {old.operator.kind}; insert after it, or change its value"
        )
    count = len(draft.nodes)
    result = draft.node(_splice(draft, function, operands, old, is_ours=is_ours))
    if len(draft.nodes) > count and not isinstance(result.operator, Parameter):
        draft.drop(result.name)
        draft.put(dataclasses.replace(result, name=old.name))
    else:
        draft.put(Node(old.name, Identity(), (result.name,), result.shape, old.scope, old.source))
    draft.drop_unused(old.operands)


def replace(graph: Target, name: str, function: Callable[..., Ref]) -> Target:
    """Compute a value as `function` of its present operands. It keeps its name."""
    edit = Editing(graph)
    with edit.draft() as draft:
        recompute(draft, name, function, draft.node(name).operands)
    return edit.result()


def insert(graph: Target, after: str, function: Callable[[Ref], Ref]) -> Target:
    """Give the consumers and outputs of a value `function` of it instead."""
    edit = Editing(graph)
    with edit.draft() as draft:
        node = draft.node(after)
        users = list(draft.users[node.name])
        result = _splice(draft, function, [node.name], node)
        draft.redirect(node.name, result, users)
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
