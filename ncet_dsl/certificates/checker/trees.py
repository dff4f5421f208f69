"""Following the trees of splits of one stage, to every leaf."""

import numpy as np

from ncet_dsl.arrays import Array, BoolArray, IndexArray
from ncet_dsl.certificates.checker.claims import Goals
from ncet_dsl.certificates.checker.forms import Forms
from ncet_dsl.certificates.checker.network import Hints, Network, negated, scattered
from ncet_dsl.certificates.format import Stage
from ncet_dsl.errors import CertificateError

_BATCH = 256


def check_trees(network: Network, goals: Goals, stage: Stage) -> None:
    """Return only if each goal is closed on every path from its root.

    A node's domain is never read from the certificate. It is its parent's, cut at the parent's
    point, so the two children cover their parent whatever that point is.
    """
    _check_fit(network, goals, stage)
    closures = np.argsort(stage.closed_nodes, kind="stable")
    sorted_nodes = stage.closed_nodes[closures]
    refresh_of = np.full(len(stage.variables), -1)
    refresh_of[stage.refreshed_nodes] = np.arange(len(stage.refreshed_nodes))
    roots = np.unique(stage.roots)
    lower, upper = (np.tile(end, (len(roots), 1)) for end in (network.lower, network.upper))
    waiting = [(roots, lower, upper, roots[:, None] == stage.roots)]
    while waiting:
        batch = waiting.pop()
        if len(batch[0]) > _BATCH:
            waiting.append(tuple(part[_BATCH:] for part in batch))  # type: ignore[arg-type]
        nodes, lower, upper, is_open = (part[:_BATCH] for part in batch)

        refreshed = np.flatnonzero(refresh_of[nodes] >= 0)
        bits = np.unpackbits(stage.refresh_slopes[refresh_of[nodes[refreshed]]], axis=1)
        _refresh(network, lower, upper, refreshed, _on_variables(network, bits.astype(np.float64)))

        first, last = (np.searchsorted(sorted_nodes, nodes, side) for side in ("left", "right"))
        owners = np.repeat(np.arange(len(nodes)), last - first)
        own = closures[np.concatenate([np.arange(*ends) for ends in zip(first, last, strict=True)])]
        for chunk in network.chunks(len(own)):
            _close(network, goals, stage, own[chunk], lower[owners[chunk]], upper[owners[chunk]])
        is_open[owners, stage.closed_goals[own]] = False

        if len(left := np.flatnonzero(is_open.any(axis=1))):
            waiting.append(_children(stage, nodes[left], lower[left], upper[left], is_open[left]))


def _check_fit(network: Network, goals: Goals, stage: Stage) -> None:
    units = network.width - network.first_unit
    if (
        stage.variables.max(initial=0) >= network.width
        or max(stage.slopes.shape[1], stage.shifts.shape[1]) > units
        or stage.refresh_slopes.shape[1] > (units + 7) // 8
        or stage.weights.shape[1] != goals.members.shape[1]
    ):
        raise CertificateError("it was made for another network or claim: its sizes do not fit")


def _on_variables(network: Network, on_units: Array) -> Array:
    """Hints for the first units, with zeros for the other variables."""
    on_units = on_units[:, : network.width - network.first_unit]
    padded = np.zeros((len(on_units), network.width))
    padded[:, network.first_unit : network.first_unit + on_units.shape[1]] = on_units
    return padded


def _refresh(network: Network, lower: Array, upper: Array, at: IndexArray, slopes: Array) -> None:
    """Bound again, layer by layer, each unit that has both signs in the domains `at`."""
    for layer in network.layers if len(at) else ():
        own = layer.variables
        both = Forms.stack([layer.arguments, negated(layer.arguments)])
        members, units = np.nonzero((lower[at, own] < 0) & (upper[at, own] > 0))
        for chunk in network.chunks(len(units)):
            domains, variables = at[members[chunk]], own.start + units[chunk]
            known = lower[domains, : own.start], upper[domains, : own.start]
            hints = Hints(slopes[members[chunk], : own.start])
            top, bottom = (
                network.bound(both.take(rows), *known, hints)
                for rows in (units[chunk], units[chunk] + len(layer.arguments))
            )
            upper[domains, variables] = np.minimum(upper[domains, variables], top)
            lower[domains, variables] = np.maximum(lower[domains, variables], -bottom)


def _close(
    network: Network, goals: Goals, stage: Stage, closures: IndexArray, lower: Array, upper: Array
) -> None:
    """If a sum of rows with weights of at least zero is negative, so is one of the rows."""
    numbers, weights = stage.closed_goals[closures], stage.weights[closures]
    if not (weights >= 0).all():
        raise CertificateError("a row has a negative weight")
    used, columns = np.unique(goals.members[numbers], return_inverse=True)
    sums = goals.rows.take(used).mapped(scattered(weights, columns, len(used)))
    hints = Hints(*(_on_variables(network, own[closures]) for own in (stage.slopes, stage.shifts)))
    bounds = network.bound(sums, lower, upper, hints)
    for failed in np.flatnonzero(~(bounds < 0)):
        raise CertificateError(
            f"node {stage.closed_nodes[closures[failed]]} does not close goal {numbers[failed]}: "
            f"its multipliers give the bound {bounds[failed]:.3g}, which is not below zero"
        )


def _children(
    stage: Stage, nodes: IndexArray, lower: Array, upper: Array, is_open: BoolArray
) -> tuple[IndexArray, Array, Array, BoolArray]:
    variables, points, firsts = stage.variables[nodes], stage.points[nodes], stage.children[nodes]
    for leaf in np.flatnonzero(variables < 1):
        raise CertificateError(f"leaf {nodes[leaf]} leaves goal {is_open[leaf].argmax()} open")
    raised, lowered, cut = lower.copy(), upper.copy(), (np.arange(len(nodes)), variables)
    raised[cut], lowered[cut] = np.maximum(lower[cut], points), np.minimum(upper[cut], points)
    return (
        np.concatenate([firsts, firsts + 1]),
        np.vstack([lower, raised]),
        np.vstack([lowered, upper]),
        np.vstack([is_open, is_open]),
    )
