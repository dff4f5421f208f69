"""Estimators that are made of others: what they hold, and how it is put together."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import ncet_dsl as nd
from ncet_dsl.arrays import IndexArray
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ArgumentError
from ncet_import.scikit_learn.predictors import PREDICTORS, predicted
from ncet_import.scikit_learn.transformers import TRANSFORMERS, Weights

COMPOSITES = (
    "Pipeline",
    "ColumnTransformer",
    "TransformedTargetRegressor",
    "MultiOutputRegressor",
    "RANSACRegressor",
)
# The `inverse_func`s of a TransformedTargetRegressor that have a form.
_INVERSE_FUNCTIONS: list[tuple[object, Callable[[Ref], Ref]]] = [
    (None, lambda y: y),
    (np.exp, nd.exp),
    (np.expm1, lambda y: nd.exp(y) - 1),
    (np.square, nd.square),
]


def class_name(estimator: object) -> str:
    """The name of scikit-learn's own class, or "" for any other: a subclass may change anything."""
    kind = type(estimator)
    return kind.__name__ if kind.__module__.startswith("sklearn.") else ""


def parts(estimator: Any) -> list[tuple[str, Any]]:
    """The fitted estimators directly inside one, by name and in order."""
    match class_name(estimator):
        case "Pipeline":
            return [(n, step) for n, step in estimator.steps if step not in (None, "passthrough")]
        case "ColumnTransformer":
            return [(name, part) for name, part, _ in _column_groups(estimator)]
        case "TransformedTargetRegressor":
            return [("regressor", estimator.regressor_), ("transformer", estimator.transformer_)]
        case "MultiOutputRegressor":
            return [(f"output{n}", part) for n, part in enumerate(estimator.estimators_)]
        case "RANSACRegressor":
            return [("estimator", estimator.estimator_)]
    return []


def all_parts(
    estimator: Any, path: str = "", is_inverted: bool = False
) -> Iterator[tuple[str, Any, bool]]:
    """The estimator and all inside it, each with its path and whether it is run backwards."""
    yield path, estimator, is_inverted
    for name, part in parts(estimator):
        undoes = class_name(estimator) == "TransformedTargetRegressor" and name == "transformer"
        yield from all_parts(part, f"{path}.{name}".removeprefix("."), is_inverted or undoes)


def is_implemented(estimator: Any, is_inverted: bool) -> bool:
    """Whether this estimator has a form, whatever those inside it have."""
    name = class_name(estimator)
    if name == "FunctionTransformer":
        function = estimator.inverse_func if is_inverted else estimator.func
        known = [entry for entry, _ in _INVERSE_FUNCTIONS] if is_inverted else [None]
        return any(function is entry for entry in known) and not estimator.inv_kw_args
    return name in TRANSFORMERS or name in PREDICTORS or name in COMPOSITES


def first_step(estimator: Any) -> Any:
    """The estimator that sees the input first, and so knows its columns."""
    if class_name(estimator) not in ("Pipeline", "TransformedTargetRegressor"):
        return estimator
    if not parts(estimator):
        raise ArgumentError("the pipeline has no step, so its number of features is not known")
    return first_step(parts(estimator)[0][1])


def last_step(estimator: Any) -> Any:
    """The estimator that ends a pipeline."""
    return last_step(parts(estimator)[-1][1]) if class_name(estimator) == "Pipeline" else estimator


def applied(estimator: Any, x: Ref, weights: Weights) -> Ref:
    """The estimator's transform, predictions or scores of one sample."""

    def within(name: str, part: Any, value: Ref) -> Ref:
        with weights.builder.scope(name):
            return applied(part, value, weights)

    match name := class_name(estimator):
        case "Pipeline" | "RANSACRegressor":
            for step in parts(estimator):
                x = within(*step, x)
            return x
        case "ColumnTransformer":
            factors, blocks = estimator.transformer_weights or {}, []
            for group, part, columns in _column_groups(estimator):
                block = within(group, part, nd.index_select(x, 0, columns))
                blocks.append(block * factors[group] if group in factors else block)
            if not blocks:
                raise ArgumentError("a ColumnTransformer drops every column")
            return nd.concat(blocks)
        case "TransformedTargetRegressor":
            y = within("regressor", estimator.regressor_, x)
            return _inverted("transformer", estimator.transformer_, y, weights)
        case "MultiOutputRegressor":
            return nd.concat([within(*part, x) for part in parts(estimator)])
        case "FunctionTransformer":  # the identity, which "passthrough" becomes when it is fitted
            return x
    if name in TRANSFORMERS:
        return TRANSFORMERS[name].transform(estimator, x, weights)
    return predicted(estimator, x, weights)


def _inverted(name: str, transformer: Any, y: Ref, weights: Weights) -> Ref:
    with weights.builder.scope(name):
        if class_name(transformer) == "FunctionTransformer":
            return next(f for entry, f in _INVERSE_FUNCTIONS if entry is transformer.inverse_func)(
                y
            )
        if class_name(transformer) == "Pipeline":
            for step, part in reversed(parts(transformer)):
                y = _inverted(step, part, y, weights)
            return y
        return TRANSFORMERS[class_name(transformer)].inverse_transform(transformer, y, weights)


def _column_groups(transformer: Any) -> list[tuple[str, Any, IndexArray]]:
    """The parts that give any column, the remainder among them, with the columns that they read."""
    groups = [
        (name, part, _positions(transformer, columns))
        for name, part, columns in transformer.transformers_
        if part != "drop"
    ]
    return [group for group in groups if group[2].size]


def _positions(transformer: Any, columns: Any) -> IndexArray:
    """Columns given as numbers, names, a mask or a slice of either."""
    places = {name: n for n, name in enumerate(getattr(transformer, "feature_names_in_", ()))}
    if not isinstance(columns, slice):
        columns = [places.get(column, column) for column in np.ravel(columns).tolist()]
    elif isinstance(columns.start, str) or isinstance(columns.stop, str):
        stop = None if columns.stop is None else places[columns.stop] + 1  # as pandas includes it
        columns = slice(places.get(columns.start), stop, columns.step)
    return np.asarray(np.arange(transformer.n_features_in_)[columns])
