"""Edits of a graph's inputs and outputs."""

from collections.abc import Sequence

from ncet_dsl.arrays import ArrayLike
from ncet_dsl.dsl.arguments import sizes_of
from ncet_dsl.errors import GraphError, suggestion
from ncet_dsl.graph.edit.transaction import Editing, Target
from ncet_dsl.graph.topology import listed
from ncet_dsl.ir.input_box import input_bounds
from ncet_dsl.ir.node import Node
from ncet_dsl.ir.operator import Input
from ncet_dsl.ir.validation import check_name
from ncet_dsl.source import user_line


def _check_member(name: str, names: Sequence[str], what: str) -> None:
    if check_name(name, "a value") not in names:
        raise GraphError(f"{name!r} is not among the {what} {names}.{suggestion(name, names)}")


def _check_order(order: Sequence[str], names: Sequence[str], what: str) -> None:
    if sorted(listed(order)) != sorted(names):
        raise GraphError(f"{order} does not list each of the {what} {names} once")


def add_input(graph: Target, name: str, shape: Sequence[int]) -> Target:
    """Add a last input, which nothing uses yet."""
    edit = Editing(graph)
    with edit.draft(keeps_values=True) as draft:
        draft.put(Node(draft.claim(name), Input(), (), sizes_of(shape, "shape"), "", user_line()))
        draft.inputs.append(name)
    return edit.result()


def remove_input(graph: Target, name: str) -> Target:
    """Remove an input that nothing uses."""
    edit = Editing(graph)
    with edit.draft(keeps_values=True) as draft:
        _check_member(name, draft.inputs, "inputs")
        if draft.users[name] or draft.is_output(name):
            raise GraphError(f"input {name!r} is in use; fix_input gives it a value instead")
        draft.drop(name)
    return edit.result()


def fix_input(graph: Target, name: str, value: ArrayLike) -> Target:
    """Turn an input into a constant of the same name. A scalar fills it."""
    edit = Editing(graph)
    with edit.draft(keeps_values=True) as draft:
        _check_member(name, draft.inputs, "inputs")
        node = draft.node(name)
        array = input_bounds(name, node.shape, (value, value)).lower
        if name in draft.domain and not draft.domain[name].contains(array):
            raise GraphError(f"the value of {name!r} leaves the box that the graph was pruned for")
        draft.inputs.remove(name)
        draft.domain.pop(name, None)
        draft.literal(name, array, node)
    return edit.result()


def reorder_inputs(graph: Target, order: Sequence[str]) -> Target:
    """Put the inputs in another order."""
    edit = Editing(graph)
    with edit.draft(keeps_values=True) as draft:
        _check_order(order, draft.inputs, "inputs")
        draft.inputs = listed(order)
    return edit.result()


def add_output(graph: Target, value: str, name: str | None = None) -> Target:
    """Make a value the last output, by default under its own name."""
    edit = Editing(graph)
    with edit.draft(keeps_values=True) as draft:
        node, name = draft.node(value), value if name is None else name
        if name in draft.outputs:
            raise GraphError(f"{name!r} is already an output")
        draft.outputs[name if name == node.name else draft.claim(name)] = node.name
    return edit.result()


def remove_output(graph: Target, name: str) -> Target:
    """Remove an output, and the nodes that only it needed."""
    edit = Editing(graph)
    with edit.draft(keeps_values=True) as draft:
        _check_member(name, list(draft.outputs), "outputs")
        draft.drop_unused([draft.outputs.pop(name)])
    return edit.result()


def reorder_outputs(graph: Target, order: Sequence[str]) -> Target:
    """Put the outputs in another order."""
    edit = Editing(graph)
    with edit.draft(keeps_values=True) as draft:
        _check_order(order, list(draft.outputs), "outputs")
        draft.outputs = {name: draft.outputs[name] for name in listed(order)}
    return edit.result()
