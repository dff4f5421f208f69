"""OMLT's big-M formulation of a network, solved by HiGHS through Pyomo.

OMLT's ONNX reader refuses most of the competition's files, so the network is handed over layer by
layer, as a ``NetworkDefinition``.
"""

# mypy: allow-untyped-calls

import logging
import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyomo.environ as pyo
import torch
from numpy.typing import NDArray
from omlt import OmltBlock
from omlt.neuralnet import FullSpaceNNFormulation, NetworkDefinition
from omlt.neuralnet.layer import (
    ConvLayer2D,
    DenseLayer,
    IndexMapper,
    InputLayer,
    PoolingLayer2D,
)
from pyomo.contrib.appsi.solvers import Highs
from pyomo.repn.plugins.standard_form import LinearStandardFormCompiler
from scipy.sparse import csr_array, diags_array
from torch import nn

from examples.benchmarks.isolation import Solve, seconds_left
from examples.benchmarks.plain_layers import plain_layers
from examples.benchmarks.records import Answer
from examples.benchmarks.tasks import Maximization

STATUSES = {"optimal": "optimal", "infeasible": "infeasible", "maxTimeLimit": "timeout"}


def prepare(task: Maximization) -> Solve:
    """Load the network, and return the clocked part: formulation, with its bounds, and solve."""
    # Pyomo would spend clocked time on a warning for each variable that starts out of bounds.
    logging.getLogger("pyomo.core").setLevel(logging.ERROR)
    module, shape = plain_layers(task.network)
    network = _definition(module, task.lower.reshape(shape), task.upper.reshape(shape))

    def solve(time_limit: float) -> Answer:
        deadline = time.perf_counter() + time_limit
        model = pyo.ConcreteModel()
        model.network = OmltBlock()
        model.network.build_formulation(FullSpaceNNFormulation(network))
        outputs = model.network.outputs.values()
        objective = sum(weight * y for weight, y in zip(task.c.tolist(), outputs, strict=True))
        model.objective = pyo.Objective(expr=objective, sense=pyo.maximize)
        return _solve(model, task.lower.size, deadline)

    return solve


@dataclass(frozen=True)
class NetworkRows:
    """``matrix @ columns <= limits``, with equality in some rows, and what some columns are."""

    matrix: csr_array
    limits: NDArray[np.float64]
    is_equation: NDArray[np.bool_]
    lower: NDArray[np.float64]
    upper: NDArray[np.float64]
    binaries: list[int]
    inputs: list[int]
    outputs: list[int]


def dense_network_rows(layers: Any, lower: Any, upper: Any) -> NetworkRows:
    """OMLT's formulation of a ReLU network, from its pairs of weights and biases."""
    logging.getLogger("pyomo.core").setLevel(logging.ERROR)
    network = NetworkDefinition(scaled_input_bounds=dict(enumerate(zip(lower, upper, strict=True))))
    network.add_layer(previous := InputLayer([len(lower)]))
    for number, (weight, bias) in enumerate(layers, start=1):
        activation = "relu" if number < len(layers) else "linear"
        current = DenseLayer([weight.shape[1]], [len(bias)], weight.T, bias, activation=activation)
        network.add_layer(current)
        network.add_edge(previous, current)
        previous = current
    model = pyo.ConcreteModel()
    model.network = OmltBlock()
    model.network.build_formulation(FullSpaceNNFormulation(network))
    form = LinearStandardFormCompiler().write(model, mixed_form=True)
    kinds = np.array([row.bound_type for row in form.rows])
    signs, place = np.where(kinds < 0, -1.0, 1.0), {id(v): k for k, v in enumerate(form.columns)}
    return NetworkRows(
        csr_array(diags_array(signs) @ form.A),
        signs * np.array(form.rhs),
        kinds == 0,
        np.array([-np.inf if v.lb is None else v.lb for v in form.columns]),
        np.array([np.inf if v.ub is None else v.ub for v in form.columns]),
        [k for k, v in enumerate(form.columns) if v.is_binary()],
        [place[id(v)] for v in model.network.inputs.values()],
        [place[id(v)] for v in model.network.outputs.values()],
    )


