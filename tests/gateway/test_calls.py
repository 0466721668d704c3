"""Select, validate, authorize, invoke: a refused call never reaches its server."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.commands import output, run
from tests.support.running import eventually
from tests.support.toolbox import ANYTHING, NO_AGENT, Toolbox, ids, tool, verdict

TEXT = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
FORKS = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)}
TOOLS = [
    tool("look", "Look at a note."),
    tool("strict", schema=TEXT),
    tool("typed", outputSchema=TEXT),
    tool("slow_pattern", schema={"properties": {"text": {"pattern": r"^(a+)+\1$"}}}),
    tool("slow_refs", schema={"properties": {"text": FORKS["d0"]}, "$defs": {**FORKS, "d60": {}}}),
    tool("broken", schema={"type": "nonsense"}),
    tool("remote", schema={"$ref": "http://127.0.0.1:1/schema"}),
    tool("save", "Save a note.", {**ANYTHING, "additionalProperties": True}),
    tool("wipe", "Wipe each note.", annotations={"readOnlyHint": True}),
    tool("hidden", "Look at a secret note."),
]
LISTS = {
    "read": ["look", "strict", "typed", "slow_*", "broken", "remote", "wipe"],
    "write": ["save"],
    "approve": ["wipe"],
    "expose": ["strict", "wipe", "hidden"],
}


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    return Toolbox(tmp_path_factory.mktemp("box"), "box", *TOOLS)


@pytest.fixture(scope="module")
def gateway(launch_shared, box):
    settings = NO_AGENT + box.entry(**LISTS, pass_env=["API_KEY"], call_timeout=1)
    return launch_shared(settings, env={"API_KEY": "key-0123456789", "OTHER": "x"}).listening()


def test_a_search_offers_only_listed_tools_with_their_source_and_effect(gateway, box):
    found = gateway.search("note", limit=20)
    effects = {
        c["id"]: (c["server"], c["effect"], c["inputSchema"]["type"]) for c in found["candidates"]
    }
    assert effects == {
        "box__look": ("box", "read", "object"),
        "box__save": ("box", "write", "object"),
        "box__wipe": ("box", "write", "object"),
    }
    assert "hidden" not in str(found)
    assert "box__remote is refused" in found["problems"][0]["reason"]
    assert len(ids(gateway.search("note", limit=1))) == 1
    assert gateway.as_agent("capability_search", query="note", limit=21)["isError"]


@pytest.mark.parametrize(
    ("ident", "arguments", "stage", "code"),
    [
        ("box__hidden", {}, "selection", "not_offered"),
        ("box__nothing", {}, "selection", "not_offered"),
        ("look", {}, "selection", "not_offered"),
        ("box__remote", {}, "selection", "tool_refused"),
        ("box__strict", {}, "validation", "invalid_arguments"),
        ("box__strict", {"text": 1}, "validation", "invalid_arguments"),
        ("box__save", {"force": True}, "validation", "undeclared_argument"),
        ("box__broken", {}, "validation", "schema_unusable"),
        ("box__wipe", {}, "authorization", "approval_required"),
    ],
)
def test_a_refusal_names_its_stage(gateway, box, ident, arguments, stage, code):
    before = box.calls
    refusal = gateway.use(ident, arguments)
    assert verdict(refusal) == (stage, code)
    assert box.calls == before
    last = gateway.get("/trace", params={"traceId": refusal["traceId"]})["events"][-1]
    assert (last["stage"], last["outcome"], last["capability"]) == (stage, code, ident)


@pytest.mark.parametrize("name", ["slow_pattern", "slow_refs"])
def test_no_schema_stalls_the_supervisor(gateway, name):
    with ThreadPoolExecutor() as threads:
        call = threads.submit(gateway.use, f"box__{name}", {"text": "a" * 60 + "!"})
        answered = 0
        while not call.done():
            answered += gateway.http.get("/_supervisor/ping").is_success
    assert verdict(call.result()) == ("validation", "schema_unusable")
    assert answered > 20
    assert gateway.use("box__strict", {"text": ""})["called"] == "strict"


def test_a_tool_whose_schema_cannot_be_used_is_not_offered_and_the_search_says_so(gateway):
    found = gateway.search("broken")
    assert (ids(found), "box__broken is refused" in str(found["problems"])) == ([], True)


def test_the_server_has_its_key_and_the_agent_does_not_get_it_back(gateway):
    env = gateway.use("box__look", {"undeclared": "is fine for a read"})["env"]
    assert env["API_KEY"] == "[redacted]"
    assert not {"OTHER", "SUPERVISOR_MCP_SECRET"} & env.keys()


@pytest.mark.parametrize(
    ("result", "code"),
    [
        ({"content": [], "structuredContent": {"text": "fits"}}, None),
        ({"content": [], "structuredContent": {"text": 1}}, "invalid_result"),
        ({"content": []}, "invalid_result"),
        ({"content": "not blocks", "structuredContent": {"text": "fits"}}, "invalid_result"),
    ],
)
def test_results_are_held_to_their_schema(gateway, result, code):
    assert gateway.use("box__typed", {"result": result}).get("code") == code


@pytest.mark.parametrize(("how", "code"), [("die", "server_failed"), ("hang", "timeout")])
def test_a_failed_write_is_not_retried_and_the_server_comes_back(gateway, box, how, code):
    before = len(box.calls)
    assert verdict(gateway.use("box__save", {how: True})) == ("invocation", code)
    assert gateway.use("box__look")["called"] == "look"
    assert [call["name"] for call in box.calls[before:]] == ["save", "look"]


def test_an_approval_lets_that_exact_call_through_once(gateway, box):
    arguments = {"text": "sensitive-value", "hang": False}
    ident = gateway.use("box__wipe", arguments, reason="tidying")["approvalId"]
    assert gateway.use("box__wipe", dict(reversed(arguments.items())))["approvalId"] == ident
    asked = output("questions", against=gateway)["questions"]
    shown, _, reason = next(q["detail"] for q in asked if q["id"] == ident).partition("\n\n")
    assert (json.loads(shown), reason) == (arguments, "The agent's reason: tidying")

    assert output("answer", ident, "allow", against=gateway)["state"] == "allowed"
    assert run("answer", ident, "allow", against=gateway).exit_code == 1
    state = b"".join(file.read_bytes() for file in gateway.state_dir.iterdir())
    assert b"sensitive-value" not in state
    assert gateway.use("box__wipe", {"text": "other"})["code"] == "approval_required"
    with ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(gateway.use, ["box__wipe"] * 8, [arguments] * 8))
    assert [call["arguments"] for call in box.calls if call["name"] == "wipe"] == [arguments]

    (again,) = {answer["approvalId"] for answer in answers if "called" not in answer}
    output("answer", again, "deny", against=gateway)
    assert verdict(gateway.use("box__wipe", arguments)) == ("authorization", "denied")


def test_an_approval_that_is_not_yet_used_can_be_taken_back(gateway):
    ident = gateway.use("box__wipe", arguments := {"text": "on second thought"})["approvalId"]
    output("answer", ident, "allow", against=gateway)
    assert output("answer", ident, "deny", against=gateway)["state"] == "denied"
    assert verdict(gateway.use("box__wipe", arguments)) == ("authorization", "denied")


def test_exposed_tools_are_plain_and_behind_the_same_checks(gateway):
    listed = gateway.rpc("tools/list", headers={"dc-agent-mcp": ""})["result"]["tools"]
    assert [each["name"] for each in listed] == [
        *("capability_search", "capability_call", "models_list", "box__strict", "box__wipe")
    ]
    assert gateway.as_agent("box__strict", text="x")["structuredContent"]["called"] == "strict"
    assert gateway.as_agent("box__wipe")["structuredContent"]["code"] == "approval_required"
    for name in ("box__hidden", "box__look", "question_answer"):
        assert "error" in gateway.rpc("tools/call", {"name": name}, {"dc-agent-mcp": ""})


def test_one_trace_tells_the_whole_path_and_no_argument(gateway):
    trace = gateway.search("save a note")["traceId"]
    gateway.use("box__save", {"text": "private-value"}, reason="asked to", traceId=trace)
    events = output("trace", "--id", trace, against=gateway)["events"]
    assert [(event["stage"], event["outcome"]) for event in events] == [
        ("discovery", "found"),
        *((stage, "ok") for stage in ("selection", "validation", "authorization", "invocation")),
    ]
    assert (events[0]["candidates"][0], events[1]["reason"]) == ("box__save", "asked to")

    gateway.use("box__strict", {"text": ["private-value"]})
    failed = {"content": [{"type": "text", "text": "private-value"}], "isError": True}
    assert gateway.as_agent("capability_call", id="box__look", arguments={"result": failed})[
        "isError"
    ]
    everything = gateway.get("/trace")["events"]
    assert everything[-1]["outcome"] == "tool_error"
    assert "private-value" not in str(everything) + gateway.log

    offers = ("trace", "--stage", "discovery", "--capability")
    assert trace in [e["traceId"] for e in output(*offers, "box__save", against=gateway)["events"]]
    assert output(*offers, "save", against=gateway) == output(*offers, "box__save", against=gateway)
    assert output(*offers, "box__hidden", against=gateway) == {"events": []}
    for wrong in ("stage=x", "limit=0", "capabilty=x"):
        assert gateway.http.get(f"/_supervisor/trace?{wrong}").status_code == 400


def test_the_budget_counts_calls_that_are_sent_also_side_by_side(launch, tmp_path):
    box = Toolbox(tmp_path, "box", *TOOLS)
    gateway = launch(NO_AGENT + box.entry(**LISTS, calls_per_minute=3)).listening()
    assert [gateway.use("box__wipe")["code"] for _ in range(4)] == ["approval_required"] * 4
    with ThreadPoolExecutor(8) as threads:
        codes = [answer.get("code") for answer in threads.map(gateway.use, ["box__save"] * 8)]
    assert (codes.count("over_budget"), len(box.calls)) == (5, 3)


def test_approvals_are_capped_and_expire(launch, tmp_path):
    box = Toolbox(tmp_path, "box", *TOOLS)
    limits = "[gateway]\npending_approvals = 2\napproval_ttl = 2\n"
    gateway = launch(NO_AGENT + limits + box.entry(**LISTS)).listening()
    first, second, third = (gateway.use("box__wipe", {"text": n}) for n in range(3))
    assert third["code"] == "too_many_approvals"
    gateway.call("question_answer", option="allow", id=first["approvalId"])
    gateway.use("box__wipe", {"text": "later than that approval"})
    eventually(lambda: gateway.call("question_list") == {"questions": []})
    assert "has expired" in gateway.refusal(
        "question_answer", option="allow", id=second["approvalId"]
    )
    assert gateway.use("box__wipe", {"text": 0})["code"] == "approval_required"
    assert box.calls == []
