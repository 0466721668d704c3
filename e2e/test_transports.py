"""npm's server-everything behind the gateway, in each of its three transports."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from e2e.conftest import PATH
from tests.support.running import closed_port, eventually
from tests.support.toolbox import NO_AGENT, entry, ids

PATHS = {"sse": "/sse", "streamableHttp": "/mcp"}


class Everything:
    def __init__(self, transport, program, launch):
        self._transport, self._program, self.port = transport, program, closed_port()
        if transport == "stdio":
            way = {"command": ["mcp-server-everything", "stdio"]}
        else:
            way = {"url": f"http://localhost:{self.port}{PATHS[transport]}"}
            self.start()
        settings = NO_AGENT + "[gateway]\nwait = 60\n" + entry("all", read=["*"], **way)
        self.gateway = launch(settings, env={"PATH": PATH}).listening()

    def start(self):
        words = "mcp-server-everything", self._transport
        self.process = self._program(*words, port=self.port, env={"PORT": self.port})

    def say(self, name, **arguments):
        result = self.gateway.as_agent("capability_call", id=f"all__{name}", arguments=arguments)
        assert not result.get("isError"), result
        return result["content"][0]["text"]


@pytest.mark.parametrize("transport", ["stdio", *PATHS])
def test_its_tools_are_found_and_called_side_by_side(transport, program, launch):
    everything = Everything(transport, program, launch)
    assert "all__get-sum" in ids(everything.gateway.search("sum of two numbers"))
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(everything.say, "trigger-long-running-operation", duration=1, steps=2)
        texts = ["héllo", "x" * 300_000]
        echoes = list(pool.map(lambda text: everything.say("echo", message=text), texts))
    assert (echoes, "completed" in slow.result()) == ([f"Echo: {text}" for text in texts], True)


@pytest.mark.parametrize("transport", PATHS)
def test_its_restart_costs_no_call(transport, program, launch):
    everything = Everything(transport, program, launch)
    everything.say("echo", message="before")
    everything.process.kill()
    everything.process.wait()
    everything.start()
    assert everything.say("echo", message="after") == "Echo: after"


def test_it_is_told_when_we_are_done_with_its_session(program, launch, tmp_path):
    everything = Everything("streamableHttp", program, launch)
    everything.say("echo", message="a")
    everything.gateway.stop()
    eventually(lambda: "session termination" in (tmp_path / f"{everything.port}.log").read_text())
