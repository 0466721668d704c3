import contextlib

import pytest

from tests.support.relaying import KEY, PATHS, SHELL, Provider, Relayed, answer

ENV = {"REAL_KEY": KEY, "SUPERVISOR_TOKEN": "the-operators-token-0123"}


@pytest.fixture(scope="module")
def shared_provider():
    with contextlib.closing(Provider()) as provider:
        yield provider


@pytest.fixture
def provider(shared_provider):
    shared_provider.requests.clear()
    shared_provider.reply = answer()
    return shared_provider


@pytest.fixture(scope="module")
def relay(launch_shared, shared_provider):
    """A supervisor in token mode, with a relayed provider of each kind."""
    settings = SHELL + "".join(map(shared_provider.table, PATHS))
    return Relayed(launch_shared(settings, env=ENV))


@pytest.fixture
def launch_relay(launch):
    def start(tables, top="", **options):
        return Relayed(launch(top + SHELL + tables, env=ENV, **options))

    return start
