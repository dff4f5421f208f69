"""The formulations that a user can choose for a model."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from ncet_dsl.arrays import BoolArray, SlotBounds
from ncet_dsl.errors import ExactnessContractError
from ncet_dsl.lp.forms import Form
from ncet_dsl.milp import tuning
from ncet_dsl.milp.encode.convexity import drop_needless_binaries
from ncet_dsl.milp.encode.cuts import add_ideal_cuts, add_partition_rows
from ncet_dsl.milp.encode.encoder import Encoder, StepRelaxer, encode, relax_to_box
from ncet_dsl.milp.encode.relaxed_steps import relax_step
from ncet_dsl.numerics.deadline import NEVER, Deadline
from ncet_dsl.primitives.program import Program

FormulationName = Literal["auto", "big-m", "partition", "ideal", "epigraph"]


@dataclass(frozen=True)
class Formulation:
    """The choices of `form_milp` and `form_relaxation` about a model's columns and rows.

    Attributes:
        segments: The pieces that enclose a step with no exact form. None refuses such a step.
    """

    name: FormulationName = "auto"
    partitions: int = 2
    every_relu_binary: bool = False
    segments: int | None = None

    def encode(
        self,
        program: Program,
        bounds: SlotBounds,
        integer_inputs: BoolArray | None = None,
        deadline: Deadline = NEVER,
    ) -> Encoder:
        """Encode every step, and add the rows of this formulation."""
        relaxer: StepRelaxer = relax_to_box
        if self.segments is not None:
            relaxer = partial(relax_step, segments=self.segments)
        encoder = encode(
            program,
            bounds,
            every_relu_binary=self.every_relu_binary and self.name != "epigraph",
            relax_step=relaxer,
            integer_inputs=integer_inputs,
        )
        if self.name == "partition":
            add_partition_rows(encoder, self.partitions)
        elif self.name == "ideal":
            outputs = encoder.output[np.arange(min(program.output_size, tuning.SEPARATED_OUTPUTS))]
            add_ideal_cuts(encoder, Form.join([outputs, outputs.times(-1.0)]), deadline)
        elif self.name == "epigraph":
            _keep_epigraph(encoder)
        return encoder


def _keep_epigraph(encoder: Encoder) -> None:
    program = encoder.program
    remaining = drop_needless_binaries(encoder, -np.ones(program.output_size))
    if remaining := sorted([*remaining, *encoder.products]):
        nodes = dict.fromkeys(f"  {program.origins[slot]}" for slot in remaining)
        raise ExactnessContractError(
            "the epigraph form needs outputs that are proven convex, but an output can fall as a "
            "convex unit rises, or rise with a concave one, in:\n" + "\n".join(nodes) + "\n"
            'Use formulation="auto", which is exact for any network.'
        )
