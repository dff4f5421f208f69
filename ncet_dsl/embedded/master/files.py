"""The whole problem as an MPS or LP file, in the user's units and with their variables' names."""

import cvxpy as cp
import numpy as np

from ncet_dsl.embedded.master.compilation import Compiled
from ncet_dsl.files import FilePath
from ncet_dsl.lp.files import write_model
from ncet_dsl.milp.cvxpy.files import column_names, element_labels


def write_problem(problem: cp.Problem, path: FilePath) -> None:
    """Write the file whole or not at all. The columns that CVXPY adds are called `aux`."""
    compiled = Compiled(problem)
    model = compiled.cones.added_to(compiled.model)
    labels = element_labels("aux", (model.width,), "value", np.arange(model.width))
    for variable in problem.variables():
        if (columns := compiled.columns(variable)) is not None:
            own = element_labels(
                variable.name(), variable.shape or (1,), "value", np.arange(variable.size)
            )
            for column, label in zip(columns, own, strict=True):
                labels[column] = label
    write_model(model, path, column_names(labels), maximize=compiled.sign > 0)
