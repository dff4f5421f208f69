"""Branching finds the true maximum with its batches on a device, or on threads."""

import pytest

import ncet_dsl as nd
from ncet_dsl.bounding import tuning as bounding_tuning
from ncet_dsl.numerics import hardware
from ncet_dsl.numerics.backends import Backend
from ncet_dsl.search import tuning
from tests.support.devices import DEVICES, descend_in_float32, send_all_to
from tests.support.verification import METHODS, below, force, known_maxima, network, random_layers

GRAPH = network(random_layers(1))
BRANCHINGS = [method for method in METHODS if method not in ("milp", "inputs of the program")]


def verdicts(**options):
    """Just above and just below the maxima of one row, and of the least of two."""
    y, (first, _, least, _) = nd.symbols(GRAPH)["y"], known_maxima(1)
    claims = [below(GRAPH, first + gap) for gap in (0.01, -0.01)]
    claims += [nd.Property((-1, 1), (y[0] < least + d) | (y[1] < least + d)) for d in (0.01, -0.01)]
    return [nd.verify(GRAPH, claim, time_limit=20, **options).status for claim in claims]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("method", BRANCHINGS)
def test_on_a_device(monkeypatch, method, device):
    force(monkeypatch, method)
    send_all_to(monkeypatch, device)
    places, zeros = set(), Backend.zeros
    monkeypatch.setattr(Backend, "zeros", lambda own, *k: places.add(own.device) or zeros(own, *k))
    assert verdicts(device=device) == ["holds", "violated"] * 2
    assert places - {None}


def test_branching_on_a_program_in_float32(monkeypatch):
    force(monkeypatch, "units of the program")
    descend_in_float32(monkeypatch)
    assert verdicts() == ["holds", "violated"] * 2


@pytest.mark.parametrize("device", [None, *DEVICES])
def test_folding_forwards_on_threads_or_on_a_device(monkeypatch, device):
    monkeypatch.setattr(tuning, "LEAST_FORWARD_SIZE", 0)
    for name in "FORWARD_ADVANTAGE", "LEAST_FORWARD_WORK":
        monkeypatch.setattr(bounding_tuning, name, 0)
    monkeypatch.setattr(bounding_tuning, "FORWARD_BLOCK", 1)
    monkeypatch.setattr(hardware, "LEAST_THREAD_WORK", 0)
    if device:
        send_all_to(monkeypatch, device)
    options = {"device": device} if device else {"workers": 2}
    assert verdicts(**options) == ["holds", "violated"] * 2
