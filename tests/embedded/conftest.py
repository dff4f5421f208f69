import pytest

from ncet_dsl.embedded import tuning


@pytest.fixture
def no_shortcut(monkeypatch):
    """Small networks take the path of large ones, and do not go straight to the solver."""
    monkeypatch.setattr(tuning, "EASY_UNITS", 0)
