"""With a network guard, a provider must not reach the network for the agent."""

import pytest

from supervisor.features.relay.screening import examine, way_out

URL = "https://example.test/?secret"
DATA = "data:image/png;base64,AAAA"
SCHEMA = {"type": "object", "properties": {"url": {"default": URL}, "tools": {"type": "array"}}}


def tools(*each):
    return {"tools": list(each)}


def message(*parts):
    return {"messages": [{"role": "user", "content": list(parts)}]}


def items(*each):
    return {"input": list(each)}


def contents(*parts):
    return {"contents": [{"parts": list(parts)}]}


@pytest.mark.parametrize(
    "call",
    [
        *(
            tools({"type": kind, "name": "n"})
            for kind in (
                *("web_search_20250305", "web_fetch_20260318", "code_execution_20250825"),
                *("mcp_toolset", "web_search", "web_search_preview", "code_interpreter", "mcp"),
                *("file_search", "image_generation", "shell", "not_invented_yet", ["function"]),
            )
        ),
        tools({"type": "function", "Type": "web_search"}),
        tools({"type": "shell", "environment": {"type": "container_auto"}}),
        tools({"type": "namespace", **tools({"type": "mcp"})}),
        items({"type": "additional_tools", **tools({"type": "web_search"})}),
        message({"tool": {"definition": {"type": "web_fetch_20250910"}}}),
        *(tools({key: {}}) for key in ("googleSearch", "url_context", "codeExecution")),
        tools({"functionDeclarations": [], "urlContext": {}}),
        tools({"name": "n", "urlContext": {}}),
        tools({"type": "function", "google_search": {}}),
        {"tools": {"googleSearch": {}}},
        {"generateContentRequest": tools({"urlContext": {}})},
        {"TOOLS": [{"type": "web_search"}]},
        {"mcp_servers": [{"name": "n"}]},
        {"web_search_options": {}},
        {"container": "container_1"},
        {"prompt": {"id": "pmpt_1"}},
        {"model": "gpt-4o-search-preview"},
        {"model": "vendor/model:online"},
        {"model": "m", "models": ["m", "vendor/model:online"]},
        message({"type": "image", "source": {"type": "url", "url": URL}}),
        message({"type": "tool_result", "content": [{"source": {"url": URL}}]}),
        message({"type": "image_url", "image_url": {"url": URL}}),
        message({"type": "video_url", "video_url": " " + URL.upper()}),
        message({"type": "file", "file": {"file_data": URL}}),
        items({"content": [{"type": "input_file", "file_url": URL}]}),
        items({"type": "function_call_output", "output": [{"image_url": URL}]}),
        {"input": {"content": [{"image_url": URL}]}},
        contents({"fileData": {"fileUri": URL}}),
        contents({"functionResponse": {"parts": [{"file_data": {"file_uri": "gs://b/o"}}]}}),
        [tools({"type": "web_search"})],
    ],
    ids=str,
)
def test_a_provider_run_tool_or_a_url_input_is_found(call):
    assert way_out(call)


@pytest.mark.parametrize(
    "call",
    [
        tools({"name": "web_search", "input_schema": SCHEMA, "input_examples": [{"url": URL}]}),
        tools({"type": "bash_20250124", "name": "bash"}, {"type": None, "name": "n"}),
        tools({"type": "function", "function": {"name": "web_fetch", "parameters": SCHEMA}}),
        tools({"type": "namespace", **tools({"type": "custom", "name": "patch"})}),
        tools({"type": "shell", "environment": {"type": "local"}}),
        tools({"function_declarations": [{"name": "n", "parametersJsonSchema": SCHEMA}]}),
        message({"type": "text", "text": URL}),
        message({"type": "tool_use", "input": {"url": URL, **tools({"type": "mcp"})}}),
        message({"type": "image_url", "image_url": {"url": DATA}}),
        items({"content": [{"text": "", "annotations": [{"url": URL}]}]}),
        contents({"functionCall": {"args": {"url": URL}}}),
        contents({"functionResponse": {"response": {"url": URL}}}),
        {"messages": [{"tool_calls": [{"function": {"arguments": {"url": URL}}}]}]},
        {"mcp_servers": [], "container": None, "prompt": URL, "model": "research-7b"},
    ],
    ids=str,
)
def test_the_agents_own_tools_and_urls_in_its_text_pass(call):
    assert way_out(call) is None


@pytest.mark.anyio
@pytest.mark.parametrize("padding", [0, 300_000], ids=["small", "large"])
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b'{"tools": [{"type": "mcp"}], "tool\\u0073": []}', "same key twice"),
        (b'{} {"tools": []}', "Extra data"),
        ("{}".encode("utf-16"), "not UTF-8"),
        (b'{"a":' * 5000 + b"1" + b"}" * 5000, "too deeply"),
        (b"[" + b"[]," * 600_000 + b"[]]", "commas and brackets"),
    ],
    ids=["repeats", "two", "utf-16", "deep", "wide"],
)
async def test_a_body_that_a_provider_could_read_otherwise_is_an_error(body, cause, padding):
    with pytest.raises(ValueError, match=cause):
        await examine(body + b" " * padding, way_out)


GUARD = '[network]\notherwise = "deny"\n'
SEARCH = tools({"type": "web_search_20250305", "name": "web_search"})


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/messages/count_tokens"])
def test_with_a_guard_the_relay_refuses_such_a_call(launch_relay, provider, path):
    got = launch_relay(provider.table("anthropic") + GUARD).call("anthropic", path, json=SEARCH)
    assert (got.status_code, provider.requests) == (400, [])
    assert "'web_search_20250305'" in got.text


@pytest.mark.parametrize("more", ["", "relay_tools = true\n" + GUARD], ids=["no guard", "allowed"])
def test_otherwise_such_a_call_passes(launch_relay, provider, more):
    relay = launch_relay(provider.table("anthropic", more))
    assert relay.call("anthropic", json=SEARCH).status_code == 200


def test_a_model_in_the_path_is_screened_too():
    assert "searches the web" in way_out({}, "v1beta/models/deep-research-pro:generateContent")
    assert way_out({}, "v1beta/models/pro:generateContent") is None


@pytest.mark.parametrize(
    "call",
    [
        tools({"type": "web_search_20250305", "name": "web_search"}),
        tools({"type": "web_search", "external_web_access": False}),
        tools({"googleSearch": {}}),
        {"model": "gpt-4o-search-preview", "web_search_options": {}},
        message({"type": "web_search_tool_result", "content": [{"url": URL}]}),
    ],
)
def test_unless_the_network_is_written_out_a_search_passes(call):
    assert (way_out(call, may_search=True), bool(way_out(call))) == (None, True)


@pytest.mark.parametrize(
    "call",
    [
        tools({"type": "web_search"}, {"type": "web_fetch_20250910", "name": "web_fetch"}),
        tools({"googleSearch": {}, "urlContext": {}}),
        tools({"type": "web_search", "Type": "mcp"}),
        {"mcp_servers": [{"url": URL}]},
        message({"type": "image", "source": {"type": "url", "url": URL}}),
    ],
)
def test_no_other_way_out_passes_with_a_search(call):
    assert way_out(call, may_search=True)


@pytest.mark.parametrize(("more", "status"), [("relay_tools = true", 200), ("", 400)])
def test_codexs_own_search_passes_as_a_providers_tool_does(launch_relay, provider, more, status):
    relay = launch_relay(provider.table("openai", more) + "[network]")
    assert relay.call("openai", "/v1/alpha/search").status_code == status
