"""`form_milp`: a network as exact CVXPY constraints."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from ncet_dsl.bounding.float_faults.warning import warn_of_float_faults
from ncet_dsl.errors import ExactnessContractError, InvalidBoundsError
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.input_box import InputBounds
from ncet_dsl.ir.lowering import lower
from ncet_dsl.lp.forms import Form
from ncet_dsl.lp.session import ProvenInfeasibleError
from ncet_dsl.milp.cvxpy.binding import CvxpyBinding
from ncet_dsl.milp.cvxpy.embedding import Embedding
from ncet_dsl.milp.cvxpy.encoding import MILPEncoding, encoding_of
from ncet_dsl.milp.cvxpy.trial import check_by_trial
from ncet_dsl.milp.encode.convexity import drop_needless_binaries
from ncet_dsl.milp.encode.cuts import add_ideal_cuts, add_partition_rows
from ncet_dsl.milp.encode.encoder import Encoder, StepRelaxer, encode, relax_to_box
from ncet_dsl.milp.encode.safety import check_exact
from ncet_dsl.milp.encode.size import check_program_size
from ncet_dsl.milp.tighten.effort import Tightening, proven_bounds
from ncet_dsl.numerics.deadline import NEVER, Deadline
from ncet_dsl.options import checked

Formulation = Literal["auto", "big-m", "partition", "ideal", "epigraph"]

_SEPARATED_OUTPUTS = 10


@checked
def form_milp(
    graph: Graph,
    input_bounds: InputBounds | None = None,
    *,
    inputs: Any = None,
    input_constraints: Any = None,
    relu_binary_mode: Literal["reduced", "full"] = "reduced",
    formulation: Formulation = "auto",
    partitions: Annotated[int, Field(ge=2, le=4)] = 2,
    tightening: Tightening = "auto",
) -> MILPEncoding:
    """Encode a piecewise-linear network as CVXPY constraints, exactly.

    Args:
        graph: The network.
        input_bounds: The box that the inputs stay in. An input that is in `inputs` needs none if
            its constraints or its variables' attributes bound it.
        inputs: Affine CVXPY expressions to feed the network: one, a list in input order, or a
            mapping by name. The encoding makes variables for the inputs that have none.
        input_constraints: Constraints on those expressions. They join `constraints`, and the linear
            ones that hold no `cp.Parameter` tighten the bounds.
        relu_binary_mode: "reduced" gives binaries only to unstable units, "full" to every ReLU.
        formulation: "big-m"; "partition", which adds rows for groups of each unit's terms; "ideal",
            which adds the convex-hull cuts that the LP relaxation violates; or "auto". "epigraph"
            has no binaries and is not exact: it states `outputs >= network(inputs)` for a network
            that is proven convex.
        partitions: The number of groups in the partition-based form.
        tightening: How the big-Ms are found: "ibp", "crown", "lp", or "auto" to spend what usually
            pays: CROWN, LPs up to a fixed amount of work and, for few inputs, splitting the box.

    Raises:
        ExactnessContractError: An operator has no exact form, or no solver can take the model
            safely.
        InvalidBoundsError: An input is unbounded, or its bounds are wrong or leave no point.
        ResourceLimitError: The layers, written as matrices, hold over 50 million coefficients.
    """
    check_exact(lower(graph))
    return embed(
        Embedding.read(graph, inputs, input_constraints),
        input_bounds,
        every_relu_binary=relu_binary_mode == "full" and formulation != "epigraph",
        formulation=formulation,
        partitions=partitions,
        tightening=tightening,
    )


def embed(
    embedding: Embedding,
    input_bounds: InputBounds | None,
    *,
    every_relu_binary: bool = False,
    formulation: Formulation = "auto",
    partitions: int = 2,
    tightening: Tightening = "auto",
    relax_step: StepRelaxer = relax_to_box,
    deadline: Deadline = NEVER,
) -> MILPEncoding:
    """The encoding of any graph. A step with no exact form goes to `relax_step`."""
    program = lower(embedding.graph)
    check_program_size(program)
    region = embedding.outer_region(input_bounds, deadline.share(0.25))
    try:
        bounds = proven_bounds(program, region.box, region.polytope, tightening, deadline=deadline)
    except ProvenInfeasibleError:
        raise InvalidBoundsError("the bounds and input_constraints leave no input") from None
    warn_of_float_faults(embedding.graph, region.box, known=bounds, deadline=deadline)
    encoder = encode(program, bounds, every_relu_binary=every_relu_binary, relax_step=relax_step)
    if formulation == "partition":
        add_partition_rows(encoder, partitions)
    elif formulation == "ideal":
        outputs = encoder.output[np.arange(min(program.output_size, _SEPARATED_OUTPUTS))]
        add_ideal_cuts(encoder, Form.join([outputs, outputs.times(-1.0)]))
    elif formulation == "epigraph":
        _keep_epigraph(encoder)
    exact = formulation != "epigraph" and not program.inexact_slots
    binding = CvxpyBinding(encoder, embedding, region, exact=exact)
    check_by_trial(binding)
    return encoding_of(binding)


def _keep_epigraph(encoder: Encoder) -> None:
    program = encoder.program
    if remaining := drop_needless_binaries(encoder, -np.ones(program.output_size)):
        nodes = dict.fromkeys(f"  {program.origins[slot]}" for slot in remaining)
        raise ExactnessContractError(
            "the epigraph form needs outputs that are proven convex, but an output can fall as a "
            "convex unit rises, or rise with a concave one, in:\n" + "\n".join(nodes) + "\n"
            'Use formulation="auto", which is exact for any network.'
        )
