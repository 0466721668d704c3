"""fly.toml and the Dockerfile agree with the settings, and with the Machines of a fleet."""

import os
import re
import tomllib
from pathlib import Path

import pytest

from supervisor import classify
from supervisor.fleet.machine_config import VOLUME_NAME, Release
from supervisor.names import FLY_PORTS
from supervisor.settings.fleet import FleetSettings
from supervisor.settings.load import load_settings
from tests.support.running import clean_environment

ROOT = Path(__file__).parent.parent
FLY = tomllib.loads((ROOT / "fly.toml").read_text())
DOCKERFILE = (ROOT / "Dockerfile").read_text()
(SERVICE,) = FLY["services"]
TOKEN = "t" * 16


def settings_in_the_image(monkeypatch, preset):
    image = {
        name: re.sub(r"\$\{PRESET(?::\+(\w+))?\}", lambda m: preset and (m[1] or preset), value)
        for name, value in re.findall(r"(SUPERVISOR_\w+)=(\S+)", DOCKERFILE)
    }
    fly = {**FLY["env"], "FLY_APP_NAME": "my-agent", "SUPERVISOR_TOKEN": TOKEN}
    monkeypatch.setattr(os, "environ", clean_environment() | image | fly)
    return load_settings(ROOT / "deploy" / "supervisor.toml")


@pytest.fixture
def settings(monkeypatch):
    return settings_in_the_image(monkeypatch, preset="")


def test_with_no_build_argument_the_demo_agent_runs(settings):
    assert (settings.agent.kind, settings.agent.preset) == ("demo", None)


def test_a_presets_image_keeps_the_workspace_on_the_volume(monkeypatch):
    agent = settings_in_the_image(monkeypatch, preset="claude").agent
    assert (agent.preset, agent.cwd.parent) == ("claude", Path(FLY["mounts"][0]["destination"]))


def test_the_ports_are_the_settings(settings):
    assert SERVICE["internal_port"] == settings.port
    assert f"EXPOSE {settings.port}" in DOCKERFILE
    plain, *secure = SERVICE["ports"]
    assert (plain["port"], plain["force_https"]) == (80, True)
    assert [entry.get("port") for entry in secure] == [443, settings.mcp_port, None]
    assert range(secure[2]["start_port"], secure[2]["end_port"] + 1) == FLY_PORTS
    assert all(entry["handlers"] == ["tls", "http"] for entry in secure)


def test_there_is_time_to_drain_and_an_idle_exit_sticks(settings):
    assert FLY["kill_signal"] == "SIGTERM"
    assert FLY["kill_timeout"] > settings.drain_timeout + 4
    assert settings.idle_timeout == 3600
    assert settings.heartbeat < 60
    assert FLY["restart"] == [{"policy": "on-failure"}]
    assert (SERVICE["auto_stop_machines"], SERVICE["auto_start_machines"]) == ("off", True)


def test_what_must_last_is_on_the_volume_and_the_agent_has_a_user(settings):
    (mount,) = FLY["mounts"]
    assert settings.state_dir.parent == settings.agent_data_dir.parent == Path(mount["destination"])
    assert re.search(rf"useradd .* {settings.agent.user}\b", DOCKERFILE)


def test_the_health_check_passes_with_no_token_and_no_agent(launch):
    (check,) = SERVICE["http_checks"]
    assert classify([], check["path"]).flow == "supervisor-mcp"
    supervisor = launch("[agent]\nautoload = false", env={"SUPERVISOR_TOKEN": TOKEN}).listening()
    assert supervisor.http.get(check["path"], headers={"host": "198.51.100.1"}).status_code == 200


def test_the_scrapers_port_is_none_of_the_publics(settings):
    assert FLY["metrics"]["port"] == settings.metrics_port
    assert settings.metrics_port not in (
        *FLY_PORTS,
        *(entry.get("port") for entry in SERVICE["ports"]),
    )


def test_a_fleets_machine_is_what_fly_toml_describes():
    """Every key of fly.toml is translated here as flyctl does it, so a new one fails this test."""
    fleet = FleetSettings(prefix="team")
    rest, service = dict(FLY), dict(SERVICE)
    ((mount,), (vm,), (restart,)) = rest.pop("mounts"), rest.pop("vm"), rest.pop("restart")
    assert mount == {
        "source": VOLUME_NAME,
        "destination": "/data",
        "initial_size": f"{fleet.volume_gb}gb",
    }
    assert vm == {"size": "shared-cpu-4x", "memory": f"{fleet.memory_mb / 1024:g}gb"}
    del rest["services"], service["processes"]
    service["autostop"] = service.pop("auto_stop_machines")
    service["autostart"] = service.pop("auto_start_machines")
    service["checks"] = [{"type": "http", **check} for check in service.pop("http_checks")]
    stop = {"signal": rest.pop("kill_signal"), "timeout": f"{rest.pop('kill_timeout')}s"}
    release = Release("image", fleet, {"SUPERVISOR_TOKEN": TOKEN})
    assert release.new_config("vol_1", None) == {
        **rest,
        "image": "image",
        "guest": {"cpu_kind": "shared", "cpus": 4, "memory_mb": fleet.memory_mb},
        "mounts": [{"volume": "vol_1", "path": mount["destination"]}],
        "restart": restart,
        "stop_config": stop,
        "services": [service],
        "metadata": release.metadata,
    }
