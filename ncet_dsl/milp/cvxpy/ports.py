"""A network's inputs and outputs among a model's columns, and their links to user expressions."""

from itertools import pairwise

import cvxpy as cp
import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.errors import ExactnessContractError
from ncet_dsl.lp.forms import Form
from ncet_dsl.lp.sparse import row_sums
from ncet_dsl.milp.cvxpy.variables import flat

_LARGEST_DIRECT, _LARGEST_STEP = 2.0**16, 2.0**12
_PLAY = 1e-5
"""How far each step of a large link may be off, in the larger units: 5e-9 of a column's unit."""


class Port:
    """An input or output: one column for each element, with `value = scale * column + origin`.

    Attributes:
        resolution: The change in each value that a solver's tolerance should be a share of.
    """

    def __init__(self, name: str, columns: IndexArray, form: Form, resolution: Array) -> None:
        self.name, self.columns, self.resolution = name, columns, resolution
        fixed = np.diff(form.matrix.indptr) == 0
        self.scale = np.where(fixed, 1.0, row_sums(form.matrix, form.matrix.data))
        self.origin = np.where(fixed, 0.0, form.offset)
        self.in_own_units = bool(np.all(self.scale == 1) and not self.origin.any())

    def link_weight(self) -> Array:
        """The factor for rows that tie the columns to values in the user's units."""
        if self.scale.max() > 2.0**48:
            raise ExactnessContractError(
                f"{self.name!r} ranges over {self.scale.max():.1e}, which no solver can tie to "
                "variables in those units. Rescale it in the network, or narrow its bounds."
            )
        return np.asarray(1 / np.maximum(np.clip(self.scale, 2.0**-30, 1.0), self.scale / 2.0**20))


class Link:
    """The constraints that make a port's columns equal to one of the user's expressions.

    Presolve takes `watts == 2**29 * column` as leave to replace the column everywhere. The
    network's weights then come to 1e-9, and are dropped. So a large scale is crossed in steps of at
    most 2**12, each with a little play, which keeps presolve from using it as an equation.
    """

    def __init__(self, expression: cp.Expression, variable: cp.Variable, port: Port) -> None:
        weight, shifted, column = port.link_weight(), flat(expression) - port.origin, flat(variable)
        gap = cp.multiply(weight, shifted - cp.multiply(port.scale, column))
        self.equation: cp.Constraint = gap == 0
        is_large = port.scale > _LARGEST_DIRECT
        self._columns = port.columns[is_large]
        self._steps: list[tuple[cp.Variable, Array]] = []
        """Each new variable, and the multiple of the columns that it is."""
        self.constraints = [self.equation]
        if is_large.any():
            self.constraints = [] if is_large.all() else [gap[~is_large] == 0]
            self._add_steps(
                shifted[is_large], column[is_large], port.scale[is_large], variable.name()
            )

    def _add_steps(
        self, value: cp.Expression, column: cp.Expression, scale: Array, name: str
    ) -> None:
        count = int(np.ceil(np.log(scale.max() / _LARGEST_STEP) / np.log(_LARGEST_STEP) - 1e-9))
        exponents = np.linspace(np.log2(scale), np.log2(_LARGEST_STEP), count + 1).round()
        multiples = [*2.0**exponents, np.ones(len(scale))]
        for number, (larger, smaller) in enumerate(pairwise(multiples)):
            play = cp.Variable(len(scale), name=f"{name}.play{number}", bounds=[-_PLAY, _PLAY])
            self._steps.append((play, 0 * smaller))
            following = column
            if number < count:
                following = step = cp.Variable(len(scale), name=f"{name}.step{number}")
                self._steps.append((step, smaller))
            self.constraints.append(value == cp.multiply(larger / smaller, following) + play)
            value = following

    def steps_at(self, columns: Array) -> dict[cp.Variable, Array]:
        """The values of the link's own variables, at a vector of the model's columns."""
        return {variable: multiple * columns[self._columns] for variable, multiple in self._steps}
