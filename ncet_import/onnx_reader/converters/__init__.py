"""The converters, one module for each family. Importing them fills the tables of `call`."""

from ncet_import.onnx_reader.converters import (  # noqa: F401
    arithmetic,
    attention,
    constants,
    indexing,
    normalization,
    products,
    recurrent,
    reductions,
    resize,
    selection,
    shapes,
    smooth,
    windows,
)
