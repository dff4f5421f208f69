"""A trial of small models whose big-Ms dwarf their outputs' units.

A solver takes a binary within 1e-6 of zero for zero, which lets a millionth of a big-M through,
however the rows are scaled. Whether it does so depends on its presolve, so no threshold parts the
models that it solves from those that it gets wrong. Its answers for the extremes of the first
outputs are therefore checked against the network. Passing proves nothing about other objectives.
"""

from dataclasses import replace
from itertools import product

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.errors import ExactnessContractError
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.solvers.highs import plain_optimum
from ncet_dsl.milp.cvxpy.binding import CvxpyBinding
from ncet_dsl.milp.encode.effects import largest_effect

_SUSPECT = 2.0**15
"""A big-M that moves an output by more than this makes a model stand trial."""
_MOST_BINARIES, _MOST_NONZEROS, _MOST_OUTPUTS, _MOST_NODES = 100, 5_000, 4, 500
_FEW_BINARIES, _DWARFED = 24, 1e-3
"""With more binaries, only an extreme that seems this small beside the big-Ms is worth the time."""
_SAMPLES = 1024
_RELATIVE, _ABSOLUTE = 2e-4, 1e-5


def check_by_trial(binding: CvxpyBinding) -> None:
    """Refuse a suspect model if the network contradicts what HiGHS finds in it."""
    encoder, model, program = binding.encoder, binding.model, binding.encoder.program
    if model.integer.sum() > _MOST_BINARIES or model.rows.matrix.nnz > _MOST_NONZEROS:
        return
    reach = largest_effect(encoder, np.ones(program.output_size))
    if not binding.exact or reach < _SUSPECT:
        return
    known = _sampled_outputs(binding)
    ports = [binding.ports[program.slots[name]] for name in program.output_names]
    outputs = [end for p in ports for end in zip(p.columns, p.scale, p.origin, strict=True)]
    for (k, (column, scale, origin)), sign in product(enumerate(outputs[:_MOST_OUTPUTS]), (1, -1)):
        is_dwarfed = abs((sign * known[:, k]).max(initial=-np.inf)) < _DWARFED * reach
        if model.integer.sum() > _FEW_BINARIES and not is_dwarfed:
            continue
        if (columns := _optimum(model, column, sign * scale)) is None:
            continue
        claimed = scale * columns[column] + origin
        replayed = program.run(encoder.input_at(columns)[None])[program.output][0, k]
        best = sign * (sign * known[:, k]).max(initial=sign * replayed)
        actual = max(replayed, best, key=lambda value: abs(value - claimed))
        if abs(claimed - actual) > _RELATIVE * abs(actual) + _ABSOLUTE + 1e-13 * reach:
            raise ExactnessContractError(
                f"no solver can take this model safely: its big-Ms reach {reach:.1e} in the "
                f"outputs' units, and HiGHS puts an extreme of output element {k} at {claimed:.6g} "
                f"where the network gives {actual:.6g}. Narrow the input box."
            )


def _sampled_outputs(binding: CvxpyBinding) -> Array:
    """Outputs at points of every magnitude, since a huge box has its kinks near zero."""
    program, (lower, upper) = binding.encoder.program, binding.box
    if binding.region.polytope is not None or binding.region.integer is not None:
        return np.empty((0, program.output_size))
    random, anchor = np.random.default_rng(0), np.clip(0.0, lower, upper)
    steps = random.uniform(lower, upper, (_SAMPLES, len(lower))) - anchor
    points = anchor + steps * 10 ** random.uniform(-9, 0, (_SAMPLES, 1))
    return program.run(np.clip(points, lower, upper))[program.output]


def _optimum(model: SparseModel, column: int, weight: float) -> Array | None:
    """The columns that maximise a multiple of one, if HiGHS calls them optimal."""
    objective = weight * (np.arange(model.width) == column)
    return plain_optimum(replace(model, objective=objective), _MOST_NODES)
