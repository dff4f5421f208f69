"""Edits of single nodes and edges."""

from dataclasses import replace
from numbers import Integral

from ncet_dsl.arrays import ArrayLike, as_array
from ncet_dsl.errors import GraphError, ShapeError
from ncet_dsl.graph.draft import Draft
from ncet_dsl.graph.edit.transaction import Editing, Target
from ncet_dsl.graph.topology import Names, listed
from ncet_dsl.ir.parameters import stored_weight


def replace_uses(graph: Target, old: str, new: str) -> Target:
    """Make the consumers and outputs of `old` take `new`, except those that `new` comes from."""
    edit = Editing(graph)
    with edit.draft() as draft:
        old, new = draft.node(old).name, draft.node(new).name
        spared = {node.name for node in draft.cone([new])}
        draft.redirect(old, new, [user for user in draft.users[old] if user not in spared])
    return edit.result()


def rewire(graph: Target, name: str, position: int, operand: str) -> Target:
    """Make `operand` the argument at `position` of a node."""
    edit = Editing(graph)
    with edit.draft() as draft:
        node = draft.node(name)
        operands = list(node.operands)
        old, new = draft.node(operands[_position(draft, name, position)]), draft.node(operand)
        operands[position] = new.name
        draft.put(replace(node, operands=tuple(operands)))
        draft.shapes_are_stale |= old.shape != new.shape
    return edit.result()


def _position(draft: Draft, name: str, position: int) -> int:
    count = len(draft.node(name).operands)
    if not isinstance(position, Integral) or not -count <= position < count:
        raise GraphError(f"{name!r} has {count} operands, so none at position {position!r}")
    return position


def remove(graph: Target, names: Names) -> Target:
    """Delete a node, or a whole sub-DAG, that the rest of the graph does not need."""
    edit = Editing(graph)
    with edit.draft(keeps_values=True) as draft:
        doomed = dict.fromkeys(draft.node(name).name for name in listed(names))
        for name in doomed:
            needs = [user for user in draft.users[name] if user not in doomed]
            needs += [output for output, value in draft.outputs.items() if value == name]
            if needs:
                raise GraphError(f"{name!r} is still needed by {needs}; bypass or replace it")
        for name in doomed:
            draft.drop(name)
    return edit.result()


def bypass(graph: Target, name: str, *, operand: int = 0) -> Target:
    """Delete a node, and give its consumers and outputs its operand at that position instead."""
    edit = Editing(graph)
    with edit.draft() as draft:
        node = draft.node(name)
        draft.dissolve(node.name, node.operands[_position(draft, name, operand)])
    return edit.result()


def rename(graph: Target, old: str, new: str) -> Target:
    """Give a node, an input, a parameter or an output another name."""
    edit = Editing(graph)
    with edit.draft(keeps_values=True) as draft:
        draft.node(old)
        if new != old:
            draft.rename(old, new)
    return edit.result()


def replace_constant(graph: Target, name: str, value: ArrayLike) -> Target:
    """Give a parameter, a literal or a value computed from them a new value of the same shape."""
    edit = Editing(graph)
    with edit.draft() as draft:
        draft.refresh_shapes([name])
        node, array = draft.node(name), as_array(value, f"the value of {name!r}")
        if draft.value_of(node.name) is None:
            raise GraphError(f"{name!r} depends on an input, so it is not a constant")
        if array.shape != node.shape:
            raise ShapeError(f"{name!r} has shape {node.shape}, not {array.shape}")
        if node.name in draft.fixed:
            raise GraphError(f"{name!r} is baked into other values, so it cannot change")
        if node.name in draft.parameters:
            draft.parameters[node.name] = stored_weight(name, array)
            draft.put(node)
        else:
            draft.literal(node.name, array, node)
            draft.drop_unused(node.operands)
    return edit.result()


def drop_dead(graph: Target) -> Target:
    """Drop the nodes and parameters that no output needs. Inputs stay."""
    edit = Editing(graph)
    with edit.draft(keeps_values=True) as draft:
        draft.drop_unused(draft.nodes)
        draft.parameters = {k: value for k, value in draft.parameters.items() if k in draft.nodes}
    return edit.result()
