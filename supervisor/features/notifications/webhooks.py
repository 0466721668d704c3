"""Posting events to `[[webhooks]]`, signed as Standard Webhooks, at least once and in order.

Each receiver has a cursor of its own in the event log. So a dead one holds up nothing else, and
gets what it missed when it is back, even after a restart.
"""

import asyncio
import base64
import contextlib
import email.utils
import hashlib
import hmac
import itertools
import json
import logging
import re

from supervisor.door.addresses import usual_console_url
from supervisor.feature import Base
from supervisor.features.notifications.messages import place_of
from supervisor.journal.events import Event
from supervisor.journal.reading import newest_seq, read_page
from supervisor.runtime import environment
from supervisor.runtime.errors import SettingsError, StorageError
from supervisor.runtime.fetch import DownloadFailed, fetch, http_url
from supervisor.runtime.redaction import without_tokens
from supervisor.runtime.textfile import printable
from supervisor.runtime.types import Json
from supervisor.settings.webhooks import WebhookSettings

log = logging.getLogger(__name__)

_ANSWER_SECONDS = 15.0
_LONGEST_PAUSE_SECONDS = 60.0
_LONGEST_ASKED_SECONDS = 3600.0
_GONE = 410
_LAST_SECONDS = 2.0
_LEAST_TRIES = 3
_PATIENCE_SECONDS = 24 * 3600
_ABOUT_THE_EVENT = (400, 413, 422)  # The receiver is up, and will never take this one.
_DETAIL_CHARACTERS = 1000


class Webhook:
    def __init__(self, settings: WebhookSettings, base: Base) -> None:
        """Raises `SettingsError`. The URL may be a secret, so only its host is ever printed."""
        url = http_url(settings.url or _required(settings.url_env or "", "url_env"))
        if url is None:
            raise SettingsError(f"webhooks: url_env: {settings.url_env} is not an http(s) URL.")
        self.url = url
        self._key = settings.secret_env and signing_key(
            _required(settings.secret_env, "secret_env")
        )
        self._kinds = settings.events
        self._base = base
        self._journal = base.journal
        identity = hashlib.sha256(f"{url} {sorted(settings.events)}".encode()).hexdigest()
        self._cursor_name = f"webhook {identity[:32]}"
        self._cursor = 0
        self._last_error: str | None = None

    def warnings(self) -> list[str]:
        error_text = self._last_error
        return (
            [f"The webhook at {self.url.host} takes no events: {error_text}."] if error_text else []
        )

    async def open(self) -> None:
        """A receiver that is new hears of nothing that happened before."""
        if (known := await self._journal.recall(self._cursor_name)) is None:
            await self._advance(await newest_seq(self._journal.log))
        else:
            self._cursor = known

    async def run(self) -> None:
        while True:
            try:
                await self._deliver_page(wait=60)
            except StorageError:
                await asyncio.sleep(1)

    async def finish(self) -> None:
        """At shutdown, give a receiver that is up a moment to take the last events."""
        with contextlib.suppress(TimeoutError, StorageError):
            async with asyncio.timeout(0 if self._last_error else _LAST_SECONDS):
                await self._deliver_page(wait=0)

    async def _deliver_page(self, wait: float) -> None:
        page = await read_page(self._journal.log, self._cursor, kinds=self._kinds, wait=wait)
        for event in page.events:
            await self._deliver(event)
            await self._advance(event.seq)
        self._cursor = page.next

    async def _advance(self, cursor: int) -> None:
        self._cursor = cursor
        with contextlib.suppress(StorageError):  # At worst, a restart repeats some events.
            await self._journal.remember(self._cursor_name, cursor)

    async def _deliver(self, event: Event) -> None:
        body = event.as_json()
        if body["data"].get("automatic") is True or body["data"].get("imported") is True:
            return  # Nobody is asked, or it ended long ago.
        task = event.interaction
        summary = None if task is None else await self._journal.history.summary_of(task)
        body["text"] = slack_text(body, summary and self._journal.log.redactor.head(summary))
        if console := usual_console_url(self._base.settings, self._base.ports.origin):
            body["url"] = console + place_of(body)
            body["text"] += f" {body['url']}"
        encoded = without_tokens(json.dumps(body).encode())
        ident = "evt_" + hashlib.sha256(f"{event.seq} {event.time}".encode()).hexdigest()[:24]
        for tries in itertools.count(1):
            error_text, status, asked_pause = await self._post(ident, encoded)
            if error_text and error_text != self._last_error:
                log.warning("the webhook at %s takes no events: %s", self.url.host, error_text)
            self._last_error = error_text
            if error_text is None:
                return
            if status == _GONE:
                self._last_error = "it answered 410, so it gets no more until a restart"
                await asyncio.Future()
            too_old = self._journal.log.wall_clock() - event.time > _PATIENCE_SECONDS
            if tries >= _LEAST_TRIES and (status in _ABOUT_THE_EVENT or too_old):
                log.warning("the webhook at %s did not get event %d", self.url.host, event.seq)
                return
            pause = min(0.25 * 2 ** min(tries - 1, 16), _LONGEST_PAUSE_SECONDS)
            await asyncio.sleep(max(pause, min(asked_pause, _LONGEST_ASKED_SECONDS)))

    async def _post(self, ident: str, body: bytes) -> tuple[str | None, int, float]:
        """What went wrong, if anything did, the status, and the seconds of its `Retry-After`."""
        now = str(int(self._journal.log.wall_clock()))
        headers = {"webhook-id": ident, "webhook-timestamp": now}
        if self._key:
            headers["webhook-signature"] = signature(self._key, ident, now, body)
        try:
            async with (
                asyncio.timeout(_ANSWER_SECONDS),
                fetch(self.url, headers, timeout=_ANSWER_SECONDS, body=body) as response,
            ):
                status, wait = response.status_code, response.headers.get("retry-after", "")
        except (DownloadFailed, TimeoutError) as error:
            return str(error) or "timeout", 0, 0
        error_text = None if 200 <= status < 300 else f"it answered {status}"
        return error_text, status, seconds_in(wait, self._journal.log.wall_clock())


