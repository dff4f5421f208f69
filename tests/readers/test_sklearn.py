"""scikit-learn estimators, imported directly and as skl2onnx writes them."""

import numpy as np
import pandas as pd
import pytest
import skl2onnx
from sklearn import linear_model as lm
from sklearn import preprocessing as pre
from sklearn.base import clone, is_classifier
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor, make_column_selector
from sklearn.decomposition import PCA, IncrementalPCA
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.svm import SVR, LinearSVC, LinearSVR
from sklearn.tree import DecisionTreeRegressor

import ncet_dsl as nd
import ncet_import as ni
from tests.support.onnx_models import kinds, session_of

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

UNIT = np.random.default_rng(0).normal(size=(40, 4))
X = UNIT * [1, 20, 0.1, 3] + [0, 300, 5, -2]
FAR = 2.5 * X[:9] - 1.5 * X.mean(0)  # outside the data, where clipping acts
TABLE = pd.DataFrame(X, columns=["load", "wind", "price", "hour"])
Y = UNIT @ [1, 2, -1, 0.5]
PAIR, POSITIVE = np.c_[Y, 50 - 3 * UNIT[:, 0]], np.exp(Y / 4)
BINARY, TAGS = (Y > 0) * 1, (UNIT[:, :3] > 0) * 1
NAMES = np.array(["low", "mid", "high"])[np.digitize(Y, [-1, 1])]


def regressor(**options):
    return MLPRegressor(hidden_layer_sizes=(5, 3), max_iter=3, random_state=0, **options)


def classifier():
    return MLPClassifier(hidden_layer_sizes=(5,), max_iter=3, random_state=0)


def scaled(*steps):
    return make_pipeline(pre.StandardScaler(), *steps)


def output(graph, samples=FAR):
    return graph.run(np.asarray(samples))["output"]


def assert_close(ours, theirs, tolerance=1e-9):
    theirs = np.reshape(theirs, (len(ours), -1))
    np.testing.assert_allclose(ours.reshape(theirs.shape), theirs, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("estimator", "target"),
    [
        *((scaled(regressor(activation=a)), Y) for a in ("relu", "tanh", "logistic", "identity")),
        (scaled(regressor()), PAIR),
        (scaled(regressor(loss="poisson")), POSITIVE),
        (lm.LinearRegression(fit_intercept=False), PAIR),
        (lm.Lasso(0.01), Y),
        (lm.BayesianRidge(), Y),
        (lm.RANSACRegressor(random_state=0), PAIR),
        (scaled(lm.SGDRegressor()), Y),
        (scaled(lm.PoissonRegressor()), POSITIVE),
        (scaled(lm.TweedieRegressor(power=0)), Y),
        (scaled(MultiOutputRegressor(LinearSVR())), PAIR),
        (Pipeline([("no", "passthrough"), ("in", scaled(PCA(3))), ("out", scaled(lm.Ridge()))]), Y),
        (TransformedTargetRegressor(lm.Ridge()), Y),
        (TransformedTargetRegressor(scaled(regressor()), transformer=pre.MinMaxScaler()), PAIR),
        (TransformedTargetRegressor(transformer=scaled(PCA(whiten=True))), PAIR),
        (scaled(TransformedTargetRegressor(func=np.log1p, inverse_func=np.expm1)), POSITIVE),
    ],
)
def test_regressors(estimator, target):
    graph = ni.from_sklearn(estimator.fit(X, target))
    assert graph.output_shapes == {"output": (target[0].size,)}
    assert_close(output(graph), estimator.predict(FAR))


@pytest.mark.parametrize(
    "transformer",
    [
        pre.StandardScaler(with_mean=False),
        pre.StandardScaler(with_std=False, copy=False),
        pre.RobustScaler(),
        pre.RobustScaler(with_centering=False, with_scaling=False),
        pre.MinMaxScaler((-1, 2), clip=True),
        pre.MaxAbsScaler(),
        PCA(2, whiten=True),
        IncrementalPCA(3),
    ],
)
def test_transformers(transformer):
    graph = ni.from_sklearn(transformer.fit(X.copy()))
    assert_close(output(graph), transformer.transform(FAR.copy()))


