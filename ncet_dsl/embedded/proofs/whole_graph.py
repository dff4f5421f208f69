"""The whole problem as one graph, from its free variables to its objective and constraints."""

from math import prod

import numpy as np
from scipy.sparse import csr_array

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.dsl.builder import Builder
from ncet_dsl.dsl.functions import piecewise, smooth
from ncet_dsl.dsl.functions.arithmetic import linear
from ncet_dsl.dsl.functions.indexing import take
from ncet_dsl.dsl.functions.rearrange import concat, reshape
from ncet_dsl.dsl.inlining import inline
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.embedded.master.copies import Copy
from ncet_dsl.embedded.master.reduced_space import Maxima, Norms, ReducedSpace
from ncet_dsl.ir.graph import Graph
from ncet_dsl.lp.forms import Form
from ncet_dsl.lp.sparse import widened
from ncet_dsl.primitives.steps import Smooth

_ROUNDING = 1e-12


def whole_graph(
    space: ReducedSpace, constraints: IndexArray, tangents: Array | None = None
) -> Graph:
    """A graph of the free columns. Its output is the objective, and then some of the constraints.

    The objective is without its constant. A constraint is met where its element is at most zero.
    With `tangents`, each of the objective's `squares` is replaced by the highest of its tangents at
    the values in its row, which can only raise the objective.
    """
    builder = Builder()
    values = _Values(builder.input("free", (len(space.free),)), space.free)
    for copy, form in zip(space.master.copies, space.inputs, strict=True):
        if len(copy.outputs):
            values.add(copy.outputs.columns, _outputs(copy, values.of(form)), copy)
    for epigraph in space.epigraphs:
        if isinstance(epigraph, Maxima):
            _add_maxima(values, epigraph)
        else:
            _add_norms(values, epigraph)
    model = space.master.model
    costs = Form(csr_array(model.objective[None]), np.zeros(1), np.zeros(1))
    result = values.of(Form.join([space.reduced(costs), space.constraints[constraints]]))
    if model.curvature is not None:
        roots, weights = squares(model.curvature)
        roots, first = space.reduced(roots), np.eye(1 + len(constraints), 1)
        if tangents is None:
            result += linear(smooth.square(values.of(roots)), first * -weights / 2)
        else:
            result += linear(_tangent_envelope(values, roots, weights, tangents), -first / 2)
    return builder.build(result=result)


class _Values:
    """The columns that have a value in the graph so far, block by block."""

    def __init__(self, free: Ref, columns: IndexArray) -> None:
        self._blocks: list[tuple[IndexArray, Ref, Array, Array]] = []
        self.add(columns, free)

    def add(self, columns: IndexArray, value: Ref, copy: Copy | None = None) -> None:
        """With `copy`, the value is its outputs in the network's own units."""
        scale = np.ones(len(columns)) if copy is None else copy.outputs.scale
        origin = np.zeros(len(columns)) if copy is None else copy.outputs.origin
        self._blocks.append((columns, value, 1 / scale, -origin / scale))

    def of(self, form: Form) -> Ref:
        """An affine function of those columns."""
        terms, offset = [], form.offset.copy()
        used = np.bincount(form.matrix.indices, minlength=self._width(form)) > 0
        for columns, value, factor, shift in self._blocks:
            if used[columns].any():
                matrix = widened(form.matrix, len(used))[:, columns].toarray()
                terms.append((value, matrix * factor))
                offset += matrix @ shift
        if not terms:
            _, free, factor, _ = self._blocks[0]
            terms.append((free, np.zeros((len(form), len(factor)))))
        joined = concat([value for value, _ in terms]) if len(terms) > 1 else terms[0][0]
        return linear(joined, np.hstack([matrix for _, matrix in terms]), offset)

    def _width(self, form: Form) -> int:
        return max(form.matrix.shape[1], *(int(block[0].max()) + 1 for block in self._blocks))


def _outputs(copy: Copy, flat_input: Ref) -> Ref:
    program, graph = copy.program, copy.binding.embedding.graph
    if any(isinstance(s, Smooth) and s.curve.domain != "x real" for s in program.steps):
        # Outside its box the network may be undefined. No feasible point is out there.
        flat_input = piecewise.clamp(flat_input, *copy.binding.box)
    names = program.input_names
    parts = {
        name: flat_input[program.span(name, names)] if len(names) > 1 else flat_input
        for name in names
    }
    results = inline(
        graph, {name: reshape(part, program.shapes[name]) for name, part in parts.items()}
    )
    flat = [
        reshape(r, (prod(r.shape),)) for r in ([results] if isinstance(results, Ref) else results)
    ]
    joined = concat(flat) if len(flat) > 1 else flat[0]
    return joined if len(copy.shown) == program.output_size else take(joined, copy.shown)


def _add_maxima(values: _Values, maxima: Maxima) -> None:
    """The larger of two pieces is their mean plus half their distance: one kink, as in `abs`."""
    pieces, counts = maxima.pieces, np.diff(maxima.starts, append=len(maxima.pieces))
    for count in np.unique(counts):
        (chosen,) = np.nonzero(counts == count)
        starts, signs = maxima.starts[chosen], maxima.signs[chosen]
        if count == 2:
            first, second = pieces[starts].times(0.5), pieces[starts + 1].times(0.5)
            largest, mean = piecewise.abs(values.of(first - second)), first + second
            if np.any(np.abs(np.append(mean.matrix.data, mean.offset)) > _ROUNDING):
                largest += values.of(mean)
        else:
            every = values.of(pieces[(starts[:, None] + np.arange(count)).ravel()])
            largest = piecewise.amax(reshape(every, (len(chosen), int(count))), 1)
        values.add(maxima.targets[chosen], largest if (signs > 0).all() else largest * signs)


def _add_norms(values: _Values, norms: Norms) -> None:
    parts = smooth.square(values.of(norms.parts))
    for is_root in np.unique(norms.is_root):
        (chosen,) = np.nonzero(norms.is_root == is_root)
        sums = linear(parts, norms.sums[chosen].toarray())
        values.add(norms.targets[chosen], smooth.sqrt(piecewise.relu(sums)) if is_root else sums)


def _tangent_envelope(values: _Values, roots: Form, weights: Array, tangents: Array) -> Ref:
    """A weighted sum of squares from below: the tangent in column 0, and a kink for each other."""
    centre, points = tangents[:, 0], np.sort(tangents, axis=1)
    rises = 2 * np.diff(points, axis=1)
    owners, _ = kinks = np.nonzero(rises)
    knots = (points[:, 1:] + points[:, :-1])[kinks] / 2
    beyond = roots[owners].plus(-knots).times(np.sign(knots - centre[owners]))
    line = (
        roots.times(2 * centre)
        .plus(-(centre**2))
        .times(weights)
        .summed(np.zeros(len(roots), dtype=np.intp), 1)
    )
    return values.of(line) + linear(
        piecewise.relu(values.of(beyond)), (weights[owners] * rises[kinks])[None]
    )


def squares(curvature: csr_array) -> tuple[Form, Array]:
    """Forms whose squares, with these weights, add up to a quadratic form."""
    (used,) = np.nonzero(curvature.diagonal())
    block = curvature[used][:, used]
    if block.count_nonzero() == len(used):
        return Form.of_columns(used), block.diagonal()
    weights, directions = np.linalg.eigh(block.toarray())
    kept = np.abs(weights) > _ROUNDING * weights.max()
    matrix = csr_array(directions[:, kept].T @ Form.of_columns(used).matrix)
    return Form(matrix, np.zeros(kept.sum()), np.zeros(kept.sum())), weights[kept]
