import pytest

from tests.workspace.project import Project


@pytest.fixture
async def project(tmp_path):
    """Makes a workspace with its snapshots, with no supervisor around them."""
    made = []

    def make(**settings):
        made.append(Project(tmp_path, **settings))
        return made[-1]

    yield make
    for each in made:
        await each.snapshots.close()
