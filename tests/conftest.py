import signal

import pytest


@pytest.fixture(autouse=True, scope="session")
def ctrl_c_raises():
    """A job that a shell starts in the background inherits a SIGINT that is ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
