"""`form_relaxation`: any network as CVXPY constraints that enclose it."""

from contextlib import suppress
from functools import partial
from typing import Any

from ncet_dsl.api.milp import InputNames, embed
from ncet_dsl.errors import ExactnessContractError, InvalidBoundsError, ResourceLimitError
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.lowering import lower
from ncet_dsl.milp.cvxpy.embedding import Embedding
from ncet_dsl.milp.cvxpy.encoding import MILPEncoding
from ncet_dsl.milp.encode.formulations import Formulation
from ncet_dsl.milp.tighten.effort import Tightening
from ncet_dsl.options import Count, checked
from ncet_dsl.properties.input_sets import InputSet


@checked
def form_relaxation(
    graph: Graph,
    input_bounds: InputSet | None = None,
    *,
    segments: Count = 4,
    inputs: Any = None,
    input_constraints: Any = None,
    binary_inputs: InputNames = (),
    integer_inputs: InputNames = (),
    tightening: Tightening = "auto",
) -> MILPEncoding:
    """Enclose a network with smooth operators in a MILP. The result is not exact.

    Every input and its true output are feasible, and so are outputs nearby. An optimum over the
    encoding is therefore a bound on the network's optimum, and no point need attain it.
    Piecewise-linear operators are encoded exactly, as by `form_milp`.

    Args:
        graph: The network.
        input_bounds: The set that the inputs stay in, as for `form_milp`.
        segments: The equal segments that each curve and product is cut into. Each costs a binary,
            and the gap falls with their number. One segment needs no binary.
        inputs: Affine CVXPY expressions to feed the network, as for `form_milp`.
        input_constraints: Constraints on those expressions.
        binary_inputs: The names of inputs whose elements are 0 or 1, as for `form_milp`.
        integer_inputs: The names of inputs whose elements are whole numbers.
        tightening: How bounds are found: "ibp", "crown", "lp" or "auto".

    Returns:
        An encoding whose `exact` is false, unless the whole network is piecewise linear.
    """
    embedding = Embedding.read(graph, inputs, input_constraints)
    embedding = embedding.with_integers(binary_inputs, integer_inputs)
    enclose = partial(
        embed, embedding, input_bounds, Formulation(segments=segments), tightening=tightening
    )
    if lower(graph, every_value=True) is not lower(graph):
        # A normalisation can have an enclosure though a value inside it has none.
        with suppress(InvalidBoundsError, ExactnessContractError, ResourceLimitError):
            return enclose(every_value=True)
    return enclose()
