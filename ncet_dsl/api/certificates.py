"""Checking a certificate."""

from typing import TYPE_CHECKING, Literal

from ncet_dsl.arrays import flattened
from ncet_dsl.certificates.checker.check import check, check_value_bounds
from ncet_dsl.certificates.format import Certificate
from ncet_dsl.certificates.recorder.big_ms import big_m_values
from ncet_dsl.errors import ArgumentError
from ncet_dsl.files import FilePath
from ncet_dsl.ir.graph import Graph
from ncet_dsl.properties.property import Property, query_of

if TYPE_CHECKING:
    from ncet_dsl.milp.cvxpy.encoding import MILPEncoding


def check_certificate(
    certificate: Certificate | FilePath, graph: Graph, claim: "Property | MILPEncoding"
) -> Literal["holds", "violated"]:
    """Check a proof about a network and a claim, without any search or solver.

    Args:
        certificate: The `certificate` of a verdict or a result, or the file that it was saved to.
        graph: The network. The certificate holds none.
        claim: The property. For the bound of `maximize`, it is that the objective is at most that.
            For big-Ms it is the encoding, whose box and bounds are then checked.

    Returns:
        What the certificate proves: "holds", or "violated" if it is a counterexample.

    Raises:
        CertificateError: It cannot be read, or proves neither.
        UnsupportedOperatorError: The network has an operator that no certificate covers.
    """
    if not isinstance(graph, Graph):
        raise ArgumentError(f"graph must be a Graph, not {type(graph).__name__}")
    if not isinstance(certificate, Certificate):
        certificate = Certificate.load(certificate)
    if isinstance(claim, Property):
        return check(certificate, query_of(claim, graph))
    _check_big_ms(certificate, graph, claim)
    return "holds"


def _check_big_ms(certificate: Certificate, graph: Graph, encoding: "MILPEncoding") -> None:
    from ncet_dsl.milp.cvxpy.encoding import MILPEncoding  # only this claim needs CVXPY

    if not isinstance(encoding, MILPEncoding):
        raise ArgumentError(
            f"claim must be a Property or an encoding, not {type(encoding).__name__}"
        )
    names, values = big_m_values(graph), encoding.values
    for name in (*graph.input_names, *names):
        if name not in values or values[name].shape != graph.node(name).shape:
            raise ArgumentError(f"the encoding is not of one copy of this graph: see {name!r}")
    lower, upper = zip(*(values[name].bounds for name in graph.input_names), strict=True)
    claimed = {n: (values[n].bounds.lower.ravel(), values[n].bounds.upper.ravel()) for n in names}
    check_value_bounds(certificate, graph, (flattened(lower), flattened(upper)), claimed)
