"""Multi-layer perceptrons and linear models."""

from collections.abc import Callable
from typing import Any

import numpy as np

import ncet_dsl as nd
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import UnsupportedOperatorError
from ncet_import.scikit_learn.transformers import Weights

_PERCEPTRONS = ("MLPRegressor", "MLPClassifier")
_LINEAR = frozenset(
    """
    ARDRegression BayesianRidge ElasticNet ElasticNetCV GammaRegressor HuberRegressor Lars LarsCV
    Lasso LassoCV LassoLars LassoLarsCV LassoLarsIC LinearRegression LinearSVC LinearSVR
    LogisticRegression LogisticRegressionCV MultiTaskElasticNet MultiTaskElasticNetCV MultiTaskLasso
    MultiTaskLassoCV OrthogonalMatchingPursuit OrthogonalMatchingPursuitCV
    PassiveAggressiveClassifier PassiveAggressiveRegressor Perceptron PoissonRegressor
    QuantileRegressor Ridge RidgeCV RidgeClassifier RidgeClassifierCV SGDClassifier SGDRegressor
    TheilSenRegressor TweedieRegressor
    """.split()  # noqa: SIM905
)
PREDICTORS = _LINEAR.union(_PERCEPTRONS)
_ACTIVATIONS: dict[str, Callable[[Ref], Ref]] = {
    "identity": lambda x: x,
    "relu": nd.relu,
    "tanh": nd.tanh,
    "logistic": nd.sigmoid,
}


def predicted(model: Any, x: Ref, weights: Weights) -> Ref:
    """A regressor's predictions, or a classifier's scores before any sigmoid or softmax."""
    if type(model).__name__ in _PERCEPTRONS:
        for layer, (matrix, bias) in enumerate(zip(model.coefs_, model.intercepts_, strict=True)):
            x = _ACTIVATIONS[model.activation](x) if layer else x
            with weights.builder.scope(f"layer{layer}"):
                x = _linear(x, matrix.T, bias, weights)
        return nd.exp(x) if model.out_activation_ == "exp" else x
    matrix = model.coef_.toarray() if hasattr(model.coef_, "toarray") else model.coef_
    x = _linear(x, np.atleast_2d(matrix), model.intercept_, weights)
    return nd.exp(x) if _has_log_link(model) else x


def _linear(x: Ref, matrix: Any, bias: Any, weights: Weights) -> Ref:
    weight = weights("weight", matrix, trainable=True)
    return nd.linear(x, weight, weights("bias", np.broadcast_to(bias, len(matrix)), trainable=True))


def _has_log_link(model: Any) -> bool:
    if type(model).__name__ == "TweedieRegressor":
        return bool(model.link == "log" or (model.link == "auto" and model.power > 0))
    return type(model).__name__ in ("PoissonRegressor", "GammaRegressor")


def probabilities_of(classifier: Any, scores: Ref) -> Ref:
    """What `predict_proba` makes of the scores."""
    name = type(classifier).__name__
    is_one_against_rest = name == "SGDClassifier" and classifier.loss == "log_loss"
    if not (name.startswith(("MLP", "LogisticRegression")) or is_one_against_rest):
        raise UnsupportedOperatorError(
            f"the probabilities of this {name} are not implemented, only those of MLPClassifier, "
            "LogisticRegression and SGDClassifier(loss='log_loss'). Import its scores instead."
        )
    if scores.shape == (1,):
        return nd.sigmoid(nd.concat([-scores, scores]))
    if is_one_against_rest:
        each = nd.sigmoid(scores)
        return each / nd.sum(each)
    is_multi_label = getattr(classifier, "out_activation_", "") == "logistic"
    return nd.sigmoid(scores) if is_multi_label else nd.softmax(scores)
