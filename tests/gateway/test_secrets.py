"""A server's secrets reach neither the log nor the agent, whatever their shape."""

import json

import pytest

from tests.support.running import eventually
from tests.support.toolbox import NO_AGENT, Toolbox, tool


def pem(mark):
    lines = [f"{mark}MIIEvQIBADANBgkqhkiG9w0/BAQEFAASC", f"{mark}AgEAAoIBAQC7VJTUt9Us8cKjMzEf"]
    return "\n".join(["-----BEGIN PRIVATE KEY-----", *lines, "-----END PRIVATE KEY-----", ""])


# Each telling part of a secret begins with the same word, which no output may hold.
SECRETS = {
    "APP_PEM": pem("hush1"),
    "WINDOWS_PEM": pem("hush2").replace("\n", "\r\n"),
    "ESCAPED_PEM": pem("hush3").replace("\n", "\\n"),
    "ACCOUNT": json.dumps({"private_key": pem("hush4"), "client_secret": "hush5-0123456789"}),
    "API_KEY": "hush6-0123456789\n",
    "LICENCE": "hush7-first-line\nhush7-second-line",
}
USED = [*SECRETS.values(), pem("hush3"), pem("hush4"), "hush5-0123456789", "hush6-0123456789"]
TEXT = "\n".join(write(secret) for secret in USED for write in (str, repr, json.dumps))


@pytest.fixture(scope="module")
def gateway(launch_shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("boxes")
    schema = {"type": "object", "description": TEXT}
    boxes = [
        Toolbox(folder, "box", tool("show", TEXT[:3000].rpartition("\n")[0], schema)),
        Toolbox(folder, "crashing", tool("crash")),
        Toolbox(folder, "refusing", listing={"error": {"code": 1, "message": TEXT}}),
    ]
    keys = {"read": ["*"], "expose": ["*"], "pass_env": list(SECRETS)}
    settings = NO_AGENT + "".join(box.entry(**keys) for box in boxes)
    return launch_shared(settings, env=SECRETS).listening()


def assert_hidden(shown):
    assert "[redacted]" in str(shown)
    assert "hush" not in str(shown)


def test_a_secret_that_a_server_prints_is_not_logged(gateway):
    gateway.use("box__show", {"print": f"{TEXT}\nthe end"})
    eventually(lambda: gateway.log.count("the end") == 2)
    assert_hidden(gateway.log)


def test_a_secret_in_a_result_is_hidden(gateway):
    content = {"nested": json.dumps({"keys": USED}), **dict.fromkeys(USED, USED)}
    result = {"content": [{"type": "text", "text": TEXT}], "structuredContent": content}
    assert_hidden(gateway.as_agent("box__show", result=result))


def test_a_secret_in_the_servers_environment_is_hidden(gateway):
    assert_hidden(gateway.use("box__show")["env"])


@pytest.mark.parametrize("padding", [0, 1930])
def test_a_secret_in_an_error_is_hidden_even_where_that_is_cut(gateway, padding):
    assert_hidden(gateway.use("box__show", {"error": "." * padding + TEXT}))


def test_a_secret_in_a_list_of_tools_is_hidden(gateway):
    assert_hidden(gateway.search("show"))
    assert_hidden(gateway.rpc("tools/list", headers={"dc-agent-mcp": ""}))


def test_a_secret_in_a_servers_last_words_or_refusal_is_hidden(gateway):
    crashed = gateway.use("crashing__crash", {"print": TEXT, "die": True})
    assert "hush" not in str(crashed) + gateway.log
    assert_hidden(gateway.get("/capabilities"))
