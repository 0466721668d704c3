"""Putting a question on the receipts of those who may be waiting for it, but did not ask it."""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial

from supervisor.journal.actions import Action, Actions
from supervisor.journal.events import Origin
from supervisor.journal.questions import Answer, Question

_OF_ONE_CONVERSATION = ("permission", "input")


class SharedQuestions:
    def __init__(self, actions: Actions, running: Callable[[], Iterable[Origin]]) -> None:
        self._actions = actions
        self._running = running
        self._sharers: dict[str, set[int]] = {}  # Only open questions are kept here.

    def hear(self, question: Question, answer: asyncio.Future[Answer]) -> None:
        if question.kind in _OF_ONE_CONVERSATION and question.origin.conversation:
            return
        if question.id not in self._sharers:
            self._sharers[question.id] = set()
            answer.add_done_callback(partial(self._settle, question))
        running = {each.interaction for each in self._running() if each.interaction is not None}
        new = running - self._sharers[question.id] - {question.origin.interaction}
        self._sharers[question.id] |= new
        self._note(new, question, Answer("open"))

    def _settle(self, question: Question, answer: asyncio.Future[Answer]) -> None:
        self._note(self._sharers.pop(question.id), question, answer.result())

    def _note(self, interactions: set[int], question: Question, answer: Answer) -> None:
        asked = {"id": question.id, "kind": question.kind, "title": question.title}
        told = {key: value for key in ("state", "option", "by") if (value := getattr(answer, key))}
        data = {**asked, **told, "shared": True}
        self._actions.note(interactions, Action.QUESTION, question.id, data)
