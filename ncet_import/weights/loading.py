"""Matching a checkpoint's names and shapes to a graph's parameters."""

import os
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ncet_dsl.arrays import as_array, is_sparse, is_torch
from ncet_dsl.errors import ArgumentError, WeightsError, suggestion
from ncet_dsl.ir.graph import Graph
from ncet_dsl.options import checked
from ncet_dsl.shapes.rules import MAX_RANK
from ncet_import.weights.checkpoints import read_checkpoint

Rename: TypeAlias = Mapping[str, str] | Callable[[str], str | None]

_NESTS = ("state_dict", "model_state_dict", "model", "model_state", "net", "module")
_WRAPPERS = ("module", "_orig_mod")
_SUGGESTED = 200
"""Finding the nearest name takes quadratic time, so only the first problems get one."""


@checked
def load_weights(
    graph: Graph, source: Any, *, rename: Rename | None = None, strict: bool = True
) -> Graph:
    """A new graph with the weights of `source`, whose names and shapes are checked.

    Args:
        graph: The graph, which stays as it is.
        source: A `state_dict`, a module, or the path of a `.pt`, `.safetensors` or `.npz` file.
            The weights may be nested under `state_dict` or `model`. The prefixes `module.` and
            `_orig_mod.` and the entries `num_batches_tracked` are ignored, and so is a second name
            of a tensor that is loaded, as tied weights have.
        rename: Maps names in `source`, or their dotted prefixes, to the graph's. Or it is a
            function from each name, without those prefixes, to the graph's or to None to skip it.
        strict: False keeps the parameters that `source` lacks, and ignores its other entries.

    Raises:
        WeightsError: It lists every missing, unexpected and misshapen name.
    """
    if graph.domain:
        raise WeightsError("this graph was pruned for its present weights; load into the original")
    given = _matched(_entries(source, graph), graph, {} if rename is None else rename)
    store = graph.parameters
    missing = [name for name in store if name not in given and not _is_counter(name)]
    loaded = {name: value for name, value in given.items() if name in store}
    tensors = set(map(_identity, loaded.values()))
    unexpected = [
        name
        for name, value in given.items()
        if name not in store and not _is_counter(name) and _identity(value) not in tensors
    ]
    problems = [found for name in loaded if (found := _problem(name, loaded[name], graph))]
    if strict or not loaded:
        problems += _listed("missing", missing, unexpected)
        problems += _listed("unexpected", unexpected, missing or list(store))
    if problems:
        raise WeightsError("the weights do not fit the graph:\n  " + "\n  ".join(problems))
    return replace(graph, parameters=store.with_values({**store, **loaded}))


def _is_counter(name: str) -> bool:
    return name.rpartition(".")[2] == "num_batches_tracked"


def _identity(value: Any) -> Hashable:
    """What tied weights have in common. A `state_dict` holds a new view of one for each name."""
    if is_torch(value) and not is_sparse(value) and not value.is_nested and value.data_ptr():
        return value.data_ptr(), value.dtype, value.shape, value.stride()
    return object()


def _listed(problem: str, names: list[str], others: list[str]) -> list[str]:
    return [
        f"{problem}: {name!r}.{suggestion(name, others) if count < _SUGGESTED else ''}"
        for count, name in enumerate(names)
    ]


def _entries(source: Any, graph: Graph) -> dict[str, Any]:
    if isinstance(source, str | os.PathLike):
        source = read_checkpoint(Path(source))
    for _ in _NESTS:  # a bounded descent, as a pickled dictionary may contain itself
        if callable(getattr(source, "state_dict", None)):
            source = source.state_dict()
        if not isinstance(source, Mapping):
            raise ArgumentError(
                f"expected a state_dict, a module or a checkpoint, not {type(source).__name__}"
            )
        nests = [source[key] for key in _NESTS if key in source and key not in graph.parameters]
        nests = [nest for nest in nests if isinstance(nest, Mapping) or hasattr(nest, "state_dict")]
        if not nests:
            break
        source = nests[0]
    return {str(name): value for name, value in source.items()}


def _matched(entries: dict[str, Any], graph: Graph, rename: Rename) -> dict[str, Any]:
    """The entries under the graph's names."""
    by_bare_name = {_bare(name): name for name in graph.parameters}
    sources: dict[str, str] = {}
    for key in entries:
        if isinstance(rename, Mapping):
            name = _renamed(key, rename) or _renamed(_bare(key), rename) or key
        elif (chosen := rename(_bare(key))) is None:
            continue
        elif isinstance(chosen, str):
            name = chosen
        else:
            raise ArgumentError(f"rename must give a string or None, but {key!r} gave {chosen!r}")
        if name not in graph.parameters:
            name = by_bare_name.get(_bare(name), _bare(name))
        if sources.setdefault(name, key) != key:
            raise WeightsError(f"both {sources[name]!r} and {key!r} would be loaded as {name!r}")
    return {name: entries[key] for name, key in sources.items()}


def _bare(name: str) -> str:
    *path, leaf = name.split(".")
    return ".".join([*(part for part in path if part not in _WRAPPERS), leaf])


def _renamed(name: str, rename: Mapping[str, str]) -> str | None:
    for old in sorted(rename, key=len, reverse=True):
        prefix = old.rstrip(".")
        if name == old or name.startswith(f"{prefix}.") or not old:
            rest = name.removeprefix(prefix).lstrip(".")
            return ".".join(filter(None, [rename[old].rstrip("."), rest]))
    return None


def _claimed_shape(value: Any) -> tuple[int, ...]:
    """Found without a copy: zero strides, or lists that repeat one another, may claim any size."""
    sizes: list[int] = []
    while isinstance(value, list | tuple) and value and len(sizes) <= MAX_RANK:
        sizes.append(len(value))
        value = value[0]
    if len(sizes) > MAX_RANK:
        return tuple(sizes)
    return (*sizes, *(value if is_torch(value) else as_array(value, "it")).shape)


def _problem(name: str, value: Any, graph: Graph) -> str | None:
    present = graph.parameters[name]
    try:
        shape = _claimed_shape(value)
        if shape != present.shape:
            hint = " Its transpose would fit." if shape[::-1] == present.shape else ""
            return f"misshapen: {name!r} is {shape}, but the graph has {present.shape}.{hint}"
        array = as_array(value, "it")
    except (TypeError, RuntimeError) as error:
        return f"unreadable: {name!r}: {error}"
    if not np.isfinite(array).all():
        return f"not finite: {name!r} holds NaN or infinity."
    if name in graph.parameters.fixed and not np.array_equal(array, present):
        return (
            f"fixed: {name!r} is baked into the graph and cannot change. Import the model again, "
            "or build it with that value."
        )
    return None
