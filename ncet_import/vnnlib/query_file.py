"""Reading the commands of a VNN-LIB file, in either dialect."""

import re
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain

from ncet_dsl.errors import FloatingPointWarning, FormatError, ResourceLimitError
from ncet_dsl.files import FilePath
from ncet_dsl.ir.graph import Graph
from ncet_dsl.properties.conditions import flat_sizes
from ncet_dsl.properties.property import Property
from ncet_dsl.source import user_stack_level
from ncet_import.text_files import read_text
from ncet_import.vnnlib.assertions import Assertions
from ncet_import.vnnlib.declarations import Network, major_version, networks_of
from ncet_import.vnnlib.logic import Conjuncts, Logic
from ncet_import.vnnlib.matching import (
    Call,
    by_owner,
    call_of,
    likely_initializers,
    with_initializers,
)
from ncet_import.vnnlib.runs import bounds_in
from ncet_import.vnnlib.syntax import Form, LineError, Run, commands
from ncet_import.vnnlib.terms import Terms
from ncet_import.vnnlib.unsafe_set import property_of
from ncet_import.vnnlib.variables import FlatVariables, TensorVariables, Variables

MAX_BYTES = 256 << 20

_WITHOUT_MEANING = {"set-logic", "set-info", "set-option", "check-sat", "get-model", "exit"}


class QueryFile:
    """A file whose networks have been read, so that their graphs can be loaded. Then `read` it.

    Attributes:
        networks: As declared. A VNN-LIB 1 file has none.
    """

    def __init__(self, path: FilePath) -> None:
        self._path, self._line = path, 1
        self._text = read_text(path, MAX_BYTES)
        with self._naming_the_file():
            self._commands = (
                command
                for command in commands(self._text)
                if isinstance(command, Run) or command.head not in _WITHOUT_MEANING
            )
            self.networks = self._read_networks()

    def read(
        self,
        graphs: Mapping[str, Graph],
        stored: Mapping[str, Collection[int]] | None = None,
        arithmetic: str = "real",
    ) -> tuple[Assertions, Property]:
        """The assertions about these graphs, and the property that no input meets them.

        `stored` has, for each network, the positions of the inputs that have an initializer.
        A warning names any floating-point type that is declared and is not the `arithmetic`.
        """
        graphs = by_owner(self.networks, graphs)
        with self._naming_the_file():
            self.networks = tuple(
                with_initializers(
                    n, stored[n.owner] if stored else self._stored(n, graphs[n.owner])
                )
                for n in self.networks
            )
            calls, variables = self._matched(graphs)
            terms = Terms(variables.columns, variables.width, allow_products=bool(self.networks))
            logic, asserted = Logic(terms), Conjuncts()
            for command in self._commands:
                asserted += self._conjuncts(command, variables, logic)
            variables.check_complete()
            formula = logic.formula(asserted, self._line)
            assertions = Assertions(calls, formula, tuple(terms.products), variables.is_integer)
            claim = property_of(assertions, variables, self._path)
        declared = (variable.type for network in self.networks for variable in network.variables)
        if types := sorted({name for name in declared if "float" in name.lower()} - {arithmetic}):
            how = "over the reals" if arithmetic == "real" else f"for {arithmetic}"
            hint = '. Verify with arithmetic="float32" or --arithmetic float32 to cover it'
            warnings.warn(
                f"the query declares {' and '.join(types)}, but it is answered {how}: "
                "a proof does not cover the rounding of that arithmetic"
                + hint
                * (types == ["float32"]),
                FloatingPointWarning,
                stacklevel=user_stack_level(),
            )
        return assertions, claim

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except LineError as error:
            raise FormatError(f"{self._path}:{error}") from None
        except ResourceLimitError as error:
            raise FormatError(f"{self._path}:{self._line}: {error}") from None

    def _read_networks(self) -> tuple[Network, ...]:
        version, declared = 1, list[Form]()
        for position, command in enumerate(self._commands):
            self._line = command.line
            if position == 0 and command[:1] == ["vnnlib-version"]:
                version = major_version(command)
            elif command[:1] == ["declare-network"]:
                declared.append(command)
            else:
                self._commands = (each for each in chain([command], self._commands))
                break
        if version == 2 and not declared:
            raise LineError(self._line, "expected (declare-network ...), as VNN-LIB 2 requires")
        return networks_of(declared)

    def _matched(self, graphs: Mapping[str, Graph]) -> tuple[tuple[Call, ...], Variables]:
        if not self.networks:
            (graph,) = graphs.values()
            call = Call(graph, graph.input_names, graph.output_names)
            return (call,), FlatVariables(self._text, *flat_sizes(graph))
        calls = tuple(call_of(n, graphs[n.owner], self.networks) for n in self.networks)
        return calls, TensorVariables(self.networks)

    def _stored(self, network: Network, graph: Graph) -> Collection[int]:
        marked = [position for position, v in enumerate(network.inputs) if v.is_initialized]
        if len(network.inputs) - len(marked) <= len(graph.input_names):
            return marked
        uses = re.finditer(r';.*|"[^"\n]*"|declare-\w+\s+\w+|([A-Za-z]\w*)', self._text)
        return likely_initializers(network, graph, {use[1] for use in uses})

    def _conjuncts(self, command: Form, variables: Variables, logic: Logic) -> Conjuncts:
        self._line = command.line
        if isinstance(command, Run):
            variables.declare_all(command)
            if (bounds := bounds_in(command, variables.columns)) is not None:
                return list(bounds)
            forms = (form for form in command.forms() if form.head == "assert")
            return [part for form in forms for part in self._conjuncts(form, variables, logic)]
        if command.head == "assert" and len(command) == 2:
            return logic.conjuncts(command[1], command.line)
        if not variables.declare(command):
            raise LineError(
                command.line,
                f"expected {variables.expected}, but this {command.head[:40]!r} is something "
                "else; check its parentheses",
            )
        return []
