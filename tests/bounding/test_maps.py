"""Each structured map agrees with its own matrix, in both directions."""

import numpy as np
import pytest
import torch

from ncet_dsl.numerics.backends import SINGLE
from ncet_dsl.primitives.convolution import Convolution, TransposedConvolution
from ncet_dsl.primitives.maps import Dense, Diagonal, Gather, Selection, Sparse, rows_of
from ncet_dsl.primitives.sliding import Sliding

RNG = np.random.default_rng(0)
WEIGHT = RNG.normal(size=(4, 2, 3, 2))
CONVOLUTION = Convolution(WEIGHT, Sliding((7, 6), (5, 8), (3, 2), (2, 1), (2, 2), (1, 2)), groups=2)
MAPS = {
    "dense": Dense(RNG.normal(size=(3, 4)), outer=2, inner=5),
    "large dense": Dense(RNG.normal(size=(150, 120))),
    "diagonal": Diagonal(RNG.normal(size=6)),
    "gather": Gather(np.array([2, -1, 2, 0]), 4),
    "selection": Selection(Dense(RNG.normal(size=(3, 2))), np.array([1, 4]), 6),
    "convolution": CONVOLUTION,
    "wide convolution": Convolution(
        WEIGHT, Sliding((4, 14), (5, 14), (3, 2), (1, 1), (2, 1), (1, 1)), copies=2
    ),
    "transposed": TransposedConvolution(CONVOLUTION),
}


@pytest.mark.parametrize("name", MAPS)
def test_a_map_is_its_matrix(name):
    linear, rng = MAPS[name], np.random.default_rng(1)
    matrix = linear.sparse().toarray()
    x, y = (rng.normal(size=(10, size)) for size in linear.shape[::-1])
    y[:, ::2] = 0
    np.testing.assert_allclose(linear.apply(x), x @ matrix.T, atol=1e-12)
    np.testing.assert_allclose(linear.apply_transposed(y), y @ matrix, atol=1e-12)
    np.testing.assert_allclose(linear.absolute.apply(x), x @ np.abs(matrix).T, atol=1e-12)
    assert np.count_nonzero(matrix, axis=1).max() <= linear.fan_in


def test_the_block_around_each_window_is_that_part_of_the_convolution():
    x = np.random.default_rng(1).normal(size=(1, 4, 7, 6))
    options = {"stride": (2, 1), "padding": 2, "dilation": (1, 2), "groups": 2}
    expected = torch.conv2d(torch.tensor(x), torch.tensor(WEIGHT), **options).numpy().ravel()
    for row in range(40):
        rows, block, columns = CONVOLUTION.around(np.array([row]))
        assert row in rows
        assert len(columns) <= 4 * 3 * 3
        np.testing.assert_allclose(block.apply(x.ravel()[None, columns])[0], expected[rows])


def test_using_a_sparse_map_never_moves_the_entries_that_threads_share():
    linear = Sparse(rows_of(np.array([1.0, -2.0, 3.0]), np.array([[2, 0, 1]]), 3))
    batch = np.array([[1.0, 10.0, 100.0]])
    assert linear.absolute.apply(batch) == 132
    assert linear.apply(SINGLE.array(batch)) == 128
    assert linear.apply_transposed(np.ones((1, 1))).tolist() == [[-2, 3, 1]]
    assert linear.sparse().toarray().tolist() == [[-2, 3, 1]]
    assert linear.matrix.indices.tolist() == [2, 0, 1]
