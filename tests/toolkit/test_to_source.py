"""A graph as typed source, which is run and compared with the graph or the model."""

import ast
import io
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import ncet_dsl as nd
import ncet_import as ni
from ncet_dsl.ir.operator import OPERATORS
from ncet_import.cli import main
from tests.support.every_operator import every_operator
from tests.support.static_checking import Project
from tests.support.torch_models import Formula, assert_equals_torch, weight


def built(source):
    names = {}
    exec(compile(source, "generated.py", "exec"), names)
    return names["build"]()


def written(graph):
    """The graph's source, after checking that it gives the graph again."""
    source = nd.to_source(graph)
    again = ni.load_weights(built(source), graph.parameters) if graph.parameters else built(source)
    assert again.input_shapes == graph.input_shapes and again.source_dtype == graph.source_dtype
    assert list(again.output_shapes.items()) == list(graph.output_shapes.items())
    random = np.random.default_rng(0)
    inputs = [random.normal(size=(3, *shape)) for shape in graph.input_shapes.values()]
    for ours, theirs in zip(again.run(*inputs).values(), graph.run(*inputs).values(), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12, atol=1e-12)
    return source


def classes(source):
    return [node.name for node in ast.parse(source).body if isinstance(node, ast.ClassDef)]


class Residual(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        self.conv, self.bn = nn.Conv2d(before, after, 3, after // before, 1), nn.BatchNorm2d(after)
        self.down = nn.Conv2d(before, after, 1, 2) if after > before else nn.Identity()

    def forward(self, x):
        return (self.bn(self.conv(x)) + self.down(x)).relu()


class SmallResNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stages = nn.Sequential(Residual(1, 2), Residual(2, 2), Residual(2, 4), Residual(4, 4))
        self.head = nn.Sequential(nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(), nn.Linear(4, 3))

    def forward(self, image):
        return {"logits": self.head(self.stages(image))}


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.LSTMCell(2, 3)
        self.layers = nn.ModuleList(nn.Linear(3, 3) for _ in range(5))

    def forward(self, steps, h):
        state = h, -h
        for t in range(6):
            state = self.cell(steps[:, t], state)
        x = state[0]
        for layer in self.layers[:-1]:
            x = layer(x).tanh() + h
        return self.layers[-1](x), state[1]


def transformer():
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    return nn.TransformerEncoder(layer, 3, enable_nested_tensor=False)


def tied():
    def forward(model, x):
        return F.linear(model.parts["a b"](model.encoder(x)), model.encoder.weight.T)[
            :, model.order
        ]

    parts = nn.ModuleDict({"a b": nn.Sequential(nn.PReLU(), nn.Mish()), "unused": nn.Linear(1, 1)})
    return Formula(
        forward, encoder=nn.Linear(4, 3), parts=parts, order=nn.Buffer(torch.tensor([1, 0]))
    )


def with_a_gradient():
    def forward(model, x):
        slope = torch.func.grad(lambda z: model.net(z).sum())(x)
        return torch.where((x > 0) ^ (slope > 0), slope, x.floor() * model.gain)

    return Formula(forward, net=nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.ReLU()), gain=weight())


MODELS = {
    "resnet": (SmallResNet, [(1, 8, 8)]),
    "recurrent": (Recurrent, [(6, 2), (3,)]),
    "transformer": (transformer, [(5, 4)]),
    "tied": (tied, [(4,)]),
    "gradient": (with_a_gradient, [(2,)]),
    "chain": (lambda: nn.Sequential(nn.Conv2d(1, 4, 1), nn.PixelShuffle(2), nn.ELU()), [(1, 3, 2)]),
}


@pytest.fixture(scope="module")
def sources():
    torch.manual_seed(0)
    found = {}
    for name, (make, shapes) in MODELS.items():
        found[name] = written(ni.from_torch(model := make().eval(), *shapes))
        assert_equals_torch(ni.load_weights(built(found[name]), model), model)
    return found | {"operators": written(replace(every_operator(), domain={}))}


def test_every_operator_is_covered(sources):
    kinds = {node.operator.kind for node in built(sources["operators"]).nodes}
    ours = {kind for kind, cls in OPERATORS.items() if cls.__module__.startswith("ncet_dsl.")}
    assert kinds >= ours


def test_the_source_passes_mypy_which_follows_its_shapes(sources, tmp_path):
    wrong = sources["resnet"].replace("Linear(4, 3)", "Linear(5, 3)")
    found = Project(tmp_path).check(
        {f"s_{name}": text for name, text in sources.items()} | {"wrong": wrong}
    )
    assert list(found) == ["wrong"]


def test_blocks_that_differ_in_size_share_a_class(sources):
    assert len(classes(sources["resnet"])) == 3
    assert sources["resnet"].count("Conv2d(") == 3
    assert 'x: Float[Ref, "channels h w"]' in sources["resnet"]


def test_repeats_are_written_once(sources):
    assert sources["transformer"].count("nd.softmax") == 1
    assert (
        "for _ in range(3)" in sources["transformer"] and "np.array" not in sources["transformer"]
    )
    assert "for layer in self.layers[:-1]:" in sources["recurrent"]
    assert sources["recurrent"].count("self.weight_hh,") <= 2
    assert all(len(line) <= 100 for text in sources.values() for line in text.splitlines())


def test_it_holds_no_weights():
    first, second = (nd.to_source(ni.from_torch(nn.Linear(3, 2), (3,))) for _ in range(2))
    assert first == second and '"input"' in first


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("has_scopes", [True, False])
def test_the_blocks_of_an_onnx_file(has_scopes):
    def forward(model, x):
        return model.last(x + model.first(x).relu()).tanh()

    blocks = [Formula(forward, first=nn.Linear(n, n), last=nn.Linear(n, n + 1)) for n in (2, 3, 4)]
    file = io.BytesIO()
    torch.onnx.export(nn.Sequential(*blocks), (torch.zeros(1, 2),), file, dynamo=False)
    model = onnx.load_from_string(file.getvalue())
    for node in model.graph.node:
        node.name = node.name if has_scopes else ""
    assert classes(written(ni.from_onnx(model))) == ["Block"]


HOSTILE = [
    '"""\nraise SystemExit\n"""', "a\\", "{} {0}", "class", "nd", "self", "forward", "__init__",
    "1", "a..b", ".", "x\u2028y\x00", "\ufb01", "名前", "Linear", "a'b", "h", "eval",
]  # fmt: skip


@pytest.mark.parametrize("name", HOSTILE)
def test_the_users_text_stays_text(name):
    b = nd.Builder()
    x = b.input(name, (2,))
    with b.scope(f"{name}!"), b.scope(name):
        x = nd.layers.Linear(2, 2, name=f"{name}?")(x) * b.param(name, (2,))
    with b.scope("plain"):
        x = nd.relu(x + b.param(name, (2,)))
    graph = b.build({f"{name}#": x})
    store = type(graph.parameters)(graph.parameters, fixed=[f"plain.{name}"])
    source = written(replace(graph, parameters=store))
    assert set(built(source).parameters) == set(graph.parameters)
    assert not any(isinstance(node, ast.Raise) for node in ast.walk(ast.parse(source)))
    source.encode()


def random_graph(random):
    """Repeats of a random stretch of code, in random scopes, with values that live long."""
    b = nd.Builder()
    values = [b.input("x", (3,)), b.input("u", (3,))]
    layers = [
        nd.layers.Linear(3, 3, name=name) for name in ("a.0", "a.1", "a.2", "a.3", "b", "c.d")
    ]
    for _ in range(3):
        stretch = [
            (random.integers(6), *random.integers(1, 5, 2)) for _ in range(random.integers(1, 5))
        ]
        fixed, scope = values[-1], random.choice(["", "", "a", "c", "e.0", "e.1"])
        for turn in range(random.integers(1, 5)):
            with b.at(None, scope=str(scope)):
                for kind, i, j in stretch:
                    x, y = values[-min(i, len(values))], values[-min(j, len(values))]
                    layer = layers[turn if kind == 0 else 4 + j % 2]
                    with b.at(None, scope=""):
                        layer.declare(b)
                    choices = [
                        layer(x),
                        layer(y),
                        nd.tanh(x - y),
                        x * fixed[turn % 3],
                        -x,
                        nd.sin(x / 2 + y),
                    ]
                    values.append(choices[kind])
    return b.build(y=values[-1], z=values[-2], again=values[random.integers(2, len(values))])


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs(seed):
    written(random_graph(np.random.default_rng(seed)))


@pytest.mark.parametrize("seed", range(20))
def test_tables_of_indices(seed):
    random = np.random.default_rng(seed)
    table = (
        np.arange(120).reshape(random.permutation([2, 3, 4, 5])).transpose(random.permutation(4))
    )
    table = table[
        tuple(slice(random.integers(2), None, random.choice([1, 1, 1, 2, -1])) for _ in range(4))
    ]
    b = nd.Builder()
    written(b.build(y=nd.take(b.input("x", (10, 12)), table.reshape(len(table), -1))))


def test_outputs_of_every_kind_and_named_values():
    b = nd.Builder()
    x, gain = b.input("x", (2,)), b.param("gain", (2,), trainable=False)
    b.input("unused", ())
    hidden = (x * np.float32([0.1, 0.7])).named("hidden")
    graph = b.build(
        same=x, gain=gain, two=b.const(2.0), square=gain * gain, y=-hidden, z=1 - hidden
    )
    again = built(written(graph))
    assert "hidden" in again and again.parameters.buffers == {"gain"}


class Scaled(nd.Operator, kind="scaled_in_source"):
    gains: tuple[float, ...]

    def shape(self, *shapes):
        return shapes[0]

    def evaluate(self, *values):
        return values[0] * sum(self.gains)

    def lower(self, target, *operands):
        return target.affine([target.scaled(operands[0], sum(self.gains))])


def test_an_operator_of_the_users():
    b = nd.Builder()
    assert "Scaled(gains=(2.0,))" in written(
        b.build(y=nd.apply(Scaled((2.0,)), b.input("x", (2,))))
    )


def test_what_cannot_be_written_is_refused():
    b = nd.Builder()
    graph = b.build(y=nd.linear(b.input("x", (200,)), np.sin(np.arange(40_000)).reshape(200, 200)))
    with pytest.raises(nd.ResourceLimitError, match=r"(?s)named parameter.*test_to_source\.py"):
        nd.to_source(graph)
    with pytest.raises(nd.GraphError, match="pruned"):
        nd.to_source(every_operator())


def test_the_command(tmp_path, capsys):
    b = nd.Builder()
    graph = b.build(y=nd.layers.MLP([2, 3, 1])(b.input("x", (2,))))
    nd.save(graph, network := tmp_path / "net.ncet")
    assert main(["source", str(network)]) == 0
    assert capsys.readouterr().out == nd.to_source(graph)
    assert main(["source", str(network), str(tmp_path / "net.py")]) == 0
    assert (tmp_path / "net.py").read_text() == nd.to_source(graph)
    assert main(["source", str(network), str(tmp_path / "other.onnx")]) == 2


@pytest.mark.filterwarnings("error")
def test_a_causal_mask_and_an_outer_difference_need_no_table_and_give_no_warning():
    def attention(x):
        later = torch.full((150, 150), -torch.inf).triu(1)
        return (x[:, :, None] - x[:, None, :] + later).softmax(-1)

    assert "np.array" not in written(ni.from_torch(attention, (150,)))
