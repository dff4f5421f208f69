"""Reading the box of inputs that a command is given."""

from argparse import Namespace
from math import prod
from pathlib import Path

import numpy as np

import ncet_dsl as nd
import ncet_import as ni
from ncet_dsl.arrays import Array, ArrayLike, as_array
from ncet_dsl.ir.input_box import unflattened_box
from ncet_dsl.properties.conditions import flat_sizes
from ncet_dsl.properties.property import query_of
from ncet_import.weights.checkpoints import read_checkpoint


def read_box(graph: nd.Graph, options: Namespace) -> list[nd.Bounds] | None:
    """The bounds of each input, from a file or from `--lower` and `--upper`; None without any."""
    ends = options.lower, options.upper
    if options.box is None and ends == (None, None):
        return None
    if options.box is not None and ends != (None, None):
        raise nd.ArgumentError("give a box's file or --lower and --upper, not both")
    if options.box is not None:
        is_arrays = options.box.suffix.lower() == ".npz"
        ends = _stored(options.box) if is_arrays else _hull(options.box, graph)
    elif None in ends:
        raise nd.ArgumentError("--lower and --upper go together")
    return unflattened_box(graph, _flat(graph, ends[0], "lower"), _flat(graph, ends[1], "upper"))


def required_box(graph: nd.Graph, options: Namespace) -> list[nd.Bounds]:
    """Like `read_box`, for a command that cannot do without."""
    if (box := read_box(graph, options)) is None:
        raise nd.ArgumentError("this needs a box: a VNN-LIB or .npz file, or --lower and --upper")
    return box


def _stored(path: Path) -> tuple[ArrayLike, ArrayLike]:
    arrays = read_checkpoint(path)
    if not isinstance(arrays, dict) or not {"lower", "upper"} <= arrays.keys():
        raise nd.FormatError(f"{path}: it must hold the arrays 'lower' and 'upper'")
    return arrays["lower"], arrays["upper"]


def _hull(path: Path, graph: nd.Graph) -> tuple[Array, Array]:
    """The smallest box around all of a property's boxes."""
    query = query_of(ni.read_vnnlib(path, graph), graph)
    if not query.regions:
        raise nd.InvalidBoundsError(f"{path}: its assertions leave no input")
    lower = np.min([region.lower for region in query.regions], axis=0)
    upper = np.max([region.upper for region in query.regions], axis=0)
    box = dict(
        zip(query.graph.input_names, unflattened_box(query.graph, lower, upper), strict=True)
    )

    def flat(corner: dict[str, Array]) -> Array:
        """The query may be on a derived graph, with merged inputs or copies of the network."""
        copies = np.concatenate([np.ravel(x) for x in query.restore(corner).values()])
        return copies.reshape(-1, flat_sizes(graph)[0])

    lowest, highest = {n: b.lower for n, b in box.items()}, {n: b.upper for n, b in box.items()}
    return flat(lowest).min(axis=0), flat(highest).max(axis=0)


def _flat(graph: nd.Graph, given: ArrayLike, end: str) -> Array:
    array, size = as_array(given, f"the {end} bound"), flat_sizes(graph)[0]
    layouts = [_long_axes(shape) for shape in graph.input_shapes.values() if prod(shape) == size]
    if _long_axes(array.shape) not in ([], _long_axes((size,)), *layouts):
        raise nd.InvalidBoundsError(
            f"the {end} bound has shape {array.shape}, but the inputs {graph.input_shapes} need "
            f"one number or {size}"
        )
    return np.broadcast_to(array.ravel(), size)


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]
