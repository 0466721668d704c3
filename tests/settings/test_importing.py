"""`init --from` reads other clients' files as people have them, and copies no secret."""

import contextlib
import json
import subprocess
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor.runtime.errors import SettingsError
from supervisor.settings.importing.documents import foreign_servers
from supervisor.settings.importing.translation import translate
from supervisor.settings.load import load_settings
from supervisor.settings.starter import write_starter

GIT = '{"command": "uvx", "args": ["a//b", "/*,]"]}'
URL = "https://h.test/mcp"
SECRET = "hunter2"
RANDOM = "Zx81kq0PbT7mWc3LrY5uA9"


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """Imports a project's file, and returns the tables without their lists, and the notes."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "app" / ".vscode").mkdir(parents=True)

    def run(content):
        source, file = tmp_path / "app/.vscode/mcp.json", tmp_path / "supervisor.toml"
        text = content if isinstance(content, str) else json.dumps({"servers": {"s": content}})
        source.write_text(text)
        notes = "\n".join(write_starter(file, source)[1])
        load_settings(file)
        assert not any(secret in file.read_text() + notes for secret in (SECRET, RANDOM))
        tables = tomllib.loads(file.read_text()).get("servers", [])
        return {t.pop("name"): {k: v for k, v in t.items() if k != "read"} for t in tables}, notes

    return run


@pytest.mark.parametrize(
    "text",
    [
        '// Mine.\n{"servers": {/* "x": {}, */ "git": GIT, // Last.\n}, "inputs": [],}',
        '{"git": GIT, "$schema": "x"}',
        '"mcpServers": {"git": GIT},',
        '```json\n{"git": GIT}\n```\n',
        '{"editor.tabSize": 2, "mcp": {"servers": {"git": GIT}}}',
        '{"folders": [], "settings": {"mcp.servers": {"git": GIT}}}',
        '{"customizations": {"vscode": {"mcp": {"servers": {"git": GIT}}}}}',
        '{"mcpServers": {}, "projects": {"/a": {"mcpServers": {"git": GIT}}, "/b": {}}}',
        '{"mcpServers": {"git": GIT}, "projects": {"/a": {"mcpServers": {"git": GIT}}}}',
        '{"mcpServers": [{"name": "git", "command": "uvx a//b /*,]"}]}',
        '{"name": "git", "command": "cmd", "args": ["/c", "uvx", "a//b", "/*,]"]}',
        '{"mcp": {"git": {"type": "local", "command": ["uvx", "a//b", "/*,]"], "enabled": true}}}',
        '{"context_servers": {"git": {"command": {"path": "uvx", "args": ["a//b", "/*,]"]}}}}',
        '{"servers": {"git": {"command": "uvx a//b", "args": ["/*,]"], "env": null}}}',
        'model = "m"\n[mcp_servers.git]\ncommand = "uvx"\nargs = ["a//b", "/*,]"]',
    ],
)
def test_each_clients_layout_is_read(imported, text):
    assert imported(text.replace("GIT", GIT)) == ({"git": {"command": ["uvx", "a//b", "/*,]"]}}, "")


def test_an_error_names_the_line_in_spite_of_comments(imported):
    with pytest.raises(SettingsError, match="line 3 column 10"):
        imported('/* a\nb */ {\n"a": 1,  b}')


def test_each_server_gets_a_name_of_its_own(imported):
    titles = ["a b", "a.b", "東京", "command"]
    tables, _ = imported(json.dumps({title: {"url": URL} for title in titles}))
    assert list(tables) == ["a-b", "a-b-2", "server", "command"]


@pytest.mark.parametrize(
    ("entry", "table"),
    [
        ({"type": "sse", "url": URL}, {}),
        ({"serverUrl": URL, "headers": {"Content-Type": "application/json", "X": None}}, {}),
        ({"transport": {"type": "http", "url": URL}, "oauth": False}, {}),
        ({"url": "${UNSET_BASE:-https://h.test}/mcp"}, {}),
        ({"httpUrl": URL, "headers": {"authorization": "bearer $T"}}, {"token_env": "T"}),
        ({"url": URL, "headers": {"Authorization": "Bearer {env:T}"}}, {"token_env": "T"}),
        ({"url": URL, "headers": {"Authorization": "Bearer ${input:a-b}"}}, {"token_env": "A_B"}),
        ({"url": URL, "bearer_token_env_var": "T"}, {"token_env": "T"}),
        ({"url": URL, "bearer_token": SECRET}, {"token_env": "MCP_S_TOKEN"}),
        ({"url": URL, "headers": {"X-Key": "${env:K}"}}, {"headers_env": {"X-Key": "K"}}),
        ({"url": URL, "env_http_headers": {"X.Key": "K"}}, {"headers_env": {"X.Key": "K"}}),
        ({"url": URL, "http_headers": {"X": SECRET}}, {"headers_env": {"X": "MCP_S_X"}}),
        (
            {"url": URL, "headers": {"Authorization": f"Basic {SECRET}"}},
            {"headers_env": {"Authorization": "MCP_S_AUTHORIZATION"}},
        ),
        (
            {"url": f"https://me:{SECRET}@h.test/mcp"},
            {"headers_env": {"Authorization": "MCP_S_LOGIN"}},
        ),
        ({"url": f"{URL}?a=1&apiKey={SECRET}"}, {"url": f"{URL}?a=1&apiKey=FILL_ME_IN"}),
        ({"url": f"{URL}/{RANDOM}/sse"}, {"url": f"{URL}/FILL_ME_IN/sse"}),
        ({"url": URL + "?k=${env:SET_TOKEN}"}, {"url": f"{URL}?k=FILL_ME_IN"}),
        ({"url": URL + "?k=${env:SET}"}, {"url": f"{URL}?k=FILL_ME_IN"}),
        ({"url": URL, "oauth": {}}, {"oauth": True}),
        (
            {"url": URL, "auth": {"CLIENT_ID": "c", "CLIENT_SECRET": SECRET, "scopes": ["a"]}},
            {"oauth": {"client_id": "c", "scopes": ["a"]}},
        ),
        ({"url": URL, "tool_timeout_sec": 30}, {"call_timeout": 30}),
    ],
)
def test_an_http_server_keeps_its_way_in(imported, monkeypatch, entry, table):
    monkeypatch.setenv("SET_TOKEN", SECRET)
    monkeypatch.setenv("SET", SECRET)
    assert imported(entry)[0] == {"s": {"url": URL, **table}}


@pytest.mark.parametrize(
    ("arguments", "variable", "received"),
    [
        (["--api-key", SECRET, "it's", ""], "MCP_S_API_KEY", ["--api-key", "a $b", "it's", ""]),
        ([f"--token={SECRET}"], "MCP_S_TOKEN", ["--token=a $b"]),
        (["-e", f"DB_PASSWORD={SECRET}"], "MCP_S_DB_PASSWORD", ["-e", "DB_PASSWORD=a $b"]),
        ([f"postgres://me:{SECRET}@h.test/db"], "MCP_S_ARGUMENT_2", ["a $b"]),
        ([f"postgres://me:{SECRET}@${{env:HOST}}/db"], "MCP_S_ARGUMENT_2", ["a $b"]),
        ([f"Server=h;Pwd={SECRET}"], "MCP_S_ARGUMENT_2", ["a $b"]),
        ([f"Authorization: Bearer {SECRET}"], "MCP_S_ARGUMENT_2", ["a $b"]),
        ([json.dumps({"apiKey": SECRET})], "MCP_S_ARGUMENT_2", ["a $b"]),
        (["--secret", f"/{RANDOM}+{RANDOM}"], "MCP_S_SECRET", ["--secret", "a $b"]),
        ([f"--apiKey {SECRET}"], "MCP_S_ARGUMENT_2", ["a $b"]),
        (["--api-keys", SECRET], "MCP_S_API_KEYS", ["--api-keys", "a $b"]),
        ([f"https://{SECRET}@h.test/r.git"], "MCP_S_ARGUMENT_2", ["a $b"]),
        ([f"me:{SECRET}@tcp(h)/db"], "MCP_S_ARGUMENT_2", ["a $b"]),
        ([f"/data/db?password={SECRET}"], "MCP_S_ARGUMENT_2", ["a $b"]),
        ([f"-p{SECRET}"], "MCP_S_PASSWORD", ["-pa $b"]),
        (["-p", SECRET, "-p", "3306"], "MCP_S_P", ["-p", "a $b", "-p", "3306"]),
        (["-a", SECRET], "MCP_S_A", ["-a", "a $b"]),
        (["-u", f"me:{SECRET}"], "MCP_S_U", ["-u", "a $b"]),
        ([f"-ume:{SECRET}"], "MCP_S_ARGUMENT_2", ["a $b"]),
        ([f"mysql -p{SECRET} shop"], "MCP_S_ARGUMENT_2", ["a $b"]),
        ([f"me/{SECRET}@h.test:1521/shop"], "MCP_S_ARGUMENT_2", ["a $b"]),
        (["${input:path}"], "MCP_PATH", ["a $b"]),
        ([RANDOM], "MCP_S_ARGUMENT_2", ["a $b"]),
        (["--key", f"${{K_TOKEN:-{SECRET}}}"], "K_TOKEN", ["--key", "a $b"]),
        (["--dir=${env:UNSET_DIR}/x"], "UNSET_DIR", ["--dir=a $b/x"]),
        (["Authorization: Bearer ${input:pat}"], "PAT", ["Authorization: Bearer a $b"]),
    ],
)
def test_a_secret_or_a_variable_in_an_argument_comes_from_the_environment(
    imported, arguments, variable, received
):
    tables, notes = imported({"command": "/usr/bin/printf", "args": ["%s\n", *arguments]})
    assert (tables["s"]["pass_env"], f"export {variable}" in notes) == ([variable], True)
    env = {variable: "a $b", "PATH": "/bin"}
    output = subprocess.check_output(tables["s"]["command"], env=env, text=True)
    assert output.splitlines() == received


@pytest.mark.parametrize(
    "line",
    [
        "npx -y -p some-package some-program",
        "docker run -p8080:80 -p 127.0.0.1:53:53/udp -u 1000:1000 mcp/time@sha256:abc",
        "server -port 80 -profile work -p ./folder",
    ],
)
def test_what_only_looks_like_a_password_is_copied(imported, line):
    program, *arguments = line.split()
    assert imported({"command": program, "args": arguments})[0]["s"]["command"] == line.split()


CODE = "$(echo ran); `echo ran` ' \" *"


@pytest.mark.parametrize(
    ("entry", "printed"),
    [
        ({"command": "echo", "args": [CODE, "${env:X}", "${input:x}"]}, f"{CODE} {CODE} {CODE}"),
        ({"command": "sh", "args": ["-c", "echo ${env:X}"]}, CODE),
        ({"command": "/bin/sh", "args": ["-e", "-c", "echo 'a \" ${input:x}'"]}, f'a " {CODE}'),
        ({"command": "sh", "args": ["-ec", 'KEY="${X}"; echo "it\'s ${KEY}"']}, f"it's {CODE}"),
        ({"command": "sh", "args": ["-c", "f=a.b; echo ${f} ${f%.b} ${0}", "c"]}, "a.b a c"),
        ({"command": "A=${env:X} printenv A"}, CODE),
        ({"command": "cd / && echo ${env:X}"}, CODE),
    ],
)
def test_a_command_runs_as_it_was_meant_and_no_value_becomes_code(imported, entry, printed):
    table = imported(entry)[0]["s"]
    env = {"PATH": "/usr/bin:/bin"} | dict.fromkeys(table.get("pass_env", ()), CODE)
    assert subprocess.check_output(table["command"], env=env, text=True) == f"{printed}\n"


def test_a_folders_name_in_a_script_stays_text(tmp_path):
    entry = {"command": "sh", "args": ["-c", "echo ${workspaceFolderBasename}"]}
    command = translate("s", entry, tmp_path / CODE).table["command"]
    assert subprocess.check_output(command, text=True) == f"{CODE}\n"


@pytest.mark.parametrize("script", ["API_KEY=% exec x", "x ${A_TOKEN:-%}", "x $A --token %"])
def test_a_script_with_a_secret_comes_whole_from_the_environment(imported, script):
    tables, _ = imported({"command": "bash", "args": ["-lc", script.replace("%", SECRET)]})
    assert tables["s"]["command"] == ["sh", "-c", 'exec bash -lc "${MCP_S_SCRIPT}"']


@pytest.mark.parametrize(
    "arguments",
    [
        ["--max-tokens", "100", "--key", "/etc/key.pem", "--use-token", "--keyspace", "k"],
        ["-e", "GITHUB_TOKEN", f"image@sha256:{'a1' * 32}", f"git+https://h.test/r@{'a1' * 20}"],
        ["@modelcontextprotocol/server-postgres@0.6.2", "postgres://me@h.test/db", "\x7f"],
    ],
)
def test_an_ordinary_argument_is_copied(imported, arguments):
    assert imported({"command": "x", "args": arguments})[0] == {"s": {"command": ["x", *arguments]}}


def test_folders_are_filled_in(imported, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    arguments = ["${workspaceFolderBasename}${/}a", "~/b", "${env:HOME}", 8, "${UNSET:-c}"]
    entry = {"command": "${workspaceFolder}/my tool", "args": arguments, "cwd": "sub"}
    app = tmp_path.resolve() / "app"
    assert imported(entry | {"env": {"DATA": "${workspaceFolder}/d"}})[0]["s"] == {
        "command": [f"{app}/my tool", "app/a", "/home/me/b", "/home/me", "8", "c"],
        "cwd": f"{app}/sub",
        "env": {"DATA": f"{app}/d"},
    }


def test_a_variable_that_every_child_inherits_is_set_for_this_one_alone(imported):
    env = {"PATH": "/opt/bin:/bin", "DB": f"${{workspaceFolder}}/db?key={SECRET}"}
    table = imported({"command": "x", "env": env})[0]["s"]
    assert (table["env"], table["pass_env"]) == ({"PATH": "/opt/bin:/bin"}, ["DB"])


@pytest.mark.parametrize(
    "entry",
    [
        {"command": "x", "args": ["${input:supervisor-token}"]},
        {"url": URL, "bearer_token_env_var": "SUPERVISOR_TOKEN"},
        {"url": URL, "headers": {"X": "${env:SUPERVISOR_TOKEN}"}},
    ],
)
def test_no_server_is_given_the_supervisors_token(imported, entry):
    tables, notes = imported(entry)
    assert (tables, "it would be given SUPERVISOR_TOKEN" in notes) == ({}, True)


def test_a_script_in_the_project_is_run_from_there(imported, tmp_path):
    (tmp_path / "app" / "server.js").touch()
    tables, _ = imported({"command": "node", "args": ["server.js"]})
    assert tables["s"]["cwd"] == str(tmp_path.resolve() / "app")


def test_variables_are_passed_by_name(imported, tmp_path):
    (tmp_path / "app" / ".env").write_text(f"# E=1\nexport D={SECRET}\n{RANDOM}==\n")
    entry = {"command": "x", "environment": {"A": SECRET, "B": "${env:OTHER}"}, "env_vars": ["C"]}
    tables, notes = imported(entry | {"envFile": "${workspaceFolder}/.env"})
    assert tables["s"]["pass_env"] == ["A", "B", "C", "D"]
    assert all(told in notes for told in ("export A.", 'export B="$OTHER"', "app/.env"))


@pytest.mark.parametrize(
    ("entry", "told"),
    [
        ({"command": "x", "envFile": "gone"}, "gone cannot be read"),
        ({"command": "x", "env": {"A": "${input:key}"}}, "export A, in place of ${input:key}"),
        ({"command": "x", "cwd": "${env:UNSET_DIR}"}, "cwd is left out"),
        ({"command": "x", "disabledTools": ["a"], "autoApprove": []}, "left out: disabledTools."),
        ({"command": "x", "enabled": False}, "it is disabled"),
        ({"url": "https://${env:UNSET_HOST}/mcp"}, "needs UNSET_HOST"),
        ({"url": URL}, "supervisor login s"),
        ({"url": URL, "headers": {"X": "${env:PATH}"}}, "it will be given your PATH"),
    ],
)
def test_what_is_not_carried_over_is_named(imported, entry, told):
    assert told in imported(entry)[1]


def test_two_values_for_one_variable_are_named(imported):
    servers = {name: {"command": "x", "env": {"KEY": name}} for name in "ab"}
    assert "b: an earlier server has another value for KEY" in imported(json.dumps(servers))[1]


KEYS = st.sampled_from(
    [
        *("servers", "mcp", "projects", "name", "command", "path", "args", "env", "env_vars"),
        *("envFile", "cwd", "url", "headers", "oauth", "scopes", "transport", "env_http_headers"),
    ]
)
SCRAPS = st.sampled_from([None, True, 1, "", " ", "x", "'", "\0", "${a:", "${input:}", "~a", URL])
JUMBLES = st.recursive(
    SCRAPS,
    max_leaves=6,
    extend=lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=4),
)


@given(
    st.dictionaries(KEYS, JUMBLES, max_size=3),
    st.sampled_from([{}, {"command": "x"}, {"url": URL}]),
)
def test_any_jumble_is_translated_or_refused_with_a_reason(tmp_path_factory, jumble, start):
    source = tmp_path_factory.getbasetemp() / "mcp.json"
    with contextlib.suppress(SettingsError, ValueError):
        for title, entry, workspace in foreign_servers(source, json.dumps(start | jumble)):
            assert translate(title, entry, workspace).table.keys() & {"command", "url"}
