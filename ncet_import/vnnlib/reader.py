"""`read_vnnlib`."""

from collections.abc import Mapping

from ncet_dsl.files import FilePath
from ncet_dsl.ir.graph import Graph
from ncet_dsl.options import checked
from ncet_dsl.properties.property import Property
from ncet_import.vnnlib.query_file import QueryFile


@checked
def read_vnnlib(path: FilePath, graph: Graph | Mapping[str, Graph]) -> Property:
    """Read a file of VNN-LIB 1 or 2, plain or gzipped, as a property of `graph`.

    The file describes the unsafe set, so the property is violated where all its assertions hold.
    Variables match the graph's inputs and outputs by position, each flattened in C order. Numbers
    are read as the nearest float64, and a query that declares `float32` is answered over the
    reals, with a warning.

    Args:
        path: The file.
        graph: The network. For a file with several, the graph of each by its declared name; those
            that are `equal-to` another may be left out. Verify the property on the first one that
            is declared. Its counterexample then has the names of the file's input variables.

    Raises:
        FormatError: The file is not valid, does not fit the network, or is past a limit: 256 MiB,
            parentheses 200 deep, 100,000 cases.
        InvalidBoundsError: An input is unbounded, or in VNN-LIB 1 its limits are crossed in every
            case.
    """
    return QueryFile(path).read({"": graph} if isinstance(graph, Graph) else graph)[1]
