"""Checking a certificate."""

from typing import Literal

from ncet_dsl.certificates.checker.check import check
from ncet_dsl.certificates.format import Certificate
from ncet_dsl.files import FilePath
from ncet_dsl.ir.graph import Graph
from ncet_dsl.options import checked
from ncet_dsl.properties.property import Property, query_of


@checked
def check_certificate(
    certificate: Certificate | FilePath, graph: Graph, claim: Property
) -> Literal["holds", "violated"]:
    """Check a proof about a network and a claim, without any search or solver.

    Args:
        certificate: The `certificate` of a verdict or a result, or the file that it was saved to.
        graph: The network. The certificate holds none.
        claim: The property. For the bound of `maximize`, it is that the objective is at most that.

    Returns:
        What the certificate proves: "holds", or "violated" if it is a counterexample.

    Raises:
        CertificateError: It cannot be read, or proves neither.
        UnsupportedOperatorError: The network has an operator that no certificate covers.
    """
    if not isinstance(certificate, Certificate):
        certificate = Certificate.load(certificate)
    return check(certificate, query_of(claim, graph))
