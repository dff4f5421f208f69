"""What each primitive declares: exactness, stability and where to branch."""

from typing import get_args

import numpy as np
import pytest

from ncet_dsl.primitives import smooth_curves, staircases
from ncet_dsl.primitives.piecewise import RELU, PiecewiseCurve
from ncet_dsl.primitives.steps import (
    Bilinear,
    Max,
    Piecewise,
    Primitive,
    Rowwise,
    Smooth,
    Staircase,
)

BENT = PiecewiseCurve.through([-1, 0, 0, 1, 2], [0, 1, 1, 2, 0], 0, 0)  # straight through 0
STEPS = [
    Piecewise((0,), 4, RELU),
    Piecewise((0,), 4, BENT),
    Max((0,), np.array([[0, 1, 1], [1, 2, 3]])),
    Staircase((0,), 4, staircases.Round()),
    Smooth((0,), 4, smooth_curves.Exp()),
    Bilinear((0, 1), 1, 2, 2, 2),
    Rowwise((0,), 4, 2, "log_softmax"),
]


@pytest.mark.parametrize("primitive", get_args(Primitive))
def test_each_primitive_says_itself_whether_it_has_an_exact_milp(primitive):
    assert isinstance(vars(primitive)["has_exact_milp"], bool)


@pytest.mark.parametrize("step", STEPS)
def test_a_unit_is_unstable_just_where_it_is_not_affine(step):
    rng = np.random.default_rng(0)
    lower = rng.uniform(-3, 3, (len(step.operands), 30, 4)).round(1) + 0.03
    upper = lower + rng.choice([0, 0, 0.5, 2], lower.shape)
    unstable = step.unstable(*zip(lower, upper, strict=True))
    for box in range(30):
        share = rng.uniform(-0.5, 1.5, (2, len(lower), 400, 4)).clip(0, 1)
        first, second = lower[:, box, None] + share * (upper - lower)[:, box, None]
        miss = step.evaluate(*first) + step.evaluate(*second)
        miss -= 2 * step.evaluate(*(first + second) / 2)
        np.testing.assert_array_equal(unstable[box], np.abs(miss).max(axis=0) > 1e-9)


@pytest.mark.parametrize(
    ("step", "lower", "upper", "expected"),
    [
        (STEPS[0], [-1, 0, -2, -3], [3, 1, 0, 1], [0, np.nan, np.nan, 0]),
        (STEPS[1], [-0.5, -5, 1, 1], [0.5, 5, 2, 9], [np.nan, 1, np.nan, 2]),
        (STEPS[2], [0, 1, -5, -5], [4, 1, 0, 0], [1, np.nan, np.nan, np.nan]),
        (STEPS[3], [0, 0.5, -0.1, 0.1], [1, 1.5, 3.1, 0.2], [0.5, np.nan, 1.5, np.nan]),
        (Smooth((0,), 2, smooth_curves.Square()), [1, 2], [5, 2], [3, np.nan]),
        (STEPS[5], [0, 1, 2, -np.inf], [1, 1, 4, 0], [0.5, np.nan, 3, np.nan]),
    ],
)
def test_branch_points(step, lower, upper, expected):
    ends = np.array([[lower] * 2, [upper] * 2], dtype=float)
    np.testing.assert_allclose(step.branch_points(0, *ends), [expected] * 2)


def test_a_wide_sigmoid_is_split_near_its_knee():
    step = Smooth((0,), 1, smooth_curves.Sigmoid())
    assert -8 < step.branch_points(0, np.array([-40.0]), np.array([2.0])).item() < 0
