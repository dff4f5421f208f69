"""`ncet-dsl check`."""

from argparse import Namespace
from functools import partial

import ncet_dsl as nd
from ncet_import.cli.reports import Report
from ncet_import.cli.verifying.formats import EXIT_CODES
from ncet_import.cli.verifying.problems import read_problem
from ncet_import.cli.verifying.sources import read_source
from ncet_import.vnnlib.query_file import QueryFile


def run(options: Namespace) -> Report:
    certificate, load = (
        nd.Certificate.load(options.certificate),
        partial(read_source, options=options),
    )
    problem = read_problem(QueryFile(options.property), {"": options.network}, load)
    try:
        status = nd.check_certificate(certificate, problem.assertions.calls[0].graph, problem.claim)
    except nd.CertificateError as error:
        raise nd.CertificateError(f"{options.certificate} is rejected: {error}") from None
    return Report(f"{status} (certificate accepted)", {"status": status}, EXIT_CODES[status])
