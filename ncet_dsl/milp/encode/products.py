"""The exact encoding of products in which one factor is affine in integer inputs.

Each such input is written in binary digits, so the product is a sum of terms `digit * value`. For a
value within `[l, u]`, McCormick's four rows state that term exactly when the digit is 0 or 1.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from ncet_dsl.arrays import Array, BoolArray, IndexArray, Interval
from ncet_dsl.errors import ExactnessContractError
from ncet_dsl.lp.forms import Form
from ncet_dsl.lp.sparse import entry_rows
from ncet_dsl.lp.tolerances import MOST_DIGITS, SHORTEST_BIG_M
from ncet_dsl.milp.encode.builder import ModelBuilder
from ncet_dsl.milp.encode.partial import PartialEncoding
from ncet_dsl.milp.encode.size import check_nonzeros
from ncet_dsl.numerics.rounding import roundoff
from ncet_dsl.primitives.maps import Sparse
from ncet_dsl.primitives.program import Program
from ncet_dsl.primitives.steps import Affine, Bilinear, Source

_NONZEROS_PER_TERM = 12


@dataclass(frozen=True, eq=False)
class _Discrete:
    """The elements of a slot that are affine in discrete inputs, as a form over the flat input."""

    mask: BoolArray
    form: Form


class IntegerProducts:
    """Finds the products that have an exact encoding, and encodes them.

    Attributes:
        slots: The steps in which every term has such a factor.
        with_digits: The elements of the flat input that have been written in digits so far.
    """

    def __init__(self, program: Program, box: Interval, integer: BoolArray | None) -> None:
        """`integer` marks the whole elements of the flat input, whose bounds are whole too."""
        self._program, self._box = program, box
        self._discrete: dict[int, _Discrete] = {}
        self.with_digits = np.zeros(program.input_size, dtype=np.bool_)
        self._digits = Form.constant(box[0])
        products = {k: step for k, step in enumerate(program.steps) if isinstance(step, Bilinear)}
        if integer is not None and integer.any() and products:
            self._trace(integer | (box[0] == box[1]), max(products))
        self.slots = frozenset(k for k, step in products.items() if self._is_exact(step))

    def _trace(self, discrete: BoolArray, last: int) -> None:
        inputs = ModelBuilder()
        flat = Form.of_columns(
            inputs.columns("value", np.arange(len(discrete)), *self._box, lambda *_: 0.0)
        )
        for slot, step in enumerate(self._program.steps[:last]):
            if isinstance(step, Source):
                names = self._program.input_names
                own = np.arange(len(discrete))[self._program.span(names[slot], names)]
                mask, form = discrete[own], flat[own]
            elif isinstance(step, Affine):
                operands = [self._of(operand) for operand in step.operands]
                others = np.zeros(step.size)
                for linear, operand in zip(step.maps, operands, strict=True):
                    others += linear.absolute.apply(np.where(operand.mask, 0.0, 1.0)[None])[0]
                if not (mask := others == 0).any():
                    continue
                form = inputs.affine(step, [operand.form for operand in operands])
            else:
                continue
            self._discrete[slot] = _Discrete(mask, form.times(mask))

    def _of(self, slot: int) -> _Discrete:
        size = self._program.steps[slot].size
        nothing = _Discrete(np.zeros(size, dtype=np.bool_), Form.constant(np.zeros(size)))
        return self._discrete.get(slot, nothing)

    def _is_exact(self, step: Bilinear) -> bool:
        if not any(operand in self._discrete for operand in step.operands):
            return False
        left, right = (np.where(self._of(slot).mask, 0.0, 1.0)[None] for slot in step.operands)
        return not step.evaluate(left, right).any()

    def encode(self, encoding: PartialEncoding, slot: int, step: Bilinear) -> Form:
        """Add the columns and rows of one of `slots`, and give its form."""
        check_nonzeros(_NONZEROS_PER_TERM * step.size * step.inner)
        elements = step.terms()
        owners = np.repeat(np.arange(step.size), step.inner)
        by_left = self._of(step.operands[0]).mask[elements[0]]
        total, encoding.products[slot] = Form.constant(np.zeros(step.size)), np.zeros(step.size)
        for side, chosen in enumerate((by_left, ~by_left)):
            if chosen.any():
                factor = self._of(step.operands[side]).form[elements[side][chosen]]
                factor = self._in_digits(encoding, factor, owners[chosen])
                other = step.operands[1 - side], elements[1 - side][chosen]
                terms = _times(encoding, factor, *other, owners[chosen])
                total += terms.summed(owners[chosen], step.size)
        return total.plus(0.0, roundoff(step.inner) * encoding.builder.magnitude(total))

    def _in_digits(self, encoding: PartialEncoding, factor: Form, owners: IndexArray) -> Form:
        """A form over the flat input, as one over the digits of its elements."""
        used, first = np.unique(factor.matrix.indices.astype(np.intp), return_index=True)
        new = ~self.with_digits[used] & (self._box[0] < self._box[1])[used]
        if new.any():
            self._add_digits(encoding, used[new], owners[entry_rows(factor.matrix)[first[new]]])
        linear = Sparse(csr_array(factor.matrix))
        digits = self._digits[np.arange(linear.shape[1])]
        return encoding.builder.mapped(linear, digits).plus(factor.offset, factor.error)

    def _add_digits(
        self, encoding: PartialEncoding, inputs: IndexArray, labels: IndexArray
    ) -> None:
        builder, count = encoding.builder, len(self._program.input_names)
        lower, upper = (end[inputs] for end in self._box)
        lengths = np.frexp(upper - lower)[1]
        if lengths.max() > MOST_DIGITS:
            raise ExactnessContractError(
                f"an integer input that is a factor of {self._program.origins[builder.slot]} takes "
                f"{(upper - lower).max() + 1:,.0f} values. Past {2**MOST_DIGITS:,}, solvers cannot "
                "tell them apart: narrow its bounds."
            )
        owners, places = np.nonzero(np.arange(MOST_DIGITS) < lengths[:, None])

        def digits_at(values: list[Array], columns: Array) -> Array:
            whole = np.round(np.concatenate(values[:count])[inputs] - lower)
            return np.asarray(whole[owners] // 2.0**places % 2)

        digits = Form.of_columns(builder.binaries("digit", labels[owners], digits_at), 2.0**places)
        self._digits += digits.summed(inputs[owners], len(self._digits))
        builder.add("digits", labels, encoding.input[inputs] - self._digits[inputs], equal=True)
        self.with_digits[inputs] = True


def _times(
    encoding: PartialEncoding, factor: Form, slot: int, elements: IndexArray, labels: IndexArray
) -> Form:
    """Each element of `factor`, which is a form over binaries, times its element of a slot."""
    builder, own_slot = encoding.builder, encoding.builder.slot
    units, unit_of_term = np.unique(elements, return_inverse=True)
    builder.slot = slot
    value = encoding.define(slot, units, encoding.forms[slot][units])
    builder.slot = own_slot
    # Each unit is now `scale * column + origin`, so `digit * column` is all that is not linear.
    term, weights = entry_rows(factor.matrix), factor.matrix.data
    pairs, first, pair_of_entry = np.unique(
        [factor.matrix.indices, unit_of_term[term]], axis=1, return_index=True, return_inverse=True
    )
    columns = value.matrix.indices[pairs[1]].astype(np.intp)
    gated = _gated(builder, pairs[0].astype(np.intp), columns, labels[term[first]])
    weights = weights * value.matrix.data[unit_of_term[term]]
    ranges = (builder.upper - builder.lower)[columns][pair_of_entry]
    np.maximum.at(encoding.products[own_slot], labels[term], np.abs(weights) * ranges)
    value = value[unit_of_term]
    result = Form.of_columns(gated[pair_of_entry], weights).summed(term, len(factor))
    result += factor.plus(-factor.offset).times(value.offset) + value.times(factor.offset)
    error = factor.error + roundoff(4) * builder.magnitude(factor)
    return result.plus(0.0, error * builder.magnitude(value))


def _gated(
    builder: ModelBuilder, binaries: IndexArray, columns: IndexArray, labels: IndexArray
) -> IndexArray:
    """New columns that equal `binaries * columns`. The bounds of each column include zero."""
    lower, upper = builder.lower[columns], builder.upper[columns]
    lower = np.where(lower < 0, np.minimum(lower, -SHORTEST_BIG_M), 0.0)
    upper = np.where(upper > 0, np.maximum(upper, SHORTEST_BIG_M), 0.0)
    gated = builder.columns("gated", labels, lower, upper, lambda _, at: at[binaries] * at[columns])
    on, product = Form.of_columns(binaries), Form.of_columns(gated)
    off, rest = on.times(-1.0).plus(1.0), Form.of_columns(columns) - product
    for role, switch, part in (("if_on", on, product), ("if_off", off, rest)):
        builder.add(role, labels, part - switch.times(upper))
        builder.add(role, labels, switch.times(lower) - part)
    return gated
