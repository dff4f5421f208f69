"""The operators of the `ai.onnx.ml` domain with which skl2onnx writes scalers and linear models."""

from math import isnan

import numpy as np

import ncet_dsl as nd
from ncet_dsl.arrays import Array
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import FormatError, UnsupportedOperatorError
from ncet_import.onnx_reader.model.tensors import FLOAT32
from ncet_import.onnx_reader.nodes.call import Call
from ncet_import.onnx_reader.nodes.registry import convert_as, converts, ends_pattern
from ncet_import.onnx_reader.nodes.values import OnnxNode, Value, literal, value_of


def _numbers(call: OnnxNode, name: str, default: float | None = None) -> Array:
    numbers = call.attribute(name, default)
    if numbers is None:
        raise FormatError(f"it has no {name}")
    return np.array(numbers, np.float64)


def _in_float32(ref: Ref, rank: int) -> Value:
    """These operators give float32 whatever they are given."""
    return value_of(ref, rank, FLOAT32)


@converts("ai.onnx.ml::Scaler")
def scaler(call: Call) -> Value:
    offset, scale = _numbers(call, "offset", 0.0), _numbers(call, "scale", 1.0)
    return _in_float32((call.x.ref - offset) * scale, call.x.rank)


@converts("ai.onnx.ml::Imputer")
def imputer(call: Call) -> Value:
    call.ignore("imputed_value_floats")  # no real number is missing
    if not isnan(call.attribute("replaced_value_float", 0.0)):
        raise UnsupportedOperatorError("it is implemented for missing values that are NaN.")
    return call.x


@converts("ai.onnx.ml::Normalizer")
def normalizer(call: Call) -> Value:
    x, norm = call.x.with_axes(1), call.choice("norm", "MAX", "L1", "L2")
    if norm == "L1" and _is_distribution(call.x):
        return _in_float32(x, call.x.rank)
    if norm == "L2":
        return _in_float32(x / nd.sqrt(nd.sum(nd.square(x), -1, True)), call.x.rank)
    size = nd.amax(x, -1, True) if norm == "MAX" else nd.sum(nd.abs(x), -1, True)
    return _in_float32(x / size, call.x.rank)


def _is_distribution(value: Value) -> bool:
    """Whether a classifier's scores are positive and sum to 1 already."""
    if (classifier := value.made_by("ai.onnx.ml::LinearClassifier")) is None:
        return False
    link = classifier.attribute("post_transform")
    if link == "LOGISTIC" and value.shape[-1] == 2:
        pairs = (_numbers(classifier, name, 0.0) for name in ("coefficients", "intercepts"))
        return all(not pair.reshape(min(pair.size, 2), -1).sum(axis=0).any() for pair in pairs)
    return bool(link == "SOFTMAX")


@converts("ai.onnx.ml::ArrayFeatureExtractor")
def columns(call: Call) -> Value:
    indices = literal(call.builder, np.asarray(call.constant(1, "indices")).ravel())
    chosen = convert_as(call, "Gather", [call.x, indices], axis=-1)
    return call.result(chosen.ref, max(chosen.rank, 2))


@converts("ai.onnx.ml::FeatureVectorizer")
def joined_features(call: Call) -> Value:
    call.choice("inputdimensions", [value.shape[-1] for value in call.operands])
    return _in_float32(convert_as(call, "Concat", call.operands, axis=-1).ref, 2)


def _linear_scores(call: Call, count: int) -> Ref:
    weight = _numbers(call, "coefficients")
    if weight.size != count * call.x.shape[-1]:
        raise UnsupportedOperatorError(
            f"it is implemented with one row of coefficients for each of its {count} scores."
        )
    bias = np.broadcast_to(_numbers(call, "intercepts", 0.0), count)
    scores = nd.linear(call.x.with_axes(1), weight.reshape(count, -1), bias)
    link = call.choice("post_transform", "NONE", "LOGISTIC", "SOFTMAX")
    if link == "NONE":
        return scores
    return nd.sigmoid(scores) if link == "LOGISTIC" else nd.softmax(scores, -1)


@converts("ai.onnx.ml::LinearRegressor")
def linear_regressor(call: Call) -> Value:
    return _in_float32(_linear_scores(call, call.attribute("targets", 1)), 2)


@converts("ai.onnx.ml::LinearClassifier")
def linear_classifier(call: Call) -> list[Value]:
    call.ignore("multi_class")  # it says how the model was trained
    labels = [*call.attribute("classlabels_ints", ()), *call.attribute("classlabels_strings", ())]
    if call.uses_output(0):
        raise UnsupportedOperatorError(
            f"only its scores are implemented, not its label {call.node.output[0]!r}. Choose the "
            "scores with from_onnx(outputs=...)."
        )
    return [Value(), _in_float32(_linear_scores(call, len(labels)), 2)]


@converts("ai.onnx.ml::SVMRegressor")
def support_vector_regressor(call: Call) -> Value:
    call.choice("kernel_type", "LINEAR")
    call.choice("post_transform", "NONE")
    call.choice("one_class", 0)
    call.ignore("kernel_params")  # a linear kernel has none
    x = call.x.with_axes(1)
    if count := call.attribute("n_supports", 0):
        x = nd.linear(x, _numbers(call, "support_vectors").reshape(count, -1))
    return _in_float32(nd.linear(x, _numbers(call, "coefficients")[None], _numbers(call, "rho")), 2)


@ends_pattern("Concat")
def both_probabilities(call: Call) -> Value | None:
    """`[1 - sigmoid(z), sigmoid(z)]` as one curve, which a search can strip from the logits."""
    if len(call.operands) != 2:
        return None
    first, second = call.operands
    rest, sigmoid = first.made_by("Sub"), second.made_by("Sigmoid")
    if not (rest and sigmoid and rest.operand(1) is second and first.shape == second.shape):
        return None
    if rest.x.scalar() != 1:
        return None
    call.freeze(rest.x)
    logits = [convert_as(call, "Neg", [sigmoid.x]), sigmoid.x]
    joined = convert_as(call, "Concat", logits, axis=call.attribute("axis"))
    return call.result(nd.sigmoid(joined.ref), joined.rank)
