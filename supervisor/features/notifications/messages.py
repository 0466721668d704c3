"""What a notification says, and where in the console it leads. Pure.

It shows on a locked screen. So it has nothing that the agent wrote, and of the conversation's
title only the first plain words: a title comes from a prompt, which may hold any secret.
"""

import itertools
import re
from urllib.parse import quote

from supervisor.runtime.types import Json

_PLAIN_WORD = re.compile(r"[^\W\d_]{1,16}(['\u2019-][^\W\d_]{1,12})?[,.!?]?|#?\d{1,3}[,.]?")
_BEFORE_A_SECRET = re.compile(r"(pass(word|phrase|wd)?|pw|pin|secret|token|key)\W*", re.IGNORECASE)
_MAX_WORDS = 10
_WANTS = {
    "permission": "It asks for your permission.",
    "input": "It has a question for you.",
    "tool_call": "A tool call waits for your approval.",
    "host": "It wants to reach a new host.",
    "publish": "It wants to push its branch.",
}
_ENDS = {"completed": "Its task is done.", "rejected": "Its task has failed."}


def place_of(event: Json) -> str:
    """The fragment of the console's URL that shows an event."""
    conversation = event["conversationId"]
    place = f"#/c/{quote(conversation)}" if conversation else "#/inbox"
    return f"{place}?question={event['data']['id']}" if event["kind"] == "question" else place


def notification_of(event: Json, title: str) -> Json | None:
    """None for what needs none: a question that nobody is asked, or a task that was cancelled."""
    data = event["data"]
    if data.get("automatic") or data.get("imported"):
        return None
    is_question = event["kind"] == "question"
    if not (body := _WANTS.get(data["kind"]) if is_question else _ENDS.get(data["state"])):
        return None
    tag = data["id"] if is_question else f"end {event['conversationId']}"
    name = plain_start(title) or f"Conversation {event['conversationId']}"
    return {"title": name, "body": body, "tag": tag, "place": place_of(event)}


def plain_start(title: str) -> str:
    words, kept = title.split(), []
    for word in itertools.takewhile(_PLAIN_WORD.fullmatch, words[:_MAX_WORDS]):
        kept.append(word)
        if _BEFORE_A_SECRET.fullmatch(word):
            break
    return " ".join(kept) + ("…" if 0 < len(kept) < len(words) else "")