def seconds_in(retry_after: str, now: float) -> float:
    """It is a number of seconds, or a date."""
    with contextlib.suppress(ValueError, OverflowError):
        if retry_after.isdecimal():
            return float(retry_after)
        return email.utils.parsedate_to_datetime(retry_after).timestamp() - now
    return 0


def signing_key(secret: str) -> bytes:
    """The standard's libraries take a secret as base64, with or without `whsec_` before it."""
    with contextlib.suppress(ValueError):
        text = secret.strip().removeprefix("whsec_").rstrip("=")
        if key := base64.b64decode(text + "=" * (-len(text) % 4), validate=True):
            return key
    raise SettingsError(
        "webhooks: secret_env: the secret must be base64, as receivers decode it. Make one with: "
        "echo whsec_$(openssl rand -base64 32)"
    )


def signature(key: bytes, ident: str, timestamp: str, body: bytes) -> str:
    digest = hmac.digest(key, f"{ident}.{timestamp}.".encode() + body, "sha256")
    return f"v1,{base64.b64encode(digest).decode()}"


def slack_text(event: Json, task: str | None) -> str:
    """One line. What an agent wrote can make no mention, link or formatting in it."""
    data, ident = event["data"], event["interactionId"]
    subject = "The agent" if ident is None else f"Interaction {ident} ({_quoted(task or '', 80)})"
    match event["kind"]:
        case "question":
            detail = data["detail"] not in ("", data["title"]) and data["detail"]
            shown = f" {_quoted(detail, _DETAIL_CHARACTERS)}" if detail else ""
            options = _quoted(" | ".join(option["id"] for option in data["options"]), 200)
            how = f"Answer with `supervisor answer {data['id']}` and one of {options}."
            return f"{subject} asks: {_quoted(data['title'], 200)}{shown} {how}"
        case "end":
            why = data.get("error") or data.get("stopReason")
            return f"{subject} is {data['state']}" + (f": {_quoted(why, 300)}" if why else ".")
        case "answer":
            return f"The question {data['id']} is {data['state']}."
        case "notice":
            return f"{subject} has a notice: {_quoted(data['text'], 300)}"
    return f"{subject} has a new {event['kind']}."


def _quoted(text: str, limit: int) -> str:
    cut = text if len(text) <= limit else text[: limit - 1] + "…"
    line = printable(cut.strip()).replace("`", "'")
    return (
        "`" + re.sub("[&<>]", lambda m: {"&": "&amp;", "<": "&lt;", ">": "&gt;"}[m[0]], line) + "`"
    )


def _required(variable: str, key: str) -> str:
    if (value := environment.variable(variable)) is None:
        raise SettingsError(f"webhooks: {key}: the variable {variable} is not set.")
    return value
