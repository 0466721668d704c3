import pytest

from tests.repo.developer import Developer


@pytest.fixture
def developer(launch, tmp_path):
    """Its supervisor is yet to be started."""
    return Developer(launch, tmp_path)


@pytest.fixture
def dev(developer):
    return developer.serve()
