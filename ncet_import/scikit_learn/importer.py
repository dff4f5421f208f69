"""`from_sklearn`."""

from dataclasses import replace
from typing import Any

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.dsl.builder import Builder
from ncet_dsl.errors import ArgumentError, UnsupportedOperatorError
from ncet_dsl.extras import require
from ncet_dsl.ir.graph import Graph
from ncet_dsl.options import checked
from ncet_import.scikit_learn.composites import (
    all_parts,
    applied,
    class_name,
    first_step,
    is_implemented,
    last_step,
)
from ncet_import.scikit_learn.predictors import PREDICTORS, probabilities_of
from ncet_import.scikit_learn.transformers import TRANSFORMERS, Weights
from ncet_import.selfcheck import self_check


@checked
def from_sklearn(estimator: object, *, probabilities: bool = False) -> Graph:
    """Import a fitted scikit-learn estimator, and check the result against it.

    It takes `MLPRegressor`, `MLPClassifier`, the linear models, the affine scalers and `PCA`, alone
    or within `Pipeline`, `ColumnTransformer`, `TransformedTargetRegressor` and
    `MultiOutputRegressor`. It needs the `sklearn` extra.

    Args:
        estimator: The estimator. Its weights are copied.
        probabilities: For a classifier, give `predict_proba` in place of its scores.

    Returns:
        A graph from the vector `input`, the features in the order that they were fitted in, to the
        vector `output`: a regressor's `predict`, a transformer's `transform`, or a classifier's
        scores before any sigmoid or softmax. A binary classifier has one score, which is positive
        for `classes_[1]`.

    Raises:
        ArgumentError: It is not an estimator, or it is not fitted.
        UnsupportedOperatorError: Some parts are not implemented. All are named.
        GraphCaptureError: The graph differs from the estimator.
    """
    base = require("sklearn.base", "sklearn")
    if not isinstance(estimator, base.BaseEstimator):
        raise ArgumentError(
            f"from_sklearn takes a fitted scikit-learn estimator, not {type(estimator).__name__}"
        )
    _refuse_unknown_parts(estimator)
    if probabilities and not base.is_classifier(estimator):
        raise ArgumentError(f"probabilities=True needs a classifier, not {estimator!r:.200}")
    # The trial inputs can lie far from the data, where a later step hides an earlier one's error.
    for path, part, _ in all_parts(estimator):
        if path and (class_name(part) in TRANSFORMERS or class_name(part) in PREDICTORS):
            _imported(part, probabilities=False)
    return _imported(estimator, probabilities=probabilities)


def _refuse_unknown_parts(estimator: Any) -> None:
    validation, lines = require("sklearn.utils.validation", "sklearn"), []
    for path, part, is_inverted in all_parts(estimator):
        name = type(part).__name__ + (f" {path!r}" if path else "")
        if not is_implemented(part, is_inverted):
            lines.append(f"\n- {name} is not implemented{_hint(part, is_inverted)}")
        elif class_name(part) != "Pipeline":
            try:
                validation.check_is_fitted(part)
            except validation.NotFittedError:
                raise ArgumentError(f"{name} is not fitted: call fit first") from None
    if lines:
        raise UnsupportedOperatorError(
            f"the estimator cannot be imported:{''.join(lines)}\nMulti-layer perceptrons, linear "
            "models, StandardScaler, MinMaxScaler, MaxAbsScaler, RobustScaler and PCA are. Import "
            "those steps alone, as in pipeline[1:], and write the others with the builder."
        )


def _hint(part: Any, is_inverted: bool) -> str:
    if hasattr(part, "best_estimator_"):
        return ": pass its best_estimator_."
    if class_name(part) == "FunctionTransformer":
        function = part.inverse_func if is_inverted else part.func
        return f" for the function {getattr(function, '__name__', function)}."
    if known := [
        kind for kind in type(part).__mro__ if kind.__name__ in PREDICTORS | {*TRANSFORMERS}
    ]:
        return f": a subclass of {known[0].__name__} may compute anything."
    return "."


def _imported(estimator: Any, *, probabilities: bool) -> Graph:
    builder, last = Builder(), last_step(estimator)
    weights = Weights(builder)
    result = applied(
        estimator, builder.input("input", (first_step(estimator).n_features_in_,)), weights
    )
    if hasattr(last, "classes_"):
        # A perceptron shows its scores only through its probabilities.
        shows_scores = hasattr(last, "decision_function") and not probabilities
        method = "decision_function" if shows_scores else "predict_proba"
    else:
        method = "transform" if hasattr(last, "transform") else "predict"
    shown = probabilities_of(last, result) if method == "predict_proba" else result
    graph = replace(builder.build(output=shown), source_dtype=weights.dtype)
    self_check(graph, lambda inputs: {"output": _run(estimator, method, inputs["input"])})
    if shown is result or probabilities:
        return graph
    return replace(builder.build(output=result), source_dtype=weights.dtype)


def _run(estimator: Any, method: str, samples: Array) -> Array:
    table: Any = samples.copy()  # a scaler with copy=False writes into it
    if (names := getattr(first_step(estimator), "feature_names_in_", None)) is not None:
        table = require("pandas", "sklearn").DataFrame(table, columns=names)
    with np.errstate(all="ignore"):
        return np.asarray(getattr(estimator, method)(table), np.float64)
