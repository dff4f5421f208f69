"""The master problem as a function of its free variables.

Equality rows define most columns, and the networks their outputs. What CVXPY adds for `abs`, `max`
and norms is defined too: a column that is only ever pushed down sits on its highest lower limit.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from ncet_dsl.arrays import Array, BoolArray, IndexArray
from ncet_dsl.embedded.master.elimination import eliminate
from ncet_dsl.embedded.master.problem import Master
from ncet_dsl.lp.forms import Form, Rows
from ncet_dsl.lp.sparse import entry_rows, row_sums, widened, with_entries

_NEGLIGIBLE = 1e-9


@dataclass(frozen=True, eq=False)
class Maxima:
    """Column `targets[i]` is `signs[i]` times the largest of the `pieces` from `starts[i]` on."""

    targets: IndexArray
    signs: Array
    pieces: Form
    starts: IndexArray

    def at(self, points: Array) -> Array:
        largest = np.maximum.reduceat(_at(self.pieces, points), self.starts, axis=1)
        return np.asarray(self.signs * largest)


@dataclass(frozen=True, eq=False)
class Norms:
    """Column `targets[i]` is row `i` of `sums` times the squares of `parts`, or its root."""

    targets: IndexArray
    parts: Form
    sums: csr_array
    is_root: BoolArray

    def at(self, points: Array) -> Array:
        squares = (self.sums @ (_at(self.parts, points) ** 2).T).T
        return np.asarray(np.where(self.is_root, np.sqrt(squares), squares))


class ReducedSpace:
    """Completes a point from its free columns, by running the networks and the definitions.

    Attributes:
        free: The columns that nothing defines.
        feeds_networks: For each column, whether it is free and some network's input depends on it.
        columns: Every column, as an affine function of the free ones, results and targets.
        inputs: The flat input of each copy, as such a function.
        integers: For each copy, the user's integers that its input reads.
        epigraphs: The auxiliary columns' definitions, in an order in which they can be computed.
        definitions: The rows that define columns.
        limits: The rows and bounds that can fail at a completed point, over the master's columns.
        constraints: The same, as functions that must not exceed zero, without those that
            `epigraphs` meet.
    """

    def __init__(self, master: Master, rank: Array) -> None:
        """Columns of a higher `rank` are kept free where there is a choice."""
        self.master, model = master, master.model
        self.rank, found = rank, eliminate(master, rank)
        self.columns, self.feeds_networks = found.columns, found.feeds_networks
        self.inputs = [self.reduced(copy.inputs.form()) for copy in master.copies]
        self.integers = [np.intersect1d(f.matrix.indices, master.integers) for f in self.inputs]
        is_limited = np.isfinite(model.lower) | np.isfinite(model.upper)
        for copy in master.copies:
            is_limited[copy.results] = False
        (limited,) = np.nonzero(is_limited)
        bounds = Rows.of(
            Form.of_columns(limited).matrix, model.lower[limited], model.upper[limited]
        )
        self.definitions = model.rows[np.flatnonzero(found.is_used)]
        self.limits = Rows.join([model.rows[np.flatnonzero(~found.is_used)], bounds], model.width)
        self.constraints = self.reduced(_excesses(self.limits))
        self.epigraphs: list[Maxima | Norms] = []
        is_free = found.is_free.copy()
        self._define_auxiliaries(is_free & ~found.feeds_networks & ~model.integer)
        for epigraph in self.epigraphs:
            is_free[epigraph.targets] = False
        self.free = np.flatnonzero(is_free)

    def reduced(self, form: Form) -> Form:
        """A form over the master's columns, without those that rows define."""
        matrix = widened(form.matrix, len(self.columns))
        product = csr_array(matrix @ self.columns.matrix)
        return Form(product, form.offset + matrix @ self.columns.offset, form.error)

    def completed(self, points: Array) -> Array:
        """A batch of points, with every column that is not free computed from those that are."""
        points = points.copy()
        with np.errstate(all="ignore"):
            for copy, form in zip(self.master.copies, self.inputs, strict=True):
                points[:, copy.results] = copy.results_at(_at(form, points))
            for epigraph in self.epigraphs:
                points[:, epigraph.targets] = epigraph.at(points)
            return _at(self.columns, points)

    def _define_auxiliaries(self, is_open: BoolArray) -> None:
        cones, columns = self.master.cones, self.columns
        may_fall, may_rise = self._directions()
        is_head = np.zeros_like(is_open)
        is_head[cones.second] = True
        first = columns[cones.first]
        is_simple = ~cones.is_rotated | ((np.diff(first.matrix.indptr) == 0) & (first.offset > 0))
        is_simple &= (is_open & may_fall)[cones.second] & ~self._has_floor()[cones.second]
        # A cone may need a column to rise or to fall, unless it is that cone's own head.
        others = [cones.rest.indices, cones.first[~is_simple], cones.second[~is_simple]]
        is_open[columns[np.concatenate(others)].matrix.indices] = False
        (simple,) = np.nonzero(is_simple & is_open[cones.second])
        if len(simple):
            rest, is_root = cones.rest[simple], ~cones.is_rotated[simple]
            weights = 1 / np.where(is_root, 1.0, first.offset[simple])
            entries = weights[entry_rows(rest)], np.arange(rest.nnz), rest.indptr
            norms = Norms(
                cones.second[simple],
                columns[rest.indices.astype(np.intp)],
                csr_array(entries),
                is_root,
            )
            self.epigraphs.append(norms)
        is_open &= ~is_head
        while self._define_maxima(is_open & may_fall, is_open & may_rise, is_open):
            is_open[self.epigraphs[-1].targets] = False

    def _directions(self) -> tuple[BoolArray, BoolArray]:
        """For each column, whether lowering it never hurts the objective, and whether raising."""
        model, (lower, upper) = self.master.model, self.master.box
        least = most = self.columns.matrix.T @ model.objective
        if model.curvature is not None:
            pull = csr_array(self.columns.matrix.T @ model.curvature)
            pull.eliminate_zeros()
            ends = pull.data * lower[pull.indices], pull.data * upper[pull.indices]
            least = least - row_sums(pull, np.maximum(*ends))
            most = most - row_sums(pull, np.minimum(*ends))
        return most <= 0, least >= 0

    def _has_floor(self) -> BoolArray:
        """For each column, whether some constraint can hold it above zero."""
        matrix, offset = self.constraints.matrix, self.constraints.offset
        is_idle = (np.diff(matrix.indptr) == 1) & (offset <= _NEGLIGIBLE)
        holding = matrix.indices[(matrix.data < 0) & ~is_idle[entry_rows(matrix)]]
        return np.asarray(np.bincount(holding, minlength=matrix.shape[1]) > 0)

    def _define_maxima(self, may_fall: BoolArray, may_rise: BoolArray, is_open: BoolArray) -> bool:
        """Define the columns whose limits on one side are all known. Tell if there were any."""
        matrix = self.constraints.matrix
        rows, columns = entry_rows(matrix), matrix.indices.astype(np.intp)
        is_shared = row_sums(matrix, is_open[columns].astype(np.float64))[rows] > 1
        signs = np.zeros(len(is_open))
        for sign, allowed in ((-1.0, may_rise), (1.0, may_fall)):
            side = sign * matrix.data < 0
            count, shared = (
                np.bincount(columns[chosen], minlength=len(is_open))
                for chosen in (side, side & is_shared)
            )
            signs[allowed & (count > 0) & (shared == 0)] = sign
        (entries,) = np.nonzero(signs[columns] * matrix.data < 0)
        if not len(entries):
            return False
        entries = entries[np.argsort(columns[entries], kind="stable")]
        targets, starts = np.unique(columns[entries], return_index=True)
        rest = with_entries(matrix, np.where(signs[columns] == 0, matrix.data, 0.0))
        pieces = Form(rest, self.constraints.offset, self.constraints.error)[rows[entries]]
        pieces = pieces.times(1 / np.abs(matrix.data[entries]))
        self.epigraphs.append(Maxima(targets, signs[targets], pieces, starts))
        self.constraints = self.constraints[np.setdiff1d(np.arange(matrix.shape[0]), rows[entries])]
        return True


def _at(form: Form, points: Array) -> Array:
    return np.asarray((form.matrix @ points.T).T + form.offset)


def _excesses(rows: Rows) -> Form:
    """One element for each finite limit, which is positive where that limit is broken."""
    values = Form(rows.matrix, np.zeros(len(rows)), rows.error)
    above, below = np.flatnonzero(rows.upper < np.inf), np.flatnonzero(rows.lower > -np.inf)
    return Form.join(
        [values[above].plus(-rows.upper[above]), values[below].times(-1.0).plus(rows.lower[below])]
    )
