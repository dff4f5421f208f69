"""A query with its networks, and its answer. `sat` needs a replay in the networks' own runtimes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

import ncet_dsl as nd
from ncet_dsl.arrays import Array
from ncet_dsl.float32.enclosing import Arithmetic
from ncet_dsl.properties.property import ConfirmedProperty
from ncet_dsl.properties.unsafe import Inputs
from ncet_import.cli.verifying.runtimes import Runtime
from ncet_import.cli.verifying.sources import Needs, Source
from ncet_import.vnnlib.assertions import Assertions
from ncet_import.vnnlib.declarations import Network, Variable
from ncet_import.vnnlib.matching import by_owner
from ncet_import.vnnlib.query_file import QueryFile


@dataclass(frozen=True)
class Answer:
    """A verdict, and for "violated" the numbers that were replayed.

    Attributes:
        inputs: All inputs, flat.
        outputs: What the runtimes computed there, by name.
        assignments: For VNN-LIB 2, each declared variable with its flat value.
    """

    verdict: nd.Verdict
    inputs: Array | None = None
    outputs: Mapping[str, Array] | None = None
    assignments: Mapping[Variable, Array] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Problem:
    """All that is needed to decide a query, so that a worker needs no access to its files."""

    networks: tuple[Network, ...]
    sources: tuple[Source, ...]
    assertions: Assertions
    claim: nd.Property
    arithmetic: Arithmetic

    def decide(self, time_limit: float, **settings: Any) -> Answer:
        """Verify it, with further `settings` of `nd.verify`."""
        replay = _Replay(self.assertions, [source.runtime for source in self.sources])
        graph, claim = self.assertions.calls[0].graph, ConfirmedProperty(self.claim, replay)
        verdict = nd.verify(
            graph, claim, time_limit=time_limit, arithmetic=self.arithmetic, **settings
        )
        found = verdict.counterexample
        # The point that is printed is replayed here, wherever the search found it.
        if found is not None and (values := replay.unsafe_values(found)) is not None:
            return self._violated(verdict, found, values)
        if verdict.status == "holds" or not replay.obstacle:
            return Answer(verdict)
        reason = "; ".join(filter(None, [verdict.reason, replay.obstacle]))
        verdict = replace(verdict, counterexample=None, certificate=None)
        return Answer(replace(verdict, status="unknown", reason=reason))

    def _violated(self, verdict: nd.Verdict, found: Inputs, values: list[list[Array]]) -> Answer:
        calls = self.assertions.calls
        outputs: dict[str, Array] = {}
        for number, (call, arrays) in enumerate(zip(calls, values, strict=True)):
            declared = self.networks[number].computed if len(calls) > 1 else None
            names = [variable.name for variable in declared] if declared else call.values
            shapes = [call.graph.node(name).shape for name in call.values]
            outputs |= dict(zip(names, map(np.reshape, arrays, shapes), strict=True))
        assignments: dict[Variable, Array] = {}
        for network, source, call, arrays in zip(
            self.networks, self.sources, calls, values, strict=False
        ):
            fed = (found[name] for name in call.inputs)
            for position, variable in enumerate(network.inputs):
                value = source.initializers[position] if variable.is_initialized else next(fed)
                assignments[variable] = np.ravel(value).astype(np.float64)
            assignments |= dict(zip(network.computed, arrays, strict=True))
        return Answer(verdict, _flat_inputs(self.assertions, found), outputs, assignments)


class _Replay:
    """Tells whether a point is unsafe when the networks run in their own runtimes.

    Attributes:
        obstacle: Why the last point that was turned down was no counterexample.
    """

    def __init__(self, assertions: Assertions, runtimes: list[Runtime]) -> None:
        self._assertions, self._runtimes = assertions, runtimes
        self.obstacle = ""

    def __call__(self, found: Inputs) -> bool:
        return self.unsafe_values(found) is not None

    def unsafe_values(self, found: Inputs) -> list[list[Array]] | None:
        """The values of each network at the point, if they meet the assertions."""
        values = []
        for call, runtime in zip(self._assertions.calls, self._runtimes, strict=True):
            arrays = (found[name] for name in call.inputs)
            inputs = dict(zip(call.graph.input_names, arrays, strict=True))
            try:
                values.append(runtime.values(inputs, call.values))
            except Exception as error:  # the runtimes' errors share no base
                self.obstacle = f"{runtime.name} fails to replay the counterexample: {error}"
                return None
        flat = np.concatenate([array for arrays in values for array in arrays])
        if self._assertions.are_met(_flat_inputs(self._assertions, found), flat):
            return values
        runtimes = " and ".join(dict.fromkeys(runtime.name for runtime in self._runtimes))
        self.obstacle = f"a point violates the property over the reals, but not in {runtimes}"
        return None


def _flat_inputs(assertions: Assertions, found: Inputs) -> Array:
    return np.concatenate([np.ravel(found[n]) for call in assertions.calls for n in call.inputs])


def read_problem(
    query: QueryFile,
    files: Mapping[str, Path],
    load: Callable[[Path, Needs], Source],
    arithmetic: Arithmetic = "real",
) -> Problem:
    """Load the networks that the query declares from `files`, and read its assertions."""
    paths = by_owner(query.networks, files)
    sources = {name: load(path, _needs(query.networks, name)) for name, path in paths.items()}
    graphs = {name: source.runtime.graph for name, source in sources.items()}
    stored = {name: source.initializers for name, source in sources.items()}
    assertions, claim = query.read(graphs, stored, arithmetic)
    used = [sources[network.owner] for network in query.networks] or sources.values()
    return Problem(query.networks, tuple(used), assertions, claim, arithmetic)


def _needs(networks: tuple[Network, ...], owner: str) -> Needs:
    users = [network for network in networks if network.owner == owner]
    shapes = [v.shape for network in users if network.name == owner for v in network.inputs]
    hidden = dict.fromkeys(variable.value for network in users for variable in network.hidden)
    return Needs(tuple(shapes), tuple(hidden))
