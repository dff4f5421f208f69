import pytest

from tests.support.static_checking import Project


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """One folder for all runs, so that only the first has a cold cache."""
    return Project(tmp_path_factory.mktemp("typed"))
