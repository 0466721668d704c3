"""Putting what the agent wants to do to `[agent] permissions`."""

from supervisor.journal.events import Origin
from supervisor.journal.questions import ALLOW, ALLOW_OR_DENY, DENY, Answer, Question
from supervisor.journal.service import Journal
from supervisor.settings.model import AgentSettings


class Permissions:
    def __init__(self, settings: AgentSettings, journal: Journal) -> None:
        self._settings = settings
        self._questions = journal.questions
        self._wall_clock = journal.log.wall_clock

    def deadline(self) -> float:
        """When a question that is put now expires."""
        return self._wall_clock() + self._settings.question_ttl

    async def decide(
        self, title: str, detail: str, origin: Origin, options: dict[str, str] = ALLOW_OR_DENY
    ) -> Answer:
        """Under `ask` this waits for a person. Either way the log shows it, with its answer."""
        question = Question("permission", title, detail, self.deadline(), options, origin)
        if self._settings.permissions == "ask":
            return await self._questions.ask(question)
        option = ALLOW if self._settings.permissions == "allow" else DENY
        answer = Answer.choosing(option, by="[agent] permissions")
        self._questions.record(question, answer)
        return answer
