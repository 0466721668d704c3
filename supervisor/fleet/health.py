"""Asking an agent's supervisor how it is. A request goes through Fly Proxy, and so wakes it."""

import asyncio
import contextlib
import json

import httpx

from supervisor.fleet.agent_token import token_of
from supervisor.fleet.batch import Report
from supervisor.fleet.errors import FleetError, PassedOver
from supervisor.fleet.fleet import Fleet
from supervisor.fleet.identity import Agent
from supervisor.names import CONTROL_PREFIX, FLOW_HEADER
from supervisor.runtime.redaction import Redactor
from supervisor.runtime.types import Json

_READY_SECONDS = 180  # A new app's name takes a while to resolve, and an agent has 120 s to start.
_SILENT_SECONDS = 60
_REQUEST_SECONDS = 20
_POLL_SECONDS = 1
_MAX_BYTES = 1024 * 1024


class NoAnswer(FleetError):
    """The supervisor did not answer, which may pass."""


async def wait_until_ready(fleet: Fleet, agent: Agent, report: Report) -> None:
    """Wait until the supervisor takes our token and says that its agent is ready."""
    report("waiting for the agent to answer")
    deadline = _now() + _READY_SECONDS
    while True:
        try:
            status = (await _get(fleet, agent, "/status")).get("agent")
        except NoAnswer as error:
            state, why = None, str(error)
        else:
            status = status if isinstance(status, dict) else {}
            state = status.get("state")
            why = f"Its state is {state}. {status.get('error') or ''}".strip()
        if state in ("ready", "unloaded"):  # An image may leave its agent unloaded on purpose.
            return
        if state == "failed" or _now() > deadline:
            why = Redactor([token_of(agent)]).text(why)
            raise FleetError(f"It did not come up healthy (see `fly logs -a {agent.app}`). {why}")
        await asyncio.sleep(_POLL_SECONDS)


async def work_of(fleet: Fleet, agent: Agent) -> str | None:
    """What a restart would cut off, in words, or None if there is nothing."""
    work = await _get(fleet, agent, "/work")
    if work.get("questions"):
        return f"an open question (supervisor questions --agent {agent.name})"
    return "running work" if work.get("running") else None


async def wait_until_idle(fleet: Fleet, agent: Agent, seconds: float, report: Report) -> None:
    """Raises `PassedOver` if work outlasts `seconds`, and `NoAnswer` if we cannot tell."""
    began = answered = _now()
    while True:
        try:
            if not (work := await work_of(fleet, agent)):
                return
        except NoAnswer:
            if _now() - answered > _SILENT_SECONDS:
                raise
            report("waiting for the agent to tell of its work")
        else:
            answered = _now()
            if answered - began >= seconds:
                raise PassedOver(f"It still has {work}. Run this again later, or with --force.")
            report(f"waiting for {work}")
        await asyncio.sleep(_POLL_SECONDS)


async def _get(fleet: Fleet, agent: Agent, route: str) -> Json:
    """The agent may be broken into, so its answer is limited in both time and size."""
    headers = {"authorization": f"Bearer {token_of(agent)}", "accept-encoding": "identity"}
    url, body = agent.url + CONTROL_PREFIX + route, b""
    try:
        async with (
            asyncio.timeout(_REQUEST_SECONDS),
            fleet.http.stream("GET", url, headers=headers, timeout=None) as response,
        ):
            async for chunk in response.aiter_raw():
                if len(body := body + chunk) > _MAX_BYTES:
                    raise NoAnswer(f"{url} gave too long an answer.")
    except (httpx.HTTPError, TimeoutError) as error:
        raise NoAnswer(f"Cannot reach {agent.url}: {str(error) or 'timed out'}.") from None
    if response.is_success and FLOW_HEADER.decode() in response.headers:
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(answer := json.loads(body), dict):
                return answer
    raise NoAnswer(f"{url} answered {response.status_code}.")


def _now() -> float:
    return asyncio.get_running_loop().time()
