import numpy as np
import pytest
import torch

import ncet_dsl as nd
from ncet_dsl.ir.lowering import lower
from ncet_dsl.ir.operator import OPERATORS
from ncet_dsl.primitives.steps import Affine
from tests.support.random_graphs import random_graph, sample

SEEDS = range(400)


def flat(values):
    return np.hstack([value.reshape(len(value), -1) for value in values.values()])


@pytest.mark.parametrize("first", SEEDS[::50])
def test_run_and_the_lowered_program_equal_torch(first):
    for seed in range(first, first + 50):
        graph, box, in_torch = random_graph(seed, max_size=60)
        points = sample(box, np.random.default_rng(seed), 3)
        batch = graph.run(points)
        for k in range(3):
            one = [value[k] for value in points.values()]
            for name, expected in in_torch(*one).items():
                assert graph.run(*one)[name].shape == expected.shape, seed
                np.testing.assert_allclose(batch[name][k], expected, atol=1e-10, err_msg=seed)
        program = lower(graph)
        slots = program.run(flat(points))
        for name, value in graph.run_all(points).items():
            lowered = slots[program.slots[name]]
            np.testing.assert_allclose(lowered, value.reshape(3, -1), atol=1e-10, err_msg=seed)


def test_gradients_of_the_program_and_of_evaluate_equal_torch():
    for seed in SEEDS[:120]:
        graph, box, in_torch = random_graph(seed)
        rng = np.random.default_rng(seed)
        points = {name: rng.uniform(*b)[None] for name, b in box.items()}
        program = lower(graph)
        weights = rng.normal(size=(1, program.output_size))

        def gradient(function, points=points, weights=weights):
            inputs = [torch.tensor(value[0], requires_grad=True) for value in points.values()]
            outputs = torch.cat([value.flatten() for value in function(*inputs)])
            found = torch.autograd.grad(
                outputs @ torch.tensor(weights[0]), inputs, materialize_grads=True
            )
            return torch.cat([part.flatten() for part in found])

        def evaluated(*inputs, graph=graph):
            outputs = nd.evaluate(graph, *inputs)
            return outputs if isinstance(outputs, tuple) else [outputs]

        expected = gradient(lambda *inputs, twin=in_torch: twin(*inputs).values())
        ours = program.gradient(program.run(flat(points)), weights)[0]
        # torch differentiates hardsigmoid with a float32 sixth.
        np.testing.assert_allclose(ours, expected, atol=1e-6, err_msg=seed)
        np.testing.assert_allclose(gradient(evaluated), expected, atol=1e-6, err_msg=seed)


def test_every_form_of_a_linear_map_is_the_same_matrix():
    for seed in SEEDS[:150]:
        for step in lower(random_graph(seed, max_size=60)[0]).steps:
            for linear in step.maps if isinstance(step, Affine) else ():
                rows, columns = linear.shape
                matrix = linear.sparse().toarray()
                np.testing.assert_allclose(linear.apply(np.eye(columns)).T, matrix, atol=1e-14)
                np.testing.assert_allclose(
                    linear.apply_transposed(np.eye(rows)), matrix, atol=1e-14
                )
                np.testing.assert_allclose(linear.absolute.apply(np.eye(columns)).T, abs(matrix))
                assert np.count_nonzero(matrix, axis=1).max() <= linear.fan_in


def test_the_random_graphs_use_every_exact_operator():
    used = {n.operator.kind for seed in SEEDS for n in random_graph(seed, max_size=60)[0].nodes}
    families = ("affine", "arithmetic", "convolution", "pooling", "piecewise", "rearrange")
    modules = {f"ncet_dsl.ops.{family}" for family in families}
    assert {kind for kind, cls in OPERATORS.items() if cls.__module__ in modules} <= used
