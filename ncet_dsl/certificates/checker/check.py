"""Checking a certificate against the user's network and claim."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from fractions import Fraction
from functools import partial
from operator import mul
from typing import TYPE_CHECKING, Literal

import numpy as np

from ncet_dsl.arrays import Array, BoolArray, Interval
from ncet_dsl.certificates.checker.claims import (
    Goals,
    case_tables,
    check_covered,
    translate,
    unsafe_cases,
    unsafe_rows,
)
from ncet_dsl.certificates.checker.forms import Forms
from ncet_dsl.certificates.checker.network import Network, negated, scattered
from ncet_dsl.certificates.checker.trees import check_trees
from ncet_dsl.certificates.format import Certificate, Stage
from ncet_dsl.errors import CertificateError

if TYPE_CHECKING:
    from ncet_dsl.ir.graph import Graph
    from ncet_dsl.properties.unsafe import Query, UnsafeRegion


@contextmanager
def strict_arithmetic() -> Iterator[None]:
    """Underflow is allowed for in the bounds. Any other fault of arithmetic ends the check."""
    try:
        with np.errstate(all="raise", under="ignore"):
            yield
    except (FloatingPointError, OverflowError) as error:
        raise CertificateError(f"the numbers leave the checker's range ({error})") from None


def check(certificate: Certificate, query: "Query") -> Literal["holds", "violated"]:
    """What the certificate proves of a query. Raises `CertificateError` if it proves nothing."""
    check_covered(query)
    regions = [region for region in query.regions if region.conjunctions]
    with strict_arithmetic():
        if certificate.point is not None:
            if not any(_is_unsafe(query.graph, region, certificate.point) for region in regions):
                raise CertificateError("its point is not shown to violate the claim")
            return "violated"
        if len(certificate.proofs) != len(regions):
            raise CertificateError(
                f"it covers {len(certificate.proofs)} boxes, but the claim has {len(regions)}"
            )
        for number, (region, stages) in enumerate(zip(regions, certificate.proofs, strict=True)):
            network, cases = unsafe_cases(query.graph, region)
            _follow(network, cases, np.zeros(len(cases.members), bool), stages, f"box {number}")
    return "holds"


def check_value_bounds(
    certificate: Certificate, graph: "Graph", box: Interval, claimed: Mapping[str, Interval]
) -> None:
    """Return only if each named value stays within its flat bounds, on a box of flat inputs."""
    if len(certificate.proofs) != 1:
        raise CertificateError("it is not a proof about one box")
    with strict_arithmetic():
        network = Network(*box)
        sides = both_sides(translate(graph, network, claimed))
        limits = [*(high for _, high in claimed.values()), *(-low for low, _ in claimed.values())]
        rows = _beyond(sides, np.concatenate([np.empty(0), *limits]))
        # A bound that CROWN gives on the whole box needs no stage.
        is_closed = np.minimum(network.interval_bound(rows), network.box_bound(rows)) < 0
        goals = Goals(rows, np.arange(len(rows))[:, None])
        _follow(network, goals, is_closed, certificate.proofs[0], "the box")


def both_sides(values: Sequence[Forms]) -> Forms:
    """All the values, and then their opposites."""
    return Forms.stack([*values, *map(negated, values)])


def _beyond(values: Forms, limits: Array) -> Forms:
    """`values - limits`."""
    pairs = np.arange(2 * len(limits)).reshape(2, -1).T
    both = Forms.stack([values, Forms.constant(limits)])
    return both.mapped(scattered(np.array([1.0, -1.0]), pairs, len(both)))


def _follow(
    network: Network, cases: Goals, is_closed: BoolArray, stages: Sequence[Stage], place: str
) -> None:
    """Check the stages in order. A bound is used only after the stage that proves it."""
    sides = both_sides([layer.arguments for layer in network.layers])
    for number, stage in enumerate(stages):
        try:
            if len(stage.limits):
                _tighten(network, sides, stage)
                continue
            if stage.goals.max() >= len(is_closed):
                raise CertificateError("it has more cases than the claim")
            check_trees(network, Goals(cases.rows, cases.members[stage.goals]), stage)
            is_closed[stage.goals] = True
        except CertificateError as error:
            raise CertificateError(f"{place}, stage {number}: {error}") from None
    if not is_closed.all():
        raise CertificateError(f"{place}: nothing rules out case {is_closed.argmin()} of the claim")


def _tighten(network: Network, sides: Forms, stage: Stage) -> None:
    """Goal `2 * unit` bounds a unit's argument from above, and the next bounds its opposite."""
    units, is_lower = stage.goals // 2, stage.goals % 2 == 1
    if stage.goals.max() >= len(sides):
        raise CertificateError("it bounds a unit that the network does not have")
    rows = _beyond(sides.take(units + is_lower * (len(sides) // 2)), stage.limits)
    check_trees(network, Goals(rows, np.arange(len(rows))[:, None]), stage)
    variables = network.first_unit + units
    np.minimum.at(network.upper, variables[~is_lower], stage.limits[~is_lower])
    np.maximum.at(network.lower, variables[is_lower], -stage.limits[is_lower])


def _is_unsafe(graph: "Graph", region: "UnsafeRegion", point: Array) -> bool:
    """Whether a point lies in a region's box, and is shown to be in one of its cases."""
    if (
        point.shape != region.lower.shape
        or not ((region.lower <= point) & (point <= region.upper)).all()
    ):
        return False
    tables, network = case_tables(region), Network(point, point)
    rows = unsafe_rows(graph, network, np.vstack([table for table, _ in tables]))
    starts = np.cumsum([len(table) for table, _ in tables])
    positive = np.split(network.interval_bound(negated(rows)) < 0, starts[:-1])
    return any(
        all(map(partial(_is_met, point), table[~known], strict[~known]))
        for (table, strict), known in zip(tables, positive, strict=True)
    )


def _is_met(point: Array, row: Array, is_strict: bool) -> bool:
    """A point often lies on a face of a polytope, so a row on the inputs is decided exactly."""
    if row[len(point) : -1].any():
        return False
    value = Fraction(row[-1]) + sum(map(mul, map(Fraction, row), map(Fraction, point)))
    return bool(value > 0 if is_strict else value >= 0)
