"""The graph under construction, with what was refused or frozen on the way."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import ncet_dsl as nd
from ncet_dsl import Builder, Graph, Ref
from ncet_dsl.arrays import Array
from ncet_dsl.dsl.functions.layout import reshaped
from ncet_dsl.errors import NCETError, UnsupportedOperatorError
from ncet_dsl.ir.parameters import ParameterStore
from ncet_import.domains import unguarded_test
from ncet_import.pytorch.conversion.call import Call, tensors_in
from ncet_import.pytorch.model.wrapper import PRECISIONS
from ncet_import.pytorch.refusals import reasons
from ncet_import.pytorch.refusals.locations import Location, Locator
from ncet_import.pytorch.refusals.report import Placeholder, Refusal, RefusalLog
from ncet_import.pytorch.shadow.blocks import PlacedBlock, values_of
from ncet_import.pytorch.shadow.layout import BatchLayout
from ncet_import.pytorch.shadow.memory import ShadowMemory
from ncet_import.switches import without_jumps
from ncet_import.switches.proof import ROUNDING

_COMPARISONS = frozenset({"gt", "lt", "ge", "le", "eq", "ne", "sign", "sgn"})


class Recording:
    """Collects the results of converters. With `keep_values`, also what torch computed for them."""

    def __init__(
        self, module: nn.Module, batch: int, dtype: torch.dtype, *, keep_values: bool = False
    ) -> None:
        self.dtype = dtype
        self.builder = Builder()
        self.memory = ShadowMemory(self.builder, batch)
        self.locator = Locator(module)
        self.location, self._operation = self.locator.current(), ""
        self.values: dict[str, Array] | None = {} if keep_values else None
        self.dtypes: set[torch.dtype] = {dtype}
        """The precisions that input-dependent values were computed in."""
        self.refusals = RefusalLog()
        self.is_busy = False
        """Whether an operation is being handled, so that torch calls are ours."""
        self.is_paused = False
        """Whether torch calls only run, and are not recorded."""
        self._inputs: list[Ref] = []
        self._fixed: set[str] = set()
        self._unreadable: list[Ref] = []
        self._tested: list[tuple[Ref, str, Location]] = []
        self._jumping: set[str] = set()
        self._refs: dict[str, Ref] = {}

    def add_input(self, name: str, tensor: Tensor) -> None:
        self._inputs.append(self.builder.input(name, tuple(tensor.shape[1:])))
        layout = BatchLayout(self.memory.batch, 0)
        self.memory.write(tensor, PlacedBlock(self.memory.allocate(self._inputs[-1]), layout))

    def add_parameter(self, name: str, tensor: Tensor) -> None:
        if not tensor.numel() or tensor.is_complex() or tensor.is_quantized:
            return
        value = values_of(tensor)
        if not np.isfinite(value).all():
            self.memory.not_finite.append(name)
            return  # a mask of infinities is plain numbers, and any other use is refused
        ref = self.builder.param(name, value.shape, value, trainable=tensor.requires_grad)
        if not tensor.is_floating_point() or tensor.layout != torch.strided:
            if not name.endswith("num_batches_tracked"):
                self._fixed.add(name)
        else:  # of tied names the last one counts, as it does in load_state_dict
            block = self.memory.allocate(ref, frozenset([name]))
            self.memory.write(tensor, PlacedBlock(block, BatchLayout(self.memory.batch)))

    @contextmanager
    def operation(self, name: str, *, paused: bool = False) -> Iterator[None]:
        """Credit the nodes and refusals of the block to the outermost running operation."""
        before = self.is_busy, self.is_paused
        self.is_busy, self.is_paused = True, paused
        try:
            if before[0]:
                yield
            else:
                self.location, self._operation = self.locator.current(), name
                with self.builder.at(self.location.source, scope=self.location.path):
                    yield
        finally:
            self.is_busy, self.is_paused = before

    def depends_on_input(self, *values: Any) -> bool:
        """Whether any tensor among the values does."""
        with self.operation("", paused=True):
            return any(map(self.memory.depends_on_input, tensors_in(values)))

    def _refusal(self, error: NCETError) -> Refusal:
        return Refusal(self._operation, self.location, error)

    def _parameters(self, tensors: Iterable[Tensor]) -> frozenset[str]:
        blocks = [block for tensor in tensors for block in self.memory.blocks(tensor)]
        return frozenset().union(*(block.parameters for block in blocks))

    def freeze(self, tensors: Iterable[Tensor]) -> None:
        """Note that the graph holds these constants as numbers, with no link to the parameters."""
        self._fixed |= self._parameters(tensors)

    def forbid(self, error: NCETError) -> None:
        """Refuse the model, whether or not an output needs the running operation."""
        self.refusals.of_model.append(self._refusal(error))

    def assume_real(self, tensor: Tensor) -> None:
        """Note that a test for NaN or infinity was taken as passed."""
        values = [block.value for block in self.memory.blocks(tensor) if not block.is_constant]
        self._tested += [(x, self._operation, self.location) for x in values if isinstance(x, Ref)]

    def refuse_output(self, error: NCETError, tensor: Tensor) -> None:
        """Refuse an output. Refusals before it may be the cause, and then speak for themselves."""
        causes = [block.value for block in self.memory.blocks(tensor) if not block.is_constant]
        self._unreadable += [cause for cause in causes if isinstance(cause, Ref)]
        self.refusals.of_outputs.append(self._refusal(error))

    def rounding_loss(self, dtype: torch.dtype) -> NCETError | None:
        """Why a computed value may not have this dtype, if it may not."""
        if dtype.is_complex:
            return reasons.missing("complex numbers")
        if dtype in (torch.float64, torch.float32, self.dtype, torch.bool):
            return None
        if dtype.is_floating_point:
            return reasons.rounding(str(dtype))
        return None if dtype in (torch.int64, torch.int32) else reasons.wrapping(str(dtype))

    def refuse(
        self,
        error: NCETError,
        operands: Sequence[Tensor],
        results: Sequence[Tensor],
        *,
        always: bool = False,
    ) -> None:
        """Put placeholders for results that could not be converted. Constant ones are folded."""
        blocks = [block for tensor in operands for block in self.memory.blocks(tensor)]
        causes = [block.value for block in blocks if not block.is_constant]
        if not causes and not always:
            self.freeze(operands)
            for tensor in filter(self.memory.tracks, results):
                self.memory.write(tensor, self.memory.literal_codes(values_of(tensor)))
            return
        for tensor in results:
            if tensor.layout != torch.strided:  # nothing can follow its elements
                self.forbid(error)
            elif tensor.numel():
                layout = self._likely_layout(tensor)
                sizes = layout.sample_shape(tuple(tensor.shape))
                ref = nd.apply(Placeholder(sizes), *(causes or self._inputs))
                self.refusals.of_nodes[ref.name] = self._refusal(error)
                self.memory.write(tensor, PlacedBlock(self.memory.allocate(ref), layout))

    def _likely_layout(self, tensor: Tensor) -> BatchLayout:
        batch = self.memory.batch
        return BatchLayout(batch, tensor.shape.index(batch) if batch in tensor.shape else None)

    def record(
        self, call: Call, values: Any, operands: Sequence[Tensor], results: Sequence[Tensor]
    ) -> list[PlacedBlock | None]:
        """Note that each of `results` is the converter's value at the same position."""
        listed = list(values) if isinstance(values, tuple | list) else [values]
        listed += [UnsupportedOperatorError("only its first result is.")] * len(results)
        placements = []
        for tensor, value in zip(results, listed, strict=False):
            placed = self._placed(call, value, operands, tensor)
            if isinstance(placed, NCETError):
                self.refuse(placed, operands, [tensor])
            else:
                self.memory.write(tensor, placed)
            placements.append(placed if isinstance(placed, PlacedBlock) else None)
        return placements

    def _placed(
        self, call: Call, value: Any, operands: Sequence[Tensor], tensor: Tensor
    ) -> PlacedBlock | NCETError:
        if isinstance(value, NCETError):
            return value
        if loss := self.rounding_loss(tensor.dtype):
            return loss
        if tensor.dtype == torch.bool and call.name in ("sum", "cumsum"):
            return reasons.missing(f"{call.name} with dtype=torch.bool")
        ref, shape = self.builder.const(value), call.layout.sample_shape(tuple(tensor.shape))
        if prod(ref.shape) != prod(shape):
            return UnsupportedOperatorError(f"its converter gave shape {ref.shape}, not {shape}.")
        if ref.is_constant:
            if not tensor.is_floating_point() or not tensor.isfinite().all():
                return UnsupportedOperatorError("its converter gave a constant that is not real.")
            if call.jumps and not np.allclose(
                nd.get_const(ref).ravel(),
                call.layout.samples(values_of(tensor))[0].ravel(),
                1e-5,
                0,
            ):
                return UnsupportedOperatorError("in float64 a constant falls on another step.")
            return PlacedBlock(self.memory.allocate(ref, self._parameters(operands)), call.layout)
        if call.is_elementwise:
            ref = self._continuous(call, ref)
        ref = reshaped(ref, shape)
        self.dtypes.add(tensor.dtype)
        if self.values is not None and not ref.is_constant:
            self.values.setdefault(ref.name, call.layout.samples(values_of(tensor)).copy())
        block = self.memory.allocate(ref)
        if call.name in ("tanh", "sigmoid", "relu"):  # their derivatives are given only the result
            self.memory.arguments[block] = call.name, call.operands[0]
        return PlacedBlock(block, call.layout)

    def _continuous(self, call: Call, ref: Ref) -> Ref:
        """`ref` without the jumps in its formula, if they provably cancel."""
        operands = {x.name: x for x in call.operands if not x.is_constant}
        self._refs |= operands
        if call.name not in _COMPARISONS and not self._jumping & operands.keys():
            return ref
        graph = self.builder.build({ref.name: ref})
        rounding = ROUNDING if self.dtype == torch.float64 else 2.0**-24
        if (found := without_jumps(graph, self._jumping, self._refs, rounding)) is None:
            return ref
        result, parameters = found
        self._fixed |= parameters
        return result

    def graph(self, outputs: Mapping[str, Ref]) -> Graph:
        """The finished graph. Raises the error that lists the refusals, if there are any."""
        roots = [*self._inputs, *outputs.values(), *self._unreadable]
        nodes = self.builder.build({ref.name: ref for ref in roots}).nodes
        kept = {node.name for node in nodes}
        for ref, operation, location in self._tested:
            if error := unguarded_test(self.builder, ref, kept):
                self.refusals.of_model.append(Refusal(operation, location, error))
        self.refusals.raise_for(nodes)
        graph = self.builder.build(outputs)
        store = ParameterStore(graph.parameters, graph.parameters.buffers, self._fixed)
        coarsest = [dtype for dtype in PRECISIONS if dtype in self.dtypes][-1]
        return replace(graph, parameters=store, source_dtype=str(coarsest).removeprefix("torch."))
