import os

import pytest

from supervisor.runtime.errors import SettingsError
from supervisor.settings.load import load_settings
from supervisor.settings.model import Settings
from tests.support.running import clean_environment

CLEAN = '# Zoë\nmcp_port = 9442\n[agent]\nkind = "mcp"\ncommand = ["python", "my agent.py"]\n'


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(content=None, **env):
        monkeypatch.setattr(os, "environ", {**clean_environment(), "SUPERVISOR_SANDBOX": "", **env})
        if content is not None:
            data = content if isinstance(content, bytes) else content.encode()
            (tmp_path / "supervisor.toml").write_bytes(data)
        return load_settings()

    return load


def test_no_setting_is_needed(load):
    assert load().model_dump() == Settings().model_dump()


def test_the_environment_wins(load):
    settings = load(CLEAN, MCP_PORT="1 \n", SUPERVISOR_AGENT="node 'a b'", SUPERVISOR_LOG="DEBUG")
    assert (settings.mcp_port, settings.agent.command, settings.log) == (
        1,
        ("node", "a b"),
        "debug",
    )


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("9442", '"9442"'),
        CLEAN.replace('["python", "my agent.py"]', "\"python 'my agent.py'\""),
        CLEAN.replace('kind = "mcp"\n', ""),
    ],
    ids=range(7),
)
def test_a_file_as_people_save_it_means_the_same(load, saved):
    assert load(saved) == load(CLEAN)


def test_paths_in_the_file_are_beside_the_file(load, tmp_path):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc" / "s.toml").write_text('[agent]\ncwd = "work"')
    assert load(SUPERVISOR_CONFIG="etc/s.toml").agent.cwd == tmp_path / "etc" / "work"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('[agent]\ncomand = "x"', ["agent.comand", "agent.command"]),
        ('[agnet]\nkind = "demo"', ["agnet", "agent"]),
        ("autoload = false", ["autoload", "agent.autoload"]),
        ('[agent]\nkind = "mpc"', ["agent.kind", "'mcp'"]),
        ('[agent]\nkind = "mcp"', ["needs a command"]),
        ('[agent]\ncommand = "say \'hi"', ["agent.command", "quotation"]),
        ('[agent]\ncommand = "echo {input}"', ['kind = "command"']),
        ("port = 70000", ["port", "65535"]),
        ("port = true", ["port", "number"]),
        ("agent = 1", ["agent", "table"]),
        ('[web]\nallowed_hosts = ["http://a/"]', ["web.allowed_hosts[0]", "host name"]),
        ("[agent", ["TOML"]),
        ("port =\u00a01", ["line 1", "no-break space"]),
        ("log = \u201cinfo\u201d", ["quotation mark"]),
        ("# Zoë".encode("latin-1"), ["line 1", "UTF-8"]),
    ],
)
def test_a_wrong_file_is_named_with_its_key_and_the_cure(load, content, words):
    with pytest.raises(SettingsError) as error:
        load(content)
    for word in ["supervisor.toml", *words]:
        assert word in str(error.value)


@pytest.mark.parametrize(
    ("name", "value", "named"),
    [
        ("PORT", "http", "PORT"),
        ("SUPERVISOR_LOG", "x", "SUPERVISOR_LOG"),
        ("SUPERVISOR_CONFIG", "no", "no:"),
    ],
)
def test_a_wrong_variable_is_named(load, name, value, named):
    with pytest.raises(SettingsError, match=f"^{named}"):
        load(**{name: value})


def test_a_secret_in_place_of_its_name_is_not_repeated(load):
    with pytest.raises(SettingsError, match="not its value") as error:
        load('[agent]\npass_env = ["sk-123456"]')
    assert "sk-123456" not in str(error.value)


def test_wrong_settings_stop_either_server_with_2(launch, server):
    supervisor = launch("prot = 1", server=server)
    assert supervisor.exit_code() == 2
    assert (
        supervisor.log
        == "supervisor: supervisor.toml: unknown key prot; the nearest valid one is port\n"
    )
