"""The tools that say something to the agent: a task or a steer, with its files and comments."""

import base64
from collections.abc import Sequence

from pydantic import Field, StrictInt, field_validator
from starlette.requests import Request
from starlette.responses import FileResponse, Response

from supervisor.agent.attachments import Attachments, Upload
from supervisor.agent.conversations import MAIN, Conversation
from supervisor.agent.interactions import Interactions
from supervisor.agent.lifecycle import Agent
from supervisor.agent.prompts import Prompt
from supervisor.api.conversations import check_choices
from supervisor.api.interactions import ForAgent
from supervisor.api.mcp.scopes import Call
from supervisor.api.mcp.tools import Arguments, Repeatable, Tool, success
from supervisor.api.routes import NEVER_A_PAGE, Route
from supervisor.door.access.principal import Scope
from supervisor.journal.requests import Requests
from supervisor.protocol.interactions import MAX_ATTACHED_BYTES, MAX_ATTACHMENTS, START
from supervisor.runtime.errors import Problem, SupervisorError
from supervisor.runtime.tasks import in_thread
from supervisor.runtime.types import Json


class _File(Arguments):
    name: str = Field(max_length=4096)
    mime_type: str | None = Field(None, max_length=255)
    data: str = Field(description="Its content, in base64.")


class _Comment(Arguments):
    path: str = Field(min_length=1, max_length=4096)
    line: StrictInt | None = Field(None, ge=1)
    quote: str = Field("", description="The lines that it is about.")
    text: str = Field(min_length=1)


class _Said(ForAgent, Repeatable):
    input: str = Field(description="What to do.")
    attachments: list[_File] = Field(
        [], description=f"Up to {MAX_ATTACHMENTS} files, of {MAX_ATTACHED_BYTES:,} bytes in all."
    )
    comments: list[_Comment] = Field([], description="Remarks on lines of its changes.")

    @field_validator("attachments", mode="before")
    @classmethod
    def _are_few(cls, files: object) -> object:
        if isinstance(files, list) and len(files) > MAX_ATTACHMENTS:
            raise ValueError(f"a prompt takes {MAX_ATTACHMENTS} at most. Put them into an archive")
        return files

    def refuse_if_empty(self) -> None:
        if not (self.input.strip() or self.attachments or self.comments):
            raise SupervisorError("The input is empty. Say what the agent should do.")


class _Start(_Said):
    conversation_id: str | None = Field(None, description=f"By default {MAIN}.")
    mode: str | None = Field(
        None, description="A mode from conversation_list, for this task alone."
    )
    timeout_seconds: float | None = Field(
        None, gt=0, le=30 * 24 * 3600, description="Stop it when it has run for so long."
    )


class _Steer(_Said):
    interaction_id: str = Field(description=f"The id that {START} returned.")


def prompt_tools(agent: Agent, interactions: Interactions, requests: Requests) -> list[Tool]:
    async def prompt_of(said: _Said, conversation: Conversation, call: Call) -> Prompt:
        await agent.wait_until_ready(conversation.id)
        agent.launcher.plan_of(conversation.agent)
        text, can_approve = (
            with_comments(said.input, said.comments),
            call.principal.may(Scope.ANSWER),
        )
        mode, timeout = (
            (said.mode, said.timeout_seconds) if isinstance(said, _Start) else (None, None)
        )
        await check_choices(agent, conversation, mode, None, call.principal)
        if agent.acp and not can_approve:
            # These are the tool's errors, which a model can read and mend. At a 403, its client
            # would ask the owner for the scope instead.
            text = agent.acp.choices.prompt_that_asks(conversation, text)
            if mode is None:
                agent.acp.choices.check_that_it_asks(conversation)
        store, files = agent.launcher.attachments.store, said.attachments
        stored = await in_thread(lambda: store(conversation.id, _decoded(files))) if files else ()
        return Prompt(text, call.principal.name, can_approve, stored, mode, timeout)

    async def interaction_start(arguments: _Start, call: Call) -> Json:
        """Start an interaction. In an ACP agent's conversation it waits for those before it."""
        named = MAIN if arguments.conversation_id is None else arguments.conversation_id
        conversation = await agent.conversations.find_open(named)
        if agent.acp:  # A command may need no input.
            arguments.refuse_if_empty()
        prompt = await prompt_of(arguments, conversation, call)
        return success({"interactionId": await interactions.start(prompt, conversation.id)})

    async def interaction_steer(arguments: _Steer, call: Call) -> Json:
        """Correct an interaction while it runs. If that cannot be done, this is the conversation's
        next prompt: `steered` is false, and the result has the new interaction's id."""
        ident = arguments.interaction_id
        conversation = await agent.conversations.find_open(
            await interactions.conversation_of(ident)
        )
        arguments.refuse_if_empty()
        prompt = await prompt_of(arguments, conversation, call)
        if (why_not := await interactions.steer(ident, prompt)) is None:
            return success({"steered": True})
        following = await interactions.start(prompt, conversation.id)
        note = f"{why_not}, so this is its next prompt."
        return success({"steered": False, "interactionId": following, "notes": [note]})

    return [
        Tool(interaction_start, _Start, needs=Scope.RUN, once=requests),
        Tool(interaction_steer, _Steer, needs=Scope.RUN, once=requests),
    ]


def attachment_route(attachments: Attachments) -> Route:
    async def endpoint(request: Request) -> Response:
        names = request.path_params["conversation"], request.path_params["id"]
        if (path := await in_thread(lambda: attachments.find(*names))) is None:
            raise Problem("not_found", "There is no such attachment. The oldest make room for new.")
        return FileResponse(path, headers=NEVER_A_PAGE, filename=path.name)

    # No secret can be hidden in a file, so `read` is not enough.
    return Route("/attachments/{conversation}/{id}", endpoint, needs=Scope.WORKSPACE)


def with_comments(text: str, comments: Sequence[_Comment]) -> str:
    def written(comment: _Comment) -> str:
        place = comment.path + (f":{comment.line}" if comment.line else "")
        return "\n".join([place, *(f"> {x}" for x in comment.quote.splitlines()), comment.text])

    if not comments:
        return text
    return "\n\n".join([text, "My comments on these lines:", *map(written, comments)]).strip()


def _decoded(files: Sequence[_File]) -> list[Upload]:
    uploads = []
    for file in files:
        try:
            content = base64.b64decode("".join(file.data.split()), validate=True)
        except ValueError:
            raise SupervisorError(f"The data of {file.name[:100]!r} is not base64.") from None
        uploads.append(Upload(file.name, file.mime_type, content))
    if (size := sum(len(each.content) for each in uploads)) > MAX_ATTACHED_BYTES:
        raise SupervisorError(
            f"The attachments have {size:,} bytes, and a prompt takes {MAX_ATTACHED_BYTES:,}. "
            "Put a larger file into the workspace, with `supervisor put`."
        )
    return uploads
