"""The settings in examples/recipes, as they are. The model is scripted."""

import json
import sys
from pathlib import Path

import pytest

from e2e.agents import Operator, base_url, environment, offline
from e2e.scripted_model import PAGE
from supervisor.agent.presets import PRESETS
from tests.support.running import closed_port, eventually
from tests.support.toolbox import Toolbox, tool

RECIPES = Path(__file__).parent.parent / "examples" / "recipes"


@pytest.mark.parametrize("name", PRESETS)
def test_a_recipe_writes_a_file_serves_it_and_calls_the_gateway(
    name, model, launch, closing, tmp_path, tmp_path_factory
):
    preset, home, port = PRESETS[name], tmp_path_factory.mktemp("home"), closed_port()
    if name == "gemini":
        (tmp_path / ".gemini").mkdir()
        (tmp_path / ".gemini/settings.json").write_text(
            (RECIPES / "gemini-settings.json").read_text()
        )
    added = offline(model) | {preset.base_url_variable: base_url(preset, model)}
    settings = (RECIPES / f"{name}.toml").read_text()
    settings += "".join(f"env.{k} = {json.dumps(v)}\n" for k, v in added.items())
    settings += Toolbox(home, "box", tool("look", "Look at the weather.")).entry(read=["look"])
    supervisor = launch(settings, tmp_path, env=environment(name, model, home))
    operator = closing(Operator.of(supervisor)).ready()

    server = f"setsid -f {sys.executable} -m http.server {port} --bind 127.0.0.1 >dev.log 2>&1"
    steps = f"[[write {tmp_path}/index.html]] [[try {server}; sleep 1]] [[search weather]]"
    outcome = operator.task(f"- fix the header {steps}")

    assert "box__look" in outcome.value
    assert "- fix the header" in str(model.requests)
    assert eventually(operator.view_ports) == [port]
    assert supervisor.http.get("/").text == PAGE
    assert "may act without asking" in supervisor.log
