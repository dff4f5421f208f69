import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import ncet_dsl as nd
from ncet_dsl.ir.lowering import lower

VALUES = np.arange(120.0).reshape(2, 3, 4, 5)


def assert_indexes_as(key, expected):
    b = nd.Builder()
    graph = b.build(y=b.input("x", VALUES.shape)[key])
    np.testing.assert_array_equal(graph.run(VALUES)["y"], expected, strict=True)
    program = lower(graph)
    lowered = program.run(VALUES.reshape(1, -1))[program.output]
    np.testing.assert_array_equal(lowered[0], np.ravel(expected))


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.data())
def test_slices_steps_none_and_ellipsis_equal_numpy(data):
    key = data.draw(arrays.basic_indices(VALUES.shape, allow_newaxis=True))
    assume(VALUES[key].size)
    assert_indexes_as(key, VALUES[key])


@pytest.mark.parametrize(
    "key",
    [
        [1, 0, 1],
        (slice(None), [[0, 2], [-1, 1]]),
        ([0, 1], [2, 0]),
        ([0, 1], slice(None), [3, -1]),
        (..., [0, 3], [[1], [4]]),
        (0, slice(None), [1, 2]),
        (None, [1], ..., 2),
        (slice(None), np.array([True, False, True])),
        np.array([[True, False, True], [False, False, True]]),
        (slice(None), torch.tensor([2, 2])),
    ],
)
def test_index_arrays_equal_torch(key):
    assert_indexes_as(key, torch.tensor(VALUES)[key].numpy())


@pytest.mark.parametrize(
    "key", [2, (0, -4), [0, 2], (0, 0, 0, 0, 0), slice(1, 1), ([0, 1], [0, 1, 2]), [True] * 3]
)
def test_an_index_that_does_not_fit_is_a_shape_error(key):
    with pytest.raises(nd.ShapeError):
        nd.Builder().input("x", VALUES.shape)[key]