@pytest.mark.parametrize(
    "columns",
    [
        ["price", "load"],
        [-1, 0],
        slice("wind", "price"),
        slice(1, None, 2),
        [True, False, False, True],
        make_column_selector("ind|our"),
        [],
    ],
)
@pytest.mark.parametrize("remainder", ["drop", "passthrough", pre.MinMaxScaler()])
def test_columns_of_a_table(columns, remainder):
    groups = [("a", scaled(), columns), ("b", "passthrough", ["load"]), ("c", "drop", ["wind"])]
    step = ColumnTransformer(groups, remainder=remainder, transformer_weights={"b": 3.0})
    graph = ni.from_sklearn(step.fit(TABLE))
    assert_close(output(graph, TABLE), step.transform(TABLE))


def test_named_columns_in_a_later_step_beside_dropped_text():
    table = TABLE.assign(site="north")
    first = ColumnTransformer([("text", "drop", ["site"])], remainder=pre.StandardScaler())
    second = ColumnTransformer([("two", PCA(1), ["remainder__wind", "remainder__hour"])])
    pipeline = make_pipeline(first, second, regressor()).set_output(transform="pandas")
    graph = ni.from_sklearn(pipeline.fit(table, Y))
    assert_close(output(graph, np.c_[X, Y]), pipeline.predict(table))


@pytest.mark.parametrize(
    "model", [classifier(), lm.LogisticRegression(), lm.SGDClassifier("log_loss", random_state=0)]
)
@pytest.mark.parametrize(("target", "count"), [(BINARY, 1), (NAMES, 3)])
def test_classifiers(model, target, count):
    pipeline = scaled(clone(model)).fit(X, target)
    graph = ni.from_sklearn(pipeline)
    scores = output(graph, X)
    assert scores.shape == (len(X), count) and nd.check_support(graph, "milp") == ()
    chosen = (scores[:, 0] > 0) * 1 if count == 1 else scores.argmax(1)
    assert list(pipeline.classes_[chosen]) == list(pipeline.predict(X))
    assert_close(
        output(ni.from_sklearn(pipeline, probabilities=True), X), pipeline.predict_proba(X)
    )


@pytest.mark.parametrize("model", [classifier(), lm.RidgeClassifier()])
def test_several_labels_at_once(model):
    pipeline = scaled(model).fit(X, TAGS)
    assert np.array_equal(output(ni.from_sklearn(pipeline), X) > 0, pipeline.predict(X))


def test_a_model_that_was_fitted_in_float32():
    pipeline = scaled(PCA(3), regressor()).fit(X.astype(np.float32), Y)
    graph = ni.from_sklearn(pipeline)
    assert graph.source_dtype == "float32"
    assert_close(output(graph), pipeline.predict(FAR), 1e-5)


def test_the_graph_keeps_the_weights_that_it_was_made_with():
    model = lm.Ridge().fit(X, Y)
    graph, before = ni.from_sklearn(model), model.predict(FAR)
    model.coef_[:] = 0
    assert_close(output(graph), before)


class Doubled(lm.Ridge):
    def predict(self, X):
        return 2 * super().predict(X)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (
            make_pipeline(pre.PolynomialFeatures(), scaled(DecisionTreeRegressor())),
            r"(?s)PolynomialFeatures 'polynomialfeatures'.*'pipeline.decisiontreeregressor'",
        ),
        (ColumnTransformer([("a", pre.Normalizer(), [0])]), "Normalizer 'a'"),
        (make_pipeline(pre.FunctionTransformer(np.abs), lm.Ridge()), "function absolute"),
        (TransformedTargetRegressor(func=np.arcsinh, inverse_func=np.sinh), "function sinh"),
        (GridSearchCV(lm.Ridge(), {"alpha": [1]}, cv=2), "best_estimator_"),
        (Doubled(), "Doubled .* subclass of Ridge"),
    ],
)
def test_anything_else_is_refused_by_name(estimator, message):
    with pytest.raises(nd.UnsupportedOperatorError, match=message):
        ni.from_sklearn(estimator.fit(X, Y))


@pytest.mark.parametrize(
    ("estimator", "options", "message"),
    [
        ("model.pkl", {}, "not str"),
        (scaled(lm.Ridge()), {}, "StandardScaler 'standardscaler' is not fitted"),
        (ColumnTransformer([]), {}, "not fitted"),
        (lm.Ridge().fit(X, Y), {"probabilities": True}, "needs a classifier"),
    ],
)
def test_wrong_arguments(estimator, options, message):
    with pytest.raises(nd.ArgumentError, match=message):
        ni.from_sklearn(estimator, **options)


