"""Sending every batch, however small, to a device."""

import pytest
import torch

from ncet_dsl.api import devices, searching
from ncet_dsl.bounding import tuning
from ncet_dsl.bounding.program.plan import Plan
from ncet_dsl.numerics import hardware

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


def send_all_to(monkeypatch, device):
    """On "cpu", torch stands in for a GPU, and its tensors refuse to pass for NumPy's arrays."""
    monkeypatch.setattr(hardware, "LEAST_DEVICE_WORK", 0)
    monkeypatch.setattr(tuning, "DEVICE_FAN_IN", 0)
    descend_in_float32(monkeypatch)
    if device == "cpu":
        monkeypatch.setattr(torch.Tensor, "__array__", None)
        for module in (devices, searching):
            monkeypatch.setattr(module, "chosen_device", lambda name, *_: name)


def descend_in_float32(monkeypatch):
    monkeypatch.setattr(tuning, "LEAST_SINGLE_WORK", 0)
    monkeypatch.setattr(Plan, "is_portable", lambda *_: True)