def _solve(model: Any, input_size: int, deadline: float) -> Answer:
    solver = Highs()
    solver.highs_options = {"threads": 1}
    solver.config.load_solution = False
    solver.set_instance(model)
    # The model is handed over first so that this counts against the limit. It will not change.
    for check in solver.update_config:
        if check.startswith(("check_", "update_")):
            solver.update_config[check] = False
    solver.config.time_limit = seconds_left(deadline)
    result = solver.solve(model)
    ending, bound = result.termination_condition.name, result.best_objective_bound
    answer = Answer(
        status=STATUSES.get(ending, "unknown"),
        value=result.best_feasible_objective,
        bound=bound if bound is not None and math.isfinite(bound) else None,
        binaries=sum(v.is_binary() for v in model.component_data_objects(pyo.Var)),
        detail="" if ending in STATUSES else ending,
    )
    if answer.value is not None:
        result.solution_loader.load_vars()
        answer.point = [x.value for x in model.network.inputs.values()][:input_size]
    return answer


def _definition(module: nn.Module, lower: NDArray[np.float64], upper: NDArray[np.float64]) -> Any:
    """OMLT's convolutions have no bias, so they read it from an added channel of ones."""
    layers = _chain(module)
    sample = torch.zeros(1, *lower.shape)
    if isinstance(layers[0], nn.Conv2d):
        ones = np.ones_like(lower[:1])
        lower, upper = np.concatenate([lower, ones]), np.concatenate([upper, ones])
    network = NetworkDefinition(
        scaled_input_bounds={
            index if lower.ndim > 1 else index[0]: (
                float(lower[index]),
                float(upper[index]),
            )
            for index in np.ndindex(lower.shape)
        }
    )
    previous = InputLayer(list(lower.shape))
    network.add_layer(previous)
    for position, layer in enumerate(layers):
        sample = layer(sample)
        if not isinstance(layer, nn.ReLU | nn.Flatten):
            current = _layer(layer, previous.output_size, sample.shape[1:], layers[position + 1 :])
            network.add_layer(current)
            network.add_edge(previous, current)
            previous = current
    return network


def _chain(module: Any) -> list[nn.Module]:
    steps = list(module.graph.nodes)[1:-1]
    if any(step.op != "call_module" for step in steps):
        raise NotImplementedError("OMLT has no layer that adds two branches")
    return [module.get_submodule(step.target) for step in steps]


def _layer(layer: Any, size: list[int], output: torch.Size, later: list[nn.Module]) -> Any:
    activation = "relu" if later and isinstance(later[0], nn.ReLU) else "linear"
    if isinstance(layer, nn.Linear):
        flat = [layer.in_features]
        weight, bias = layer.weight.double().numpy().T, layer.bias.double().numpy()
        mapper = IndexMapper(size, flat) if size != flat else None
        return DenseLayer(
            flat,
            list(output),
            weight,
            bias,
            activation=activation,
            input_index_mapper=mapper,
        )
    if any(layer.padding):
        raise NotImplementedError("OMLT's convolutions and pools have no padding")
    if isinstance(layer, nn.MaxPool2d):
        if size[0] > 1:
            raise NotImplementedError("OMLT's pool does not keep channels apart")
        window = (layer.stride, "max", layer.kernel_size, 1)
        return PoolingLayer2D(size, list(output), *window, activation=activation)
    kernel = _kernel(layer, keep_ones=any(isinstance(step, nn.Conv2d) for step in later))
    return ConvLayer2D(
        size, [len(kernel), *output[1:]], layer.stride, kernel, activation=activation
    )


def _kernel(layer: Any, keep_ones: bool) -> NDArray[np.float64]:
    filters, channels, *window = layer.weight.shape
    kernel = np.zeros((filters + 1, channels + 1, *window))
    kernel[:filters, :channels] = layer.weight.numpy()
    kernel[:, channels, 0, 0] = [*layer.bias.tolist(), 1.0]
    return kernel if keep_ones else kernel[:filters]
