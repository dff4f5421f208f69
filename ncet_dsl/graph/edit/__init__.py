"""Edits. Each takes a `Graph` and gives a new, validated one, or joins a `Transaction`."""

from ncet_dsl.graph.edit.interface import (
    add_input,
    add_output,
    fix_input,
    remove_input,
    remove_output,
    reorder_inputs,
    reorder_outputs,
)
from ncet_dsl.graph.edit.nodes import (
    bypass,
    drop_dead,
    remove,
    rename,
    replace_constant,
    replace_uses,
    rewire,
)
from ncet_dsl.graph.edit.splicing import graft, insert, replace, replace_matches
from ncet_dsl.graph.edit.transaction import Transaction

__all__ = [
    "Transaction",
    "add_input",
    "add_output",
    "bypass",
    "drop_dead",
    "fix_input",
    "graft",
    "insert",
    "remove",
    "remove_input",
    "remove_output",
    "rename",
    "reorder_inputs",
    "reorder_outputs",
    "replace",
    "replace_constant",
    "replace_matches",
    "replace_uses",
    "rewire",
]
