"""The routes that say how the supervisor and its agent are doing."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from supervisor.agent.lifecycle import Agent
from supervisor.api.routes import Route, json_route
from supervisor.door.access.principal import Scope
from supervisor.door.server.liveness import SIGNS_OF_LIFE
from supervisor.journal.questions import Questions
from supervisor.runtime.errors import Problem
from supervisor.runtime.lifetime import Lifetime
from supervisor.runtime.types import Json

Status = Callable[[], Awaitable[Json]]


def health_routes(agent: Agent, status: Status) -> list[Route]:
    async def alive(request: Request) -> Response:
        return PlainTextResponse(SIGNS_OF_LIFE[request.scope["path"]])

    async def readyz(request: Request) -> Response:
        if not agent.ready:
            raise Problem("not_ready", "The agent is not ready. /status tells why.")
        return PlainTextResponse("ready")

    return [
        *(Route(path, alive, needs=None) for path in SIGNS_OF_LIFE),
        Route("/readyz", readyz, needs=None),
        json_route("/status", lambda request: status(), needs=Scope.READ),
    ]


async def status_of(
    agent: Agent, folder: Path, state_dir: Path, state_warnings: Callable[[], Awaitable[list[str]]]
) -> Json:
    warnings = await state_warnings()
    report: Json = {"agent": agent.status(), "views": []}
    report |= {"folder": str(folder), "stateDir": str(state_dir)}
    report["agent"]["warnings"] += warnings
    try:
        report["views"] = await agent.views.promptly()
    except Problem as problem:
        report["agent"]["warnings"].append(str(problem))
    return report


def work_route(lifetime: Lifetime, questions: Questions) -> Route:
    async def work(request: Request) -> Json:
        return {"running": await lifetime.is_working(), "questions": len(questions.pending())}

    return json_route("/work", work, needs=Scope.READ)
