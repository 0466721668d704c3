"""Importing the interactions that release 0.1.0 kept in the agent's own folder.

That file is the agent's to write. So a child reads it, as the agent's user, and each row that the
child sends is checked here. The file is left as it is.
"""

import asyncio
import dataclasses
import json
import os
from pathlib import Path
from typing import Any

from supervisor.agent.conversations import MAIN, Conversations
from supervisor.journal.events import Origin
from supervisor.journal.history import CUT_OFF, Ending, Imported
from supervisor.journal.service import Journal
from supervisor.runtime.errors import StorageError, SupervisorError
from supervisor.runtime.launch import Launch, bundled_command
from supervisor.runtime.lines import LineSplitter, Overlong
from supervisor.runtime.process import spawn
from supervisor.runtime.textfile import replace_lone_surrogates

_PROGRESS = "import of interactions.sqlite3"
_SECONDS = 600
_ROW_BYTES = 256 * 1024 * 1024
_MAX_ID = 2**40
_LATEST_TIME = 2**37
_BATCH_ROWS = 2000
_BATCH_BYTES = 4 * 1024 * 1024


async def import_released(
    journal: Journal, conversations: Conversations, folder: Path, agent: Launch
) -> str | None:
    """Import them once, before any new interaction. Returns a warning if some could not be read.

    Raises `StorageError` if the journal cannot take them, and may then be called again.
    """
    file, progress = folder / "interactions.sqlite3", await journal.recall(_PROGRESS)
    if progress is None:
        has_own = await journal.history.newest(1, None, None, None)
        if has_own or not await asyncio.to_thread(os.path.lexists, file):
            return None
        await journal.remember(_PROGRESS, "begun")
    elif progress != "begun":
        return None
    command = bundled_command("read_interactions", str(file))
    try:
        async with asyncio.timeout(_SECONDS):
            reader = dataclasses.replace(agent, command=command, cwd=Path("/"))
            trouble = await _import(journal, conversations, reader)
    except TimeoutError:
        trouble = f"reading it took over {_SECONDS} s"
    except StorageError:
        raise
    except SupervisorError as error:
        trouble = str(error)
    await journal.remember(_PROGRESS, "done")
    return trouble and f"Not all of {file} is in the history: {trouble}. It was left as it is."


async def _import(journal: Journal, conversations: Conversations, reader: Launch) -> str | None:
    splitter, skipped = LineSplitter(_ROW_BYTES), 0
    batch: list[Imported] = []
    size = 0
    async with spawn(reader, stdin=False) as process:
        while data := await process.stdout.read():
            size += len(data)
            for row in map(_parse, splitter.feed(data)):
                match row:
                    case ["session", str(session)] if len(session) <= 1000:
                        main = await conversations.find(MAIN)
                        await conversations.change(main, session=replace_lone_surrogates(session))
                    case _ if interaction := _checked(row):
                        batch.append(interaction)
                    case _:
                        skipped += 1
            if len(batch) >= _BATCH_ROWS or size > _BATCH_BYTES:
                await journal.history.add_imported(batch)
                batch, size = [], 0
            await asyncio.sleep(0)
        await journal.history.add_imported(batch)
        if await process.wait():
            return (await process.stderr.read()).decode(errors="replace").strip()[-300:]
    return f"{skipped} of its rows are malformed" if skipped else None


def _parse(line: bytes | Overlong) -> Any:
    try:
        return json.loads(line) if isinstance(line, bytes) else None
    except (ValueError, RecursionError):
        return None


def _checked(row: Any) -> Imported | None:
    """The interaction in `row`, if it holds a sound one."""
    match row:
        case [int(ident), str(state), float(started), float() | None as ended, str(text), outcome]:
            ended = ended or started
            ending = _ending(state, outcome)
            times = all(0 <= time < _LATEST_TIME for time in (started, ended))
            if ending and times and 0 <= ident < _MAX_ID:
                return Imported(
                    Origin(MAIN, ident), started, ended, replace_lone_surrogates(text), ending
                )
    return None


def _ending(state: str, outcome: Any) -> Ending | None:
    match state, outcome:
        case "completed", {"value": str(value)}:
            cut = {"truncated": True} if outcome.get("truncated") else {}
            return Ending(state, {"value": replace_lone_surrogates(value), **cut})
        case "rejected", str(why):
            return Ending(state, replace_lone_surrogates(why))
        case "cancelled", _:
            return Ending(state)
        case "pending", _:
            return Ending("rejected", CUT_OFF)
    return None
