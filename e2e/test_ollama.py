import asyncio

from supervisor import Provider, discover_models, probe
from tests.support.running import closed_port, eventually


def test_the_agent_starts_when_a_real_ollama_does(launch, program):
    port = closed_port()
    entry = (
        f'[[providers]]\nname = "local"\nkind = "ollama"\nurl = "0.0.0.0:{port}"\nrequired = true'
    )
    supervisor = launch(f'[discovery]\nmodel = "mine"\n{entry}').listening()
    assert "connection_refused" in eventually(lambda: supervisor.agent()["error"])

    program(
        "ollama", "serve", port=port, env={"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": 1}
    )
    eventually(lambda: supervisor.agent()["state"] == "ready", 60)
    (report,) = supervisor.get("/providers")["providers"]
    assert (report["reachable"], report["reason"]) == (True, None)
    assert supervisor.get("/models") == {"discovery": False, "models": ["mine"]}

    for kind in ("ollama", "openai"):
        provider = Provider("local", kind, f"http://localhost:{port}/v1/")
        assert asyncio.run(probe(provider)) is provider
        assert asyncio.run(discover_models([provider])) == {"discovery": False, "models": []}
