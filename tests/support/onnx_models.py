"""Small ONNX models from text, and onnxruntime as the judge of them."""

import numpy as np
import onnx
import onnxruntime

import ncet_import as ni


def weights(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def model_of(inputs, body, outputs="float[?] y", *, opset=18, **initializers):
    """A model in ONNX's text syntax. Lists become int64 initializers, floats float32 ones."""
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": {opset}]> g ({inputs}) => ({outputs}) {{ {body} }}'
    )
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    for name, value in initializers.items():
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def assert_imports(model, *, low=-3.0, high=3.0, **options):
    """Import the model, compare it with onnxruntime on one new sample, and give the graph."""
    graph, session = ni.from_onnx(model, **options), session_of(model)
    random = np.random.default_rng(7)
    samples, feeds = {}, {}
    for port in session.get_inputs():
        dtype = np.float64 if "double" in port.type else np.float32
        samples[port.name] = random.uniform(low, high, graph.input_shapes[port.name]).astype(dtype)
        shape = [size if isinstance(size, int) else 1 for size in port.shape]
        feeds[port.name] = samples[port.name].reshape(shape)
    for ours, theirs in zip(graph.run(samples).values(), session.run(None, feeds), strict=True):
        assert np.squeeze(ours).shape == np.squeeze(theirs).shape
        np.testing.assert_allclose(ours.ravel(), theirs.ravel(), rtol=1e-4, atol=1e-4)
    return graph


def kinds(graph):
    """The kinds of the nodes that compute on an input."""
    return [n.operator.kind for n in graph.nodes if n.operands and graph.depends_on_input(n.name)]
