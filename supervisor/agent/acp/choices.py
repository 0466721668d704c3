"""Each conversation's mode and model, which outlast its sleep, and who may use which mode."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import NamedTuple

from supervisor.agent.acp import modes
from supervisor.agent.acp.modes import Choice
from supervisor.agent.acp.session import Session
from supervisor.agent.conversations import Conversation
from supervisor.agent.launcher import Launcher
from supervisor.agent.permissions import Permissions
from supervisor.agent.presets import Preset
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.types import Json
from supervisor.settings.model import AgentSettings


class _Known(NamedTuple):
    """While the session is awake, it keeps these up to date."""

    agent: str
    mode: Choice
    model: Choice
    commands: list[Json]


class Choices:
    def __init__(
        self, launcher: Launcher, settings: AgentSettings, permissions: Permissions
    ) -> None:
        self._permissions = permissions
        self._launcher = launcher
        self._settings = settings
        self._always_asks = settings.permissions == "deny"
        self._by_conversation: dict[str, _Known] = {}
        self._by_agent: dict[str, _Known] = {}  # From its newest session.
        self._on_loan: set[str] = set()  # These conversations are in the mode of one task.

    def knows(self, agent: str) -> bool:
        return agent in self._by_agent

    def forget(self, conversation: str) -> None:
        self._by_conversation.pop(conversation, None)
        self._permissions.want_questions(conversation, False)

    def offer(self, conversation: Conversation) -> Json:
        """A conversation's mode and model, and those that it could have."""
        own = self._by_conversation.get(conversation.id)
        chosen = {
            "mode": own.mode.current if own else conversation.mode,
            "model": own.model.current if own else conversation.model,
        }
        if (known := own or self._by_agent.get(conversation.agent)) is None:
            return chosen
        listed = [m | {"asks": self.asks(known.agent, m["id"])} for m in known.mode.listing()]
        return {**chosen, "modes": listed, "models": known.model.listing()}

    def commands(self, conversation: Conversation) -> list[Json]:
        known = (self._by_conversation.get(conversation.id), self._by_agent.get(conversation.agent))
        return next((each.commands for each in known if each and each.commands), [])

    def check(self, conversation: Conversation, mode: str | None, model: str | None) -> None:
        """Raise a `SupervisorError` for a mode or a model that its agent does not offer."""
        known = self._by_conversation.get(conversation.id) or self._by_agent[conversation.agent]
        for choice, value in ((known.mode, mode), (known.model, model)):
            if value is not None:
                choice.check(value)
        if self._is_forbidden(conversation.agent, mode):
            raise SupervisorError(
                f'In the mode {mode} the agent asks nothing, and [agent] permissions is "deny".'
            )

    def asks(self, agent: str, mode: str | None) -> bool:
        return modes.asks(mode, self._preset(agent))

    def needs_approver(self, conversation: Conversation, mode: str | None) -> bool:
        """Whether choosing that mode answers all questions to come."""
        is_contained = self._permissions.is_contained(conversation.id)
        return not (is_contained or self.asks(conversation.agent, mode))

    def check_that_it_asks(self, conversation: Conversation) -> None:
        """Refuse a conversation that has come to a mode that asks less than the settings would."""
        mode = self.offer(conversation)["mode"]
        if self._settings.permissions == "ask" and self.needs_approver(conversation, mode):
            raise SupervisorError(
                "That conversation is in a mode in which the agent does not ask, so it needs the "
                "scope answer. Open another with conversation_new."
            )

    def prompt_that_asks(self, conversation: Conversation, prompt: str) -> str:
        """Return a prompt in a form that cannot get round the agent's asking, or refuse it."""
        if self._settings.permissions == "allow" or self._permissions.is_contained(conversation.id):
            return prompt
        if modes.is_meant_as_command(prompt):
            raise SupervisorError(
                "The agent takes a first word like /init as a command, and asks nothing about it, "
                "so that needs the scope answer. If you meant no command, put a word before it."
            )
        return modes.as_plain_text(prompt)

    def warnings(self) -> list[str]:
        if self._settings.permissions == "allow":
            return ['The agent acts without asking you, as [agent] permissions is "allow".']
        return [
            f"The agent may act without asking: the conversation {conversation} is in the mode "
            f"{known.mode.current!r:.100}."
            for conversation, known in self._by_conversation.items()
            if not self.asks(known.agent, known.mode.current)
            and not self._permissions.is_contained(conversation)
        ]

    async def apply(self, session: Session, conversation: Conversation) -> None:
        """Give a session that has just been opened what it had before its sleep, or was given."""
        chosen = self.offer(conversation)
        self.note_choice(conversation, conversation.mode)
        await self._restore(session, conversation.agent, chosen["mode"], chosen["model"])
        known = _Known(conversation.agent, session.mode, session.model, session.commands)
        self._by_conversation[conversation.id] = self._by_agent[conversation.agent] = known

    def note_choice(self, conversation: Conversation, mode: str | None) -> None:
        """`mode` is the one that the user has chosen, if any."""
        if mode is not None:
            self._on_loan.discard(conversation.id)
            self._permissions.want_questions(conversation.id, self.asks(conversation.agent, mode))

    @contextlib.asynccontextmanager
    async def for_one_task(
        self, session: Session, conversation: Conversation, mode: str | None
    ) -> AsyncIterator[None]:
        """Afterwards the mode is as it was, unless the user has chosen another meanwhile."""
        if mode is None:
            yield
            return
        before = session.mode.current
        self.note_choice(conversation, mode)
        self._on_loan.add(conversation.id)
        try:
            await self.choose(session, mode, None)
            yield
        finally:
            if conversation.id in self._on_loan:
                self._on_loan.remove(conversation.id)
                self._permissions.want_questions(conversation.id, False)
                self.note_choice(conversation, conversation.mode)
                session.mode.current, session.mode.is_in_doubt = before, True
                with contextlib.suppress(SupervisorError, TimeoutError):  # Then it is set later.
                    await self.choose(session, before, None)

    async def before_prompt(self, session: Session, conversation: Conversation) -> None:
        if self._always_asks:  # It may have changed its mode by itself.
            await self._restore(session, conversation.agent, conversation.mode, conversation.model)
        if session.mode.is_in_doubt:
            await self.choose(session, session.mode.current, None)

    async def choose(self, session: Session, mode: str | None, model: str | None) -> None:
        async with asyncio.timeout(self._settings.start_timeout):
            for choice, value in ((session.mode, mode), (session.model, model)):
                if value is not None:
                    await session.choose(choice, value)

    def choose_for_later(self, conversation: str, mode: str | None, model: str | None) -> None:
        if known := self._by_conversation.get(conversation):
            known.mode.current = mode or known.mode.current
            known.model.current = model or known.model.current

    async def _restore(
        self, session: Session, agent: str, mode: str | None, model: str | None
    ) -> None:
        preset = self._preset(agent)
        if mode is None and preset and self._permissions.acts_unasked(session.conversation):
            mode = preset.unasked_mode
        if mode not in session.mode.offered or self._is_forbidden(agent, mode):
            forced = self._settings.force_ask_mode
            mode = modes.asking_mode(session.mode, preset) if forced else None
        await self.choose(session, mode, model if model in session.model.offered else None)

    def _is_forbidden(self, agent: str, mode: str | None) -> bool:
        return self._always_asks and not self.asks(agent, mode)

    def _preset(self, agent: str) -> Preset | None:
        return self._launcher.plan_of(agent).preset
