"""How each tool encodes an unedited PyTorch module on the box [-1, 1].

Imports are local, so that a tool's process holds only that tool's libraries.
"""

# mypy: allow-untyped-calls

import io
import logging
from collections.abc import Callable
from functools import partial
from importlib import import_module
from math import inf
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

Array = NDArray[np.float64]
Shapes = list[tuple[int, ...]]
Probe = Callable[[Array, Array], float]
"""The MILP's greatest ``c . outputs``, given the flat inputs and ``c``; infinite if it has none."""


def examples_for(module: torch.nn.Module, shapes: Shapes) -> list[torch.Tensor]:
    """A batch of one sample for each input, in the module's precision."""
    dtype = next(module.parameters(), torch.empty(0)).dtype
    return [torch.zeros(1, *shape, dtype=dtype) for shape in shapes]


def through_form_milp(package: str, module: torch.nn.Module, shapes: Shapes) -> Probe:
    """The same program serves ``ncet`` and ``ncet_import``."""
    import cvxpy as cp
    from cvxpy.atoms.affine.hstack import hstack

    ncet = import_module(package)
    encoding = ncet.form_milp(module, [ncet.Bounds(-np.ones(n), np.ones(n)) for n in shapes])
    inputs, outputs = (
        hstack([part.flatten(order="C") for part in parts])
        for parts in (encoding.inputs.values(), encoding.outputs)
    )

    def probe(point: Array, c: Array) -> float:
        if c.size != outputs.size:
            return inf
        problem = cp.Problem(cp.Maximize(c @ outputs), [*encoding.constraints, inputs == point])
        return float(problem.solve(solver=cp.HIGHS, mip_rel_gap=1e-7, canon_backend="SCIPY"))

    return probe


def omlt(module: Any, shapes: Shapes) -> Probe:
    """OMLT's route for PyTorch: an ONNX export, its own reader, and the big-M formulation."""
    import onnx
    import pyomo.environ as pyo
    from omlt import OmltBlock
    from omlt.io import load_onnx_neural_network
    from omlt.neuralnet import FullSpaceNNFormulation
    from pyomo.contrib.appsi.solvers import Highs

    logging.getLogger("pyomo.core").setLevel(logging.CRITICAL)
    file: Any = io.BytesIO()
    names = [f"input_{position}" for position in range(len(shapes))]
    torch.onnx.export(
        module,
        tuple(examples_for(module, shapes)),
        file,
        dynamo=False,
        input_names=names,
        output_names=["output"],
        dynamic_axes={name: {0: "batch"} for name in [*names, "output"]},
    )
    box = {i if len(i) > 1 else i[0]: (-1.0, 1.0) for i in np.ndindex(shapes[0])}
    network = load_onnx_neural_network(onnx.load_from_string(file.getvalue()), input_bounds=box)
    model = pyo.ConcreteModel()
    model.network = OmltBlock()
    model.network.build_formulation(FullSpaceNNFormulation(network))
    model.objective = pyo.Objective(expr=0.0, sense=pyo.maximize)
    Highs().set_instance(model)  # fails on a model that is not a MILP
    inputs, outputs = list(model.network.inputs.values()), list(model.network.outputs.values())

    def probe(point: Array, c: Array) -> float:
        if (point.size, c.size) != (len(inputs), len(outputs)):
            return inf
        for variable, value in zip(inputs, point.tolist(), strict=True):
            variable.fix(value)
        model.objective.set_value(sum(k * y for k, y in zip(c.tolist(), outputs, strict=True)))
        solver = Highs()
        solver.config.load_solution, solver.config.mip_gap = False, 1e-7
        best = solver.solve(model).best_feasible_objective
        return inf if best is None else float(best)

    return probe


TOOLS: dict[str, Callable[[torch.nn.Module, Shapes], Probe]] = {
    "ncet-dsl": partial(through_form_milp, "ncet_import"),
    "ncet": partial(through_form_milp, "ncet"),
    "omlt": omlt,
}
