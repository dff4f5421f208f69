"""Tiny networks with known maxima, and ways to force one method of the search."""

import os
import time
import traceback
from concurrent.futures import Executor, Future
from functools import cache
from itertools import product

import numpy as np

import ncet_dsl as nd
from ncet_dsl.bounding.cases import Cases
from ncet_dsl.bounding.folded.folding import fold
from ncet_dsl.bounding.regions import Region
from ncet_dsl.ir.lowering import lower
from ncet_dsl.numerics.deadline import NEVER
from ncet_dsl.search import portfolio, tuning
from ncet_dsl.search.attacks.pgd import PgdAttack
from ncet_dsl.search.problem import Problem
from ncet_dsl.search.root_bounds import RootBounds
from tests.support.linear_programs import lp_maximum

STAGES = {name: name for name in ("input splitting", "relu branching", "milp")}
STAGES["presolve"] = "relu branching"
FOLDED_METHODS = tuple(STAGES)
PROGRAM_METHODS = ("inputs of the program", "units of the program")
STAGES |= dict(zip(PROGRAM_METHODS, ("input splitting", "relu branching"), strict=True))
METHODS = tuple(STAGES)


def random_layers(seed, sizes=(3, 4, 4, 2)):
    random = np.random.default_rng(seed)
    shapes = zip(sizes[1:], sizes, strict=False)
    return [(random.normal(size=shape), 0.3 * random.normal(size=shape[0])) for shape in shapes]


def network(layers, activation=nd.relu):
    builder = nd.Builder()
    value = builder.input("x", layers[0][0].shape[1:])
    for weight, bias in layers[:-1]:
        value = activation(nd.linear(value, weight, bias))
    return builder.build(y=nd.linear(value, *layers[-1]))


def highest(rows, sides):
    """The maximum over `[-1, 1]` of the least of `rows @ [x, 1]`, where `sides @ [x, 1] >= 0`."""
    table, inputs = np.vstack([rows, sides]), rows.shape[1] - 1
    matrix = np.column_stack([-table[:, :-1], np.arange(len(table)) < len(rows)])
    bounds = [(-1, 1)] * inputs + [(-np.inf, np.inf)]
    return lp_maximum([0] * inputs + [1], matrix, table[:, -1], bounds)


def linear_pieces(layers):
    """`(outputs, sides)` over `[x, 1]` for each activation pattern that occurs in `[-1, 1]`."""
    identity = np.eye(layers[0][0].shape[1] + 1)
    one = identity[-1:]
    pieces = [(identity[:-1], one)]
    for weight, bias in layers[:-1]:
        pieces = [
            (z * (signs > 0), np.vstack([sides, z * signs]))
            for value, sides in pieces
            for z in [weight @ value + bias[:, None] * one]
            for signs in np.array([*product((-1, 1), repeat=len(bias))])[:, :, None]
        ]
        pieces = [piece for piece in pieces if highest(one, piece[1]) > 0]
    weight, bias = layers[-1]
    return [(weight @ value + bias[:, None] * one, sides) for value, sides in pieces]


@cache
def known_maxima(seed):
    """For `random_layers(seed)` on `[-1, 1]`: the maxima of y0, y1, min(y0, y1) and y0 - x0."""
    pieces = linear_pieces(random_layers(seed))
    goals = (lambda y: y[:1], lambda y: y[1:], lambda y: y, lambda y: y[:1] - np.eye(4)[:1])
    return [max(highest(goal(y), sides) for y, sides in pieces) for goal in goals]


def below(graph, limit, box=(-1, 1)):
    return nd.Property(box, nd.symbols(graph)["y"][0] < limit)


def linear_problem(program, region, c):
    """Maximise `c . flat output`, with no constraints."""
    cases = Cases.of_single_rows(np.arange(1))
    return Problem(program, region, c[None], None, np.zeros(1), np.zeros(1, bool), cases)


def folded(graph, lower_ends, upper_ends):
    """The folded network of the graph's only output over a flat box."""
    program, region = lower(graph), Region(lower_ends[None], upper_ends[None])
    problem, slots = (
        linear_problem(program, region, np.ones(1)),
        RootBounds(program, region, NEVER).slots,
    )
    return fold(program, region, slots, problem.row_step, problem.cases, NEVER)


def force(monkeypatch, name):
    """Leave the named method to find both the proof and the points."""
    off = {
        "input splitting": ["INPUT_SPLITTING_SHARE"],
        "relu branching": ["UNIT_BRANCHING_SHARE"],
        "milp": ["MILP_SHARE", "FEW_INPUTS_MILP_SHARE"],
    }
    del off[STAGES[name]]
    attacks = ["PGD_SHARE", "PGD_BESIDE_SMOOTHED_SHARE", "SMOOTHED_SHARE", "SECONDS_BEFORE_WORKERS"]
    attacks += ["LOCAL_SEARCH_SHARE", "DECISION_LOCAL_SEARCH_SHARE", "SECONDS_PER_SENT_BYTE"]
    for share in sum(off.values(), attacks):
        monkeypatch.setattr(tuning, share, 0)
    monkeypatch.setattr(PgdAttack, "run", lambda *_: None)
    monkeypatch.setattr(PgdAttack, "polish", lambda *_: None)
    monkeypatch.setattr(portfolio.Portfolio, "_narrow", lambda *_: None)
    monkeypatch.setattr(portfolio, "bound_cases", lambda n, *_: (0, np.zeros((n.inputs, 0))))
    if name != "presolve":
        monkeypatch.setattr(tuning, "PRESOLVE_ROUNDS", 0)
    if name in PROGRAM_METHODS:
        monkeypatch.setattr(RootBounds, "fold", lambda *_: None)


class InlineExecutor(Executor):
    """Runs each call at once, unless `fault(call number)` gives a future to return instead."""

    def __init__(self, fault=lambda number: None):
        self.calls, self._fault = [], fault

    def submit(self, function, *arguments):
        self.calls.append(arguments)
        future = self._fault(len(self.calls))
        if future is None:
            future = Future()
            future.set_result(function(*arguments))
        return future


def failed_future():
    future = Future()
    future.set_exception(OSError("the worker is gone"))
    return future


def scaled_or_die_once(marker, item):
    """A task for `run_many`. The first process to get item 3 dies."""
    if item == 3 and not marker.exists():
        marker.touch()
        os._exit(1)
    return 10 * item


def send_half_a_result(marker, _):
    """A task for `Workers`, which stops as if it were in the middle of sending a large result."""
    scopes = (frame.f_locals for frame, _ in traceback.walk_stack(None))
    pipe = next(scope["result_queue"] for scope in scopes if "result_queue" in scope)._writer
    os.write(pipe.fileno(), (1000).to_bytes(4, "big"))
    marker.touch()
    time.sleep(60)
