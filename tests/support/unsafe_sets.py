"""Membership in a property's normal form, computed plainly."""

import numpy as np


def is_unsafe(query, x, y):
    """Whether the flat input and output lie in any region."""
    return any(
        (region.lower <= x).all() and (x <= region.upper).all() and _meets(part, x, y)
        for region in query.regions
        for part in region.conjunctions
    )


def _meets(part, x, y):
    left = part.on_outputs @ y + (0 if part.on_inputs is None else part.on_inputs @ x)
    return np.where(part.strict, left < part.limit, left <= part.limit).all()
