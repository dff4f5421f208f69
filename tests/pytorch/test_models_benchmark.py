"""The judge of the model benchmark, and the ResNet that the import benchmark uses."""

import pytest

from examples.benchmarks import models
from examples.benchmarks.resnet import resnet18
from tests.support.torch_models import imported

FILE = """
import torch
from torch import nn

def model(middle, hook=None):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(2, 3), middle, nn.Linear(3, 2)).eval()
    if hook:
        net[0].register_forward_hook(lambda layer, x, y: hook(y))
    return net, [(2,)]

CASES = {"plain": lambda: model(nn.ReLU()), "hook": lambda: model(nn.ReLU(), lambda y: y + 1)}
REFUSE = {"gelu": lambda: model(nn.GELU()), "tanh": lambda: model(nn.ReLU(), torch.tanh)}
"""


@pytest.mark.filterwarnings("ignore")
def test_the_benchmark_tells_right_from_refused_and_wrong(tmp_path):
    pytest.importorskip("ncet")
    pytest.importorskip("omlt")
    file = tmp_path / "models.py"
    file.write_text(FILE)
    tasks = [models.Model(n, table, file) for table, ns in models.tables(file).items() for n in ns]
    answers = {tool: {t: models.prepare(tool, t)(60) for t in tasks} for tool in models.TOOLS}
    statuses = {tool: [a.status for a in found.values()] for tool, found in answers.items()}
    assert statuses["ncet-dsl"] == ["right", "right", "refused", "refused"]
    assert statuses["ncet"] == ["right", "wrong", "refused", "wrong"]
    assert statuses["omlt"][0] == "right"
    assert "ncet, wrong: hook, tanh" in models.report(answers)


def test_resnet_imports():
    graph = imported(resnet18(), (3, 32, 32), batch=2)
    assert graph.parameters["layer2.0.downsample.0.weight"].shape == (128, 64, 1, 1)
