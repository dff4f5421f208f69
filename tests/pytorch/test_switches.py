"""Random choices, with switches far beyond the self-check's inputs, so only the proof decides."""

import numpy as np
import pytest
import torch

import ncet_dsl as nd
import ncet_import as ni

FAR = 1024.0


def random_choice(random):
    """Nested `where`s of lines, and whether they are continuous. All arithmetic is exact."""
    knots = np.sort(random.choice(np.arange(1, 9), 3, replace=False)) * FAR
    slopes = random.integers(-2, 3, 4).astype(float)
    gaps = random.choice([0.0, 0.0, 0.0, 2.0**-10], 3)
    offsets = np.cumsum([0.0, *(-np.diff(slopes) * knots + gaps)])
    conditions = [
        lambda x, k: x > k,
        lambda x, k: 2 * x >= 2 * k,
        lambda x, k: ~(x - k < 0),
        lambda x, k: (x - k).relu() != 0,
        lambda x, k: (x > k) | (x == k),
    ]
    chosen = random.choice(conditions, 3)

    def function(x):
        y = float(slopes[0]) * x
        for is_past, *numbers in zip(chosen, knots, slopes[1:], offsets[1:], strict=True):
            knot, slope, offset = map(float, numbers)
            y = torch.where(is_past(x, knot), slope * x + offset, y)
        return y

    return function, not gaps.any()


@pytest.mark.parametrize("seed", range(30))
def test_a_choice_has_an_exact_milp_just_if_it_is_continuous(seed):
    function, is_continuous = random_choice(np.random.default_rng(seed))
    graph = ni.from_torch(function, (1,), dtype=torch.float64)
    assert bool(nd.check_support(graph, "milp")) != is_continuous
    x = torch.arange(-4, 40, dtype=torch.float64)[:, None] * FAR / 4
    np.testing.assert_allclose(graph.run(x)["output"], function(x), rtol=0, atol=1e-9)
