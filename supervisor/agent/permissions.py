"""Putting what the agent wants to do to `[agent] permissions`."""

from supervisor.feature import Base
from supervisor.journal.events import Origin
from supervisor.journal.questions import ALLOW, ALLOW_OR_DENY, DENY, Answer, Question

BY_CONTAINMENT = "its own branch and sandbox"
WHY_UNASKED = (
    "You are not asked about its edits or commands, as it has a branch and a sandbox of its own. "
    "Nothing reaches your folder until you keep it."
)


class Permissions:
    def __init__(self, base: Base) -> None:
        self._settings = base.settings.agent
        self._may_act_unasked = base.settings.checkouts_act_unasked
        self._checkouts = base.checkouts
        self._questions = base.journal.questions
        self._wall_clock = base.journal.log.wall_clock
        self._wanting_questions: set[str] = set()

    def is_contained(self, conversation: str | None) -> bool:
        """Whether it has nothing of the user's to break, so that nobody need allow its steps."""
        return self._may_act_unasked and self._checkouts.of(conversation) is not None

    def acts_unasked(self, conversation: str | None) -> bool:
        return self.is_contained(conversation) and conversation not in self._wanting_questions

    def want_questions(self, conversation: str, are_wanted: bool) -> None:
        """A user who chooses a mode that asks is asked, even in a checkout."""
        (self._wanting_questions.add if are_wanted else self._wanting_questions.discard)(
            conversation
        )

    def deadline(self) -> float:
        """When a question that is put now expires."""
        return self._wall_clock() + self._settings.question_ttl

    async def decide(
        self,
        title: str,
        detail: str,
        origin: Origin,
        options: dict[str, str] = ALLOW_OR_DENY,
        *,
        is_a_plan: bool = False,
    ) -> Answer:
        """Under `ask` this waits for a person. Either way the log shows it, with its answer."""
        question = Question("permission", title, detail, self.deadline(), options, origin)
        if self.acts_unasked(origin.conversation) and not is_a_plan:
            answer = Answer.choosing(ALLOW, by=BY_CONTAINMENT)
        elif self._settings.permissions == "ask":
            return await self._questions.ask(question)
        else:
            option = ALLOW if self._settings.permissions == "allow" else DENY
            answer = Answer.choosing(option, by="[agent] permissions")
        self._questions.record(question, answer)
        return answer
