"""A sparse product in ONNX, which has no such operator."""

import numpy as np

from ncet_dsl.export.onnx_writer import Writer


def sparse_linear(out: Writer) -> str:
    """Gather each row's elements, weigh them and sum.

    Rows of about one length share a table, so the file holds at most twice the entries.
    """
    operator, rank = out.operator, len(out.node.shape)
    axis = operator.dim % rank + 1
    lengths = np.diff(operator.starts)
    # A short row is filled with a last entry of weight zero.
    columns, values = np.append(operator.columns, 0), np.append(operator.values, 0.0)
    classes = np.frexp(lengths)[1]
    parts = []
    for rows in (np.flatnonzero(classes == found) for found in np.unique(classes)):
        places = np.arange(max(lengths[rows].max(), 1))
        entries = np.where(places < lengths[rows, None], operator.starts[rows, None] + places, -1)
        taken = out.add("Gather", out.x, out.integers(columns[entries]), axis=axis)
        weights = out.real(values[entries].reshape(*entries.shape, *(1,) * (rank - axis)))
        terms = out.add("Mul", taken, weights)
        parts.append(out.add("ReduceSum", terms, out.integers([axis + 1]), keepdims=0))
    if len(parts) == 1:
        return parts[0]
    order = np.argsort(np.argsort(classes, kind="stable"))
    return out.add("Gather", out.add("Concat", *parts, axis=axis), out.integers(order), axis=axis)
