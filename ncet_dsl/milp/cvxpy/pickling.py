"""Making an unpickled encoding safe to use beside other CVXPY objects.

CVXPY tells variables and constraints apart by numbers that each process counts up from 1, and a
pickle keeps them. Two variables with one number would silently be solved as one.
"""

from collections.abc import Sequence
from itertools import count

from ncet_dsl.milp.cvxpy.binding import CvxpyBinding

_NUMBERS = count(2**31 - 2, -1)
"""Down from the top of CVXPY's range, clear of this process's numbers and of the pickle's."""


def revive(bindings: Sequence[CvxpyBinding]) -> None:
    """Give the bindings' variables, parameters and constraints numbers that nothing else has."""
    parts = {
        id(part): part
        for binding in bindings
        for constraint in binding.constraints
        for part in (constraint, *constraint.variables(), *constraint.parameters())
    }
    for part in parts.values():
        part.id = next(_NUMBERS)
        for cached in [name for name in vars(part) if name.startswith("_lazy")]:
            delattr(part, cached)  # an earlier solve has left the old number in it
    for binding in bindings:
        binding.mark_variables()
