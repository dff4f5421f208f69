"""`ncet-dsl source`."""

from argparse import Namespace

import ncet_dsl as nd
from ncet_dsl.files import atomic_writer
from ncet_import.cli.networks import read_network, refuse_overwriting
from ncet_import.cli.reports import Report


def run(options: Namespace) -> Report:
    path = options.output
    refuse_overwriting(path, options.network)
    if path is not None and path.suffix != ".py":
        raise nd.ArgumentError(f"{path} must end in .py")
    source = nd.to_source(read_network(options.network, options))
    if path is None:
        return Report(source.removesuffix("\n"), {"source": source})
    with atomic_writer(path) as file:
        file.write(source.encode())
    return Report(f"wrote {path}", {"output": str(path)})
