"""`form_milp`: a network as exact CVXPY constraints."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Annotated, Any, Literal
from weakref import WeakValueDictionary

import numpy as np
from pydantic import Field

from ncet_dsl.bounding.float_faults.warning import warn_of_float_faults
from ncet_dsl.certificates.recorder.big_ms import certified_bounds
from ncet_dsl.errors import ArgumentError, InvalidBoundsError
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.lowering import lower
from ncet_dsl.lp.session import ProvenInfeasibleError
from ncet_dsl.milp import tuning
from ncet_dsl.milp.cvxpy.binding import CvxpyBinding
from ncet_dsl.milp.cvxpy.embedding import Embedding
from ncet_dsl.milp.cvxpy.encoding import MILPEncoding, encoding_of
from ncet_dsl.milp.cvxpy.input_sets import with_input_set
from ncet_dsl.milp.cvxpy.outer_set import OuterSet
from ncet_dsl.milp.cvxpy.plain_solve import check_plain_solve
from ncet_dsl.milp.encode.encoder import Encoder
from ncet_dsl.milp.encode.formulations import Formulation, FormulationName
from ncet_dsl.milp.encode.products import IntegerProducts
from ncet_dsl.milp.encode.safety import check_exact
from ncet_dsl.milp.encode.size import check_program_size
from ncet_dsl.milp.tighten.effort import Tightening, proven_bounds
from ncet_dsl.numerics.deadline import NEVER, Deadline
from ncet_dsl.options import checked
from ncet_dsl.primitives.program import Program
from ncet_dsl.properties.input_sets import InputSet
from ncet_dsl.search.unit_ranges import split_bounds

InputNames = str | list[str] | tuple[str, ...] | set[str]

_ENCODERS: WeakValueDictionary[Hashable, Encoder] = WeakValueDictionary()
"""The encoders of the encodings that are alive. An equal copy takes one over, and reads it only."""


@checked
def form_milp(
    graph: Graph,
    input_bounds: InputSet | None = None,
    *,
    inputs: Any = None,
    input_constraints: Any = None,
    binary_inputs: InputNames = (),
    integer_inputs: InputNames = (),
    relu_binary_mode: Literal["reduced", "full"] = "reduced",
    formulation: FormulationName = "auto",
    partitions: Annotated[int, Field(ge=2, le=4)] = 2,
    tightening: Tightening = "auto",
    certify: bool = False,
) -> MILPEncoding:
    """Encode a piecewise-linear network as CVXPY constraints, exactly.

    Args:
        graph: The network.
        input_bounds: The set that the inputs stay in: a box, a `Ball` for each input, a `Polytope`
            or a `Condition` on the inputs. A ball of norm 2 is a cone, which HiGHS does not take.
            A strict comparison counts with its boundary. An input that is in `inputs` needs no
            set if its constraints or its variables' attributes bound it.
        inputs: Affine CVXPY expressions to feed the network: one, a list in input order, or a
            mapping by name. The encoding makes variables for the inputs that have none. An
            extra leading axis makes one copy of the network for each row, and the encoding's
            values then have that axis. So may a box or a ball.
        input_constraints: Constraints on those expressions. They join `constraints`, and the linear
            ones that hold no `cp.Parameter` tighten the bounds.
        binary_inputs: The names of inputs whose elements are 0 or 1. A product is exact if one of
            its factors is affine in such inputs. An input that is fed by a boolean variable counts
            without being named.
        integer_inputs: The same, for inputs whose elements are whole numbers.
        relu_binary_mode: "reduced" gives binaries only to unstable units, "full" to every ReLU.
        formulation: "big-m"; "partition", which adds rows for groups of each unit's terms; "ideal",
            which adds the convex-hull cuts that the LP relaxation violates; or "auto". "epigraph"
            has no binaries and is not exact: it states `outputs >= network(inputs)` for a network
            that is proven convex.
        partitions: The number of groups in the partition-based form.
        tightening: How the big-Ms are found: "ibp", "crown", "lp", or "auto" to spend what usually
            pays: CROWN, LPs up to a fixed amount of work and, for few inputs, splitting the box.
        certify: Take the big-Ms from bounds that `check_certificate` can check, over one box. They
            are those of CROWN, with optimised slopes unless `tightening` is "ibp" or "crown".

    Raises:
        ExactnessContractError: An operator has no exact form, or no solver can take the model
            safely.
        InvalidBoundsError: An input is unbounded, or its bounds are wrong or leave no point.
        ResourceLimitError: The layers, written as matrices, hold over 50 million coefficients.
    """
    return embed(
        Embedding.read(graph, inputs, input_constraints).with_integers(
            binary_inputs, integer_inputs
        ),
        input_bounds,
        Formulation(formulation, partitions, every_relu_binary=relu_binary_mode == "full"),
        tightening=tightening,
        certify=certify,
    )


def embed(
    embedding: Embedding,
    input_bounds: InputSet | None,
    formulation: Formulation | None = None,
    *,
    tightening: Tightening = "auto",
    deadline: Deadline = NEVER,
    every_value: bool = False,
    certify: bool = False,
) -> MILPEncoding:
    """The encoding of each copy of a graph. It is exact unless the formulation says otherwise."""
    program = lower(embedding.graph, every_value=every_value)
    formulation = formulation or Formulation()
    must_be_exact = formulation.segments is None
    if must_be_exact and not embedding.has_integers:
        check_exact(program)
    check_program_size(program)
    embedding, box = with_input_set(embedding, input_bounds)
    regions = embedding.outer_regions(box, deadline.share(tuning.INPUT_BOX_SHARE))
    bindings: list[CvxpyBinding] = []
    certificate = None
    if certify and (len(regions) > 1 or regions[0].polytope or regions[0].balls):
        raise ArgumentError(
            "a certificate of big-Ms covers one box: no Ball, Polytope, linear constraint on the "
            "inputs or leading axis"
        )
    for copy, region in zip(embedding.copies, regions, strict=True):
        if must_be_exact:
            check_exact(program, IntegerProducts(program, region.box, region.integer).slots)
        if certify:
            optimise = tightening not in ("ibp", "crown")
            bounds, certificate = certified_bounds(embedding.graph, region.box, optimise=optimise)
            encoder = formulation.encode(program, bounds, region.integer, deadline)
        else:
            encoder = _encoder(program, region, formulation, tightening, deadline)
        exact = encoder.is_exact and formulation.name != "epigraph"
        binding = CvxpyBinding(encoder, copy, region, exact=exact)
        if all(encoder is not earlier.encoder for earlier in bindings):
            warn_of_float_faults(copy.graph, region.region, known=encoder.bounds, deadline=deadline)
            check_plain_solve(binding)
        bindings.append(binding)
    return replace(encoding_of(embedding, bindings), certificate=certificate)


def _encoder(
    program: Program,
    region: OuterSet,
    formulation: Formulation,
    tightening: Tightening,
    deadline: Deadline,
) -> Encoder:
    key = program, region.fingerprint(), formulation, tightening
    if (encoder := _ENCODERS.get(key)) is not None:
        return encoder
    try:
        bounds = proven_bounds(
            program,
            region.region,
            region.polytope,
            tightening,
            split=split_bounds,
            deadline=deadline,
        )
    except ProvenInfeasibleError:
        raise InvalidBoundsError("the bounds and input_constraints leave no input") from None
    encoder = formulation.encode(program, bounds, region.integer, deadline)
    if deadline.at == np.inf:  # bounds that were cut short would make later calls depend on this
        _ENCODERS[key] = encoder
    return encoder