def test_a_classifier_without_probabilities():
    with pytest.raises(nd.UnsupportedOperatorError, match="probabilities of this LinearSVC"):
        ni.from_sklearn(LinearSVC().fit(UNIT, BINARY), probabilities=True)


def test_the_self_check_sees_a_step_that_a_later_one_hides():
    pipeline = scaled(regressor(activation="tanh")).fit(X + 1e6, Y)
    transform = pipeline[0].transform
    pipeline[0].transform = lambda x: transform(x) + 1
    with pytest.raises(nd.GraphCaptureError):
        ni.from_sklearn(pipeline)


@pytest.mark.parametrize(
    ("estimator", "target"),
    [
        (scaled(regressor()), PAIR),
        (make_pipeline(pre.MinMaxScaler(), pre.RobustScaler(), PCA(3), lm.Ridge()), PAIR),
        (make_pipeline(SimpleImputer(), pre.Normalizer(), LinearSVR()), Y),
        (make_pipeline(pre.Normalizer("l1"), pre.Normalizer("max"), SVR(kernel="linear")), Y),
        (ColumnTransformer([("a", scaled(), [3, 1])], remainder="passthrough"), Y),
        *((scaled(classifier()), target) for target in (BINARY, NAMES, TAGS)),
        *((scaled(lm.LogisticRegression()), target) for target in (BINARY, NAMES)),
        *((LinearSVC(), target) for target in (BINARY, NAMES)),
        (scaled(OneVsRestClassifier(lm.LogisticRegression())), NAMES),
        (scaled(lm.SGDClassifier("log_loss", alpha=0.1, random_state=0)), NAMES),
    ],
)
def test_what_skl2onnx_writes_by_default(estimator, target):
    samples = X.astype(np.float32)
    model = skl2onnx.to_onnx(estimator.fit(samples, target), samples[:1])
    theirs = session_of(model).run(None, {"X": samples})[-1]
    if isinstance(theirs, list):
        theirs = [[row[name] for name in estimator.classes_.tolist()] for row in theirs]
    graph = ni.from_onnx(model)
    assert graph.output_names == (model.graph.output[int(is_classifier(estimator))].name,)
    assert_close(*graph.run(samples).values(), theirs, 1e-4)


@pytest.mark.parametrize("model", [classifier(), lm.LogisticRegression()])
@pytest.mark.parametrize(("target", "link"), [(BINARY, "sigmoid"), (NAMES, "softmax")])
def test_an_exported_classifier_ends_in_one_link(model, target, link):
    exported = skl2onnx.to_onnx(clone(model).fit(UNIT, target), UNIT[:1].astype(np.float32))
    assert kinds(ni.from_onnx(exported))[-1] == link
    with pytest.raises(nd.LoweringError, match="outputs="):
        ni.from_onnx(exported, outputs=["output_label"])


def test_an_exported_table_has_an_input_for_each_column_of_numbers():
    table = TABLE.astype(np.float32).assign(site="north")
    step = ColumnTransformer([("a", scaled(), ["wind", "load"])])
    pipeline = make_pipeline(step, lm.Ridge()).fit(table, Y)
    graph = ni.from_onnx(skl2onnx.to_onnx(pipeline, table[:1]))
    assert graph.input_names == tuple(TABLE)
    assert_close(*graph.run(*X.T[..., None]).values(), pipeline.predict(table), 1e-4)


def test_a_sequence_of_scores_gives_an_output_for_each():
    model = MultiOutputClassifier(lm.LogisticRegression()).fit(UNIT, TAGS)
    results = ni.from_onnx(skl2onnx.to_onnx(model, UNIT[:1].astype(np.float32))).run(UNIT)
    assert list(results) == [f"probabilities.{n}" for n in range(3)]
    for ours, theirs in zip(results.values(), model.predict_proba(UNIT), strict=True):
        assert_close(ours, theirs, 1e-5)


def test_a_binary_classifier_is_robust_up_to_its_boundary():
    model = lm.LogisticRegression().fit(UNIT, BINARY)
    graph = ni.from_sklearn(model)
    distance = abs(model.decision_function(UNIT[:1])[0]) / np.abs(model.coef_).sum()
    claims = [nd.local_robustness(graph, UNIT[0], share * distance) for share in (0.99, 1.01)]
    assert [nd.verify(graph, claim).status for claim in claims] == ["holds", "violated"]
