"""What the binaries of an encoded step stand for."""

from dataclasses import dataclass

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.lp.forms import Form


@dataclass(frozen=True, eq=False)
class KinkBinaries:
    """The binaries of one curve: `columns[i]` is 1 where unit `units[i]` is above `knots[i]`."""

    units: IndexArray
    knots: Array
    columns: IndexArray
    big_m: float
    """The longest segment, in the operand's units."""


@dataclass(frozen=True, eq=False)
class SingleKinks:
    """The units of one curve with one kink: `distance == above - below`, in units of `scale`."""

    switches: KinkBinaries
    scale: Array
    distance: Form
    below: IndexArray
    above: IndexArray


@dataclass(frozen=True, eq=False)
class MaxBinaries:
    """The binaries of one maximum: `columns[i]` picks `members[i]` for element `groups[i]`."""

    groups: IndexArray
    members: IndexArray
    columns: IndexArray
    big_m: float
    """The widest gap, in the operand's units."""
