from pathlib import Path

import pytest

from supervisor import Client
from tests.support.running import eventually

DEMO_PRESET = '[agent]\npreset = "demo"\n'


class Demo:
    """A supervisor with the demo preset, and a client for it."""

    def __init__(self, launch, folder, **options):
        Path(f"{folder}-home").mkdir(exist_ok=True)
        self.supervisor = launch(
            DEMO_PRESET, folder, env={"HOME": f"{folder}-home"}, **options
        ).ready()
        self.url, self.token = self.supervisor.url, None
        self.page = folder / "demo-page" / "index.html"
        self.client = Client(self.url)

    def question(self):
        return eventually(self.client.questions)[0]

    def answer(self, *options):
        for option in options:
            self.client.answer(self.question()["id"], option)

    def cancel_all(self):
        for row in self.client.call("interaction_list", {"state": "pending"})["interactions"]:
            self.client.cancel(row["interactionId"])

    def close(self):
        self.client.close()


@pytest.fixture(scope="module")
def shared_demo(launch_shared, tmp_path_factory):
    demo = Demo(launch_shared, tmp_path_factory.mktemp("demo"))
    yield demo
    demo.close()


@pytest.fixture
def preset(shared_demo):
    """The module's demo preset, with no work open and no page."""
    yield shared_demo
    shared_demo.cancel_all()
    shared_demo.page.unlink(missing_ok=True)


@pytest.fixture
def start_demo(launch, closing, tmp_path):
    """Starts a demo preset of the test's own, always in the same folder."""
    return lambda **options: closing(Demo(launch, tmp_path, **options))
