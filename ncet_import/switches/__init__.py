"""Proofs that a formula with comparisons in it is continuous, and its form without them.

An importer writes comparisons, signs and `where` with the step operators, and masks as arithmetic
on those. Two kinds of formula are then recognised: any piecewise-linear function of one value, and
a choice between linear branches whose difference is a multiple of the compared difference.
"""

from collections.abc import Hashable, Mapping
from dataclasses import replace

import numpy as np

import ncet_dsl as nd
from ncet_dsl import Graph, Ref
from ncet_import.switches.one_switch import OneSwitch
from ncet_import.switches.one_variable import OneVariable
from ncet_import.switches.proof import ROUNDING, UnprovenError

JUMPS = ("compare", "sign")
"""The kinds of operator whose jumps a proof can show to cancel."""


def without_jumps(
    graph: Graph, jumping: set[str], refs: Mapping[str, Ref], rounding: float = ROUNDING
) -> tuple[Ref, set[str]] | None:
    """The graph's only output without jumps, if it provably has none.

    Args:
        graph: The graph built so far.
        jumping: The nodes that are elementwise formulas with jumps in them. The nodes that
            were built from them since, and are not in `refs`, are added.
        refs: The values that the result may be written with, by name.
        rounding: The relative error of the constants: 0.1 in Python is not 0.1 in float32.

    Returns:
        The new value, and the parameters whose values the proof rests on.
    """
    for node in graph.nodes:
        is_within = jumping.intersection(node.operands) and node.name not in refs
        if is_within or node.operator.kind in JUMPS:
            jumping.add(node.name)
    graph, refs = _without_repeats(graph, refs)
    root = graph.node(graph.output_names[0])
    for proof in (OneVariable, OneSwitch):
        attempt = proof(graph, root, {*jumping, root.name}, refs, rounding)
        try:
            with np.errstate(all="ignore"):
                result = attempt.result()
        except UnprovenError:
            continue
        full = result if result.shape == root.shape else nd.expand(result, root.shape)
        for node in reversed(graph.nodes):
            if node.name in attempt.constants:
                attempt.constants.update(node.operands)
        return full, attempt.constants & graph.parameters.keys()
    return None


def _without_repeats(graph: Graph, refs: Mapping[str, Ref]) -> tuple[Graph, dict[str, Ref]]:
    """Let every use of a value that was computed twice read its first computation."""
    first: dict[Hashable, str] = {}
    names: dict[str, str] = {}
    nodes = []
    for node in graph.nodes:
        operands = tuple(names[name] for name in node.operands)
        is_opaque = node.operator.kind in ("input", "parameter", "refused")
        key = node.name if is_opaque else (node.operator, operands)
        names[node.name] = first.setdefault(key, node.name)
        nodes.append(replace(node, operands=operands))
    aliases = {names[name]: ref for name, ref in refs.items() if name in names}
    return replace(graph, nodes=tuple(nodes)), {**aliases, **refs}
