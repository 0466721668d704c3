"""What we take from the MCP SDK is still there, and what we spell out still agrees with it."""

import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import mcp_types
import mcp_types.version
import pytest
from mcp.shared import inbound, subscriptions

import supervisor
from supervisor.protocol import jsonrpc
from supervisor.protocol.mcp import constants

RULES = Path(supervisor.__file__).parent / "protocol/mcp/http_rules.py"
UNSTABLE = {
    "ERROR_CODE_HTTP_STATUS": None,
    "InboundLadderRejection": ["code", "message", "data"],
    "classify_inbound_request": ["body", "headers"],
    "encode_header_value": ["value"],
    "find_duplicated_routing_header": ["headers"],
    "find_invalid_x_mcp_header": ["input_schema"],
    "mcp_param_headers": ["header_map", "arguments"],
    "unsupported_protocol_version_rejection": ["requested"],
    "validate_mcp_param_headers": ["input_schema", "arguments", "headers"],
    "x_mcp_header_map": ["input_schema"],
}


def test_each_unstable_name_that_we_use_is_listed_here():
    assert set(re.findall(r"\binbound\.(\w+)", RULES.read_text())) == UNSTABLE.keys()


@pytest.mark.parametrize(("name", "parameters"), UNSTABLE.items())
def test_an_unstable_part_of_the_sdk_has_not_moved(name, parameters):
    advice = f"The SDK has changed mcp.shared.inbound.{name}. Adapt {RULES}."
    found = getattr(importlib.import_module("mcp.shared.inbound"), name, None)
    assert found is not None, advice
    if parameters:
        assert list(inspect.signature(found).parameters)[: len(parameters)] == parameters, advice


@pytest.mark.parametrize("ours", [constants, jsonrpc])
def test_our_constants_are_the_sdks(ours):
    theirs = {"LOGGING_LEVELS": get_args(mcp_types.LoggingLevel)}
    for module in (mcp_types, mcp_types.version, inbound, subscriptions):
        theirs |= vars(module)
    spelled = {
        name: value for name, value in vars(ours).items() if re.fullmatch("[A-Z]+_?[A-Z_]+", name)
    }
    assert spelled
    assert spelled == {name: theirs.get(name) for name in spelled}


def test_greeting_an_agent_loads_none_of_the_sdk():
    script = "import sys, supervisor.protocol.mcp.stdio; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "supervisor.protocol.mcp.session" in loaded
    assert not {"mcp", "mcp_types"} & set(loaded)
