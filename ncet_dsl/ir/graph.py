"""The immutable graph."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from ncet_dsl.arrays import Array, ArrayLike
from ncet_dsl.bounds import Bounds
from ncet_dsl.errors import GraphError, suggestion
from ncet_dsl.ir import execution
from ncet_dsl.ir.listing import listing
from ncet_dsl.ir.node import Node
from ncet_dsl.ir.parameters import ParameterStore
from ncet_dsl.ir.validation import validate
from ncet_dsl.shapes.dims import Shape

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A network: immutable, and valid by construction. Make one with a `Builder` or an importer.

    Attributes:
        nodes: Every value, in topological order.
        input_names: The inputs, in order.
        outputs: The name of each output, mapped to its node's name. Both name the same value.
        parameters: The named weights.
        source_dtype: The precision that the original model runs in.
        domain: For a graph that was pruned for a box, that box, by input name.
        called_dtype: The coarsest precision of the graphs that it was built around. Only warnings
            of overflow depend on it, and files do not keep it.
    """

    nodes: tuple[Node, ...]
    input_names: tuple[str, ...]
    outputs: Mapping[str, str]
    parameters: ParameterStore = field(default_factory=ParameterStore)
    source_dtype: str = "float64"
    domain: Mapping[str, Bounds] = field(default_factory=dict)
    called_dtype: str = "float64"
    _dependent: frozenset[str] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "nodes", tuple(self.nodes))
        object.__setattr__(self, "input_names", tuple(self.input_names))
        object.__setattr__(self, "outputs", MappingProxyType(dict(self.outputs)))
        object.__setattr__(self, "domain", MappingProxyType(dict(self.domain)))
        object.__setattr__(self, "_dependent", validate(self))

    @property
    def output_names(self) -> tuple[str, ...]:
        """The outputs, in order."""
        return tuple(self.outputs)

    @property
    def input_shapes(self) -> dict[str, Shape]:
        """The per-sample shape of each input."""
        return {name: self.node(name).shape for name in self.input_names}

    @property
    def output_shapes(self) -> dict[str, Shape]:
        """The per-sample shape of each output."""
        return {name: self.node(name).shape for name in self.outputs}

    @cached_property
    def _by_name(self) -> dict[str, Node]:
        nodes = {node.name: node for node in self.nodes}
        return nodes | {name: nodes[value] for name, value in self.outputs.items()}

    def __contains__(self, name: object) -> bool:
        return name in self._by_name

    def node(self, name: str) -> Node:
        """The node that a value's or an output's name refers to."""
        if name not in self._by_name:
            hint = suggestion(str(name), self._by_name)
            raise GraphError(f"the graph has no value named {name!r}.{hint}")
        return self._by_name[name]

    def depends_on_input(self, name: str) -> bool:
        """Whether the named value depends on an input."""
        return self.node(name).name in self._dependent

    @cached_property
    def constants(self) -> Mapping[str, Array]:
        """The values of the nodes that depend on no input, folded in float64."""
        return MappingProxyType(execution.fold_constants(self))

    def run(self, /, *inputs: ArrayLike, **named_inputs: ArrayLike) -> dict[str, Array]:
        """The outputs in float64, on one sample or on a batch along a leading axis.

        Inputs go by position, by name, or as one mapping.
        """
        bound = execution.bind_inputs(self.input_names, inputs, named_inputs)
        return execution.run(self, bound, self.output_names)

    def run_all(self, /, *inputs: ArrayLike, **named_inputs: ArrayLike) -> dict[str, Array]:
        """Like `run`, but gives every input-dependent value as well as the outputs."""
        bound = execution.bind_inputs(self.input_names, inputs, named_inputs)
        names = [node.name for node in self.nodes if node.name in self._dependent]
        return execution.run(self, bound, [*names, *self.outputs])

    def __call__(self, /, *inputs: Any, **named_inputs: Any) -> Any:
        """Apply the graph to `Ref`s. All calls in one builder share its parameters.

        Returns:
            The only output, or else a tuple of the outputs that can also be indexed by name.
        """
        from ncet_dsl.dsl.inlining import inline

        return inline(self, execution.bind_inputs(self.input_names, inputs, named_inputs))

    def to_torch(self, *, dtype: "torch.dtype | None" = None) -> "torch.nn.Module":
        """A batched, trainable module whose `state_dict` keys are the parameter names.

        It starts in evaluation mode. After `train()`, BatchNorm uses and tracks batch statistics.
        """
        from ncet_dsl.training.graph_module import to_torch

        return to_torch(self, dtype=dtype)

    def _repr_svg_(self) -> str | None:
        from ncet_dsl.export.pictures import notebook_svg

        return notebook_svg(self)

    def __str__(self) -> str:
        return listing(self)

    def __repr__(self) -> str:
        return f"<Graph {self.input_shapes} -> {self.output_shapes}, {len(self.nodes)} nodes>"

    def __reduce__(self) -> tuple[Any, ...]:
        interface = (self.input_names, dict(self.outputs))
        return Graph, (
            self.nodes,
            *interface,
            self.parameters,
            self.source_dtype,
            dict(self.domain),
            self.called_dtype,
        )
