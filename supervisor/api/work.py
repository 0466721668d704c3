"""The route that tells whether a restart would cut something off."""

from starlette.requests import Request

from supervisor.api.routes import Route, json_route
from supervisor.door.access.principal import Scope
from supervisor.journal.questions import Questions
from supervisor.runtime.lifetime import Lifetime
from supervisor.runtime.types import Json


def work_route(lifetime: Lifetime, questions: Questions) -> Route:
    async def work(request: Request) -> Json:
        return {"running": await lifetime.is_working(), "questions": len(questions.pending())}

    return json_route("/work", work, needs=Scope.READ)
