import contextlib

import pytest

from e2e.oauth import Deployment, World


@pytest.fixture(scope="package")
def world(tmp_path_factory):
    with contextlib.closing(World(tmp_path_factory.mktemp("world"))) as world:
        yield world


@pytest.fixture(scope="module")
def browser(browser, world):
    with contextlib.closing(world.launch_browser(browser.browser_type)) as inside:
        yield inside


@pytest.fixture
def deploy(world, tmp_path, closing):
    return lambda host="ports.edge": closing(Deployment(world, tmp_path, host))
