"""Whether a plain `problem.solve()` can be trusted with an encoding.

A solver takes a binary within 1e-6 of zero for zero, which lets a millionth of a big-M through,
however the rows are scaled. That matters where an output's extreme is tiny beside the big-Ms.
Whether the solver does so depends on its presolve, so no threshold parts the models that it solves
from those that it gets wrong. All such models get a warning. Small ones are also tried in HiGHS,
and refused if the network contradicts its answer.
"""

import warnings
from dataclasses import replace
from itertools import product

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.errors import ExactnessContractError, ToleranceWarning
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.solvers.highs import plain_optimum
from ncet_dsl.milp.cvxpy.binding import CvxpyBinding
from ncet_dsl.milp.encode.effects import largest_effect
from ncet_dsl.source import user_stack_level

_SUSPECT = 2.0**15
"""A big-M may move an output by this much, and by this many times the output's spread."""
_DWARFED = 1e-3
"""An extreme below this share of the big-Ms is at risk."""
_MOST_BINARIES, _MOST_NONZEROS, _MOST_OUTPUTS, _MOST_NODES = 100, 5_000, 4, 500
_SAMPLES, _FEWEST_SAMPLES, _SAMPLED_NONZEROS = 1024, 16, 2e7
_RELATIVE, _ABSOLUTE = 2e-4, 1e-5
_NARROW, _WIDE, _NOTICEABLE = 2e-5, 2.0**32, 1e-2


def check_plain_solve(binding: CvxpyBinding) -> None:
    """Warn if a plain solve may be wrong, and refuse the model if one is seen to be."""
    with np.errstate(all="ignore"):
        even, uneven = _sampled_outputs(binding)
        doubt = _doubt_from_big_ms(binding, even, uneven) or _doubt_from_units(binding, even)
    if doubt:
        warnings.warn(
            f"a plain problem.solve() cannot be trusted with this encoding: {doubt}. Solve the "
            "problem with nd.solve, which guards against that.",
            ToleranceWarning,
            stacklevel=user_stack_level(),
        )


def _sampled_outputs(binding: CvxpyBinding) -> tuple[Array, Array]:
    """Outputs at even points, and at points of every magnitude: a huge box has kinks near zero."""
    program, (lower, upper) = binding.encoder.program, binding.box
    values = sum(step.size for step in program.steps)
    count = np.clip(
        _SAMPLED_NONZEROS // (binding.model.rows.matrix.nnz + 100 * values),
        _FEWEST_SAMPLES,
        _SAMPLES,
    )
    random, anchor = np.random.default_rng(0), np.clip(0.0, lower, upper)
    even = random.uniform(lower, upper, (int(count), len(lower)))
    uneven = anchor + (even - anchor) * 10 ** random.uniform(-9, 0, (len(even), 1))
    first, second = (
        program.run(np.clip(p, lower, upper))[program.output]
        for p in (even[: len(even) // 8], uneven)
    )
    return first, second


def _doubt_from_big_ms(binding: CvxpyBinding, even: Array, uneven: Array) -> str:
    encoder, seen, doubt = binding.encoder, np.vstack([even, uneven]), ""
    spread, size = np.ptp(seen, axis=0), encoder.program.output_size
    least = min(spread[spread > 0].min(initial=1.0), 1.0)
    if not binding.exact or largest_effect(encoder, np.ones(size)) < _SUSPECT * least:
        return ""
    for element, sign in product(range(min(size, _MOST_OUTPUTS)), (1, -1)):
        reach = largest_effect(encoder, 1.0 * (np.arange(size) == element))
        extreme = (sign * seen[:, element]).max()
        # A final ReLU's zero is small in any units, and is no narrow feature of the box.
        is_floor = extreme == 0 == (sign * even[:, element]).max()
        is_dwarfed = reach >= _SUSPECT and abs(extreme) < _DWARFED * reach and not is_floor
        if is_dwarfed or reach >= _SUSPECT * (spread[element] or 1.0):
            _try_extreme(binding, element, sign, sign * extreme, reach)
            doubt = (
                f"its big-Ms reach {reach:.1e} in the units of output element {element}, whose "
                f"extreme is about {sign * extreme:.3g}, and a solver lets 1e-6 of a big-M through"
            )
    return doubt


def _doubt_from_units(binding: CvxpyBinding, outputs: Array) -> str:
    """The user's own rows are in these units, and a solver does not scale them."""
    spread, size = np.ptp(outputs, axis=0), np.abs(outputs).max(axis=0)
    if not np.any(spread > _NOTICEABLE * np.minimum(size, _NOTICEABLE)):
        return ""  # no choice of the input matters much
    for slot, port in binding.ports.items():
        lower, upper = binding.encoder.bounds[slot]
        if 0 < (width := (upper - lower).max()) < _NARROW:
            return f"{port.name!r} varies by {width:.1e}, and a solver meets your rows to 1e-6"
        if width > _WIDE and port.name in binding.embedding.expressions:
            return f"{port.name!r} varies by {width:.1e}, so a solver takes its costs for zero"
    return ""


def _try_extreme(binding: CvxpyBinding, element: int, sign: int, seen: float, reach: float) -> None:
    encoder, model, program = binding.encoder, binding.model, binding.encoder.program
    if (
        model.integer.sum() > _MOST_BINARIES
        or model.rows.matrix.nnz > _MOST_NONZEROS
        or reach < _SUSPECT
        # The model alone may misjudge the inputs that its constraints rule out.
        or binding.region.polytope is not None
        or binding.region.balls is not None
    ):
        return
    ports = [binding.ports[program.slots[name]] for name in program.output_names]
    outputs = [end for p in ports for end in zip(p.columns, p.scale, p.origin, strict=True)]
    column, scale, origin = outputs[element]
    if (columns := _optimum(model, column, sign * scale)) is None:
        return
    claimed = scale * columns[column] + origin
    replayed = program.run(encoder.input_at(columns)[None])[program.output][0, element]
    # A sample need not be whole, and then the model need not hold it.
    is_box = binding.region.integer is None
    best = sign * max(sign * seen, sign * replayed) if is_box else replayed
    actual = max(replayed, best, key=lambda value: abs(value - claimed))
    if abs(claimed - actual) > _RELATIVE * abs(actual) + _ABSOLUTE + 1e-13 * reach:
        raise ExactnessContractError(
            f"no solver can take this model safely: its big-Ms reach {reach:.1e} in the "
            f"outputs' units, and HiGHS puts an extreme of output element {element} at "
            f"{claimed:.6g} where the network gives {actual:.6g}. Narrow the input box."
        )


def _optimum(model: SparseModel, column: int, weight: float) -> Array | None:
    """The columns that maximise a multiple of one, if HiGHS calls them optimal."""
    objective = weight * (np.arange(model.width) == column)
    return plain_optimum(replace(model, objective=objective), _MOST_NODES)
