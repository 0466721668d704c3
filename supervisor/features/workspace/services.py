"""Services: programs that are kept running in the workspace, also across restarts."""

import asyncio
import dataclasses
import json
import logging
import shlex
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import NamedTuple

from supervisor.agent.actors import Actor
from supervisor.agent.conversations import MAIN
from supervisor.agent.launcher import Launcher
from supervisor.features.workspace.commands import plan_command, shell_hint
from supervisor.features.workspace.files import Files
from supervisor.features.workspace.layout import Layout
from supervisor.runtime import environment
from supervisor.runtime.child_log import ChildLog
from supervisor.runtime.database import Database, amend
from supervisor.runtime.errors import Failure, SupervisorError
from supervisor.runtime.keepalive import CannotStart, KeepAlive, State
from supervisor.runtime.launch import Launch
from supervisor.runtime.process import Process, spawn
from supervisor.runtime.process_tree import ProcessTree, describe_exit
from supervisor.runtime.tasks import stop, uninterrupted
from supervisor.runtime.types import Json
from supervisor.settings.model import Settings
from supervisor.settings.workspace import ServiceSettings

log = logging.getLogger(__name__)

_MIGRATIONS = [
    """
    CREATE TABLE services (
        name TEXT PRIMARY KEY, command TEXT NOT NULL, cwd TEXT NOT NULL, owner TEXT NOT NULL
    )
    """,
    "ALTER TABLE services ADD COLUMN held INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE services ADD COLUMN conversation TEXT NOT NULL DEFAULT 'main'",
]
_LAST_WORDS_SECONDS = 0.2
_POLL_SECONDS = 0.02
_MAX_SERVICES = 20
_TRIAL_SECONDS = 1.0
_FROM_A_STRANGER, _STOPPED = 1, 2  # Why one is held, and so does not start with the supervisor.


class Owner(StrEnum):
    AGENT = "agent"
    OPERATOR = "operator"
    SETTINGS = "settings"


class Definition(NamedTuple):
    name: str
    command: tuple[str, ...]
    cwd: str  # It is relative to the workspace, unless it comes from the settings.
    owner: Owner
    conversation: str = MAIN  # The one whose agent started it.


class ServiceStore:
    def __init__(self, state_dir: Path) -> None:
        self._database = _open(state_dir)

    def held_now(self) -> dict[str, int]:
        """Those that stay stopped until they are saved again, each with why. It blocks."""
        return dict(self._database.read_now("SELECT name, held FROM services WHERE held"))

    def load_now(self) -> list[Definition]:
        """It blocks, and is for start-up. The oldest come first."""
        query = "SELECT name, command, cwd, owner, conversation FROM services ORDER BY rowid"
        return [
            Definition(name, tuple(json.loads(command)), cwd, Owner(owner), conversation)
            for name, command, cwd, owner, conversation in self._database.read_now(query)
        ]

    async def save(self, service: Definition) -> None:
        row = service.name, json.dumps(service.command), *service[2:]
        await self._database.write(
            lambda database: database.execute(
                "REPLACE INTO services VALUES (?, ?, ?, ?, 0, ?)", row
            ),
            durable=True,
        )

    async def hold(self, name: str) -> None:
        statement = f"UPDATE services SET held = {_STOPPED} WHERE name = ?"
        await self._database.write(
            lambda database: database.execute(statement, [name]), durable=True
        )

    async def remove(self, name: str) -> None:
        await self._database.write(
            lambda database: database.execute("DELETE FROM services WHERE name = ?", [name]),
            durable=True,
        )

    def close(self) -> None:
        self._database.close()


def hold_services(state_dir: Path) -> None:
    """For state that may be a stranger's."""
    amend(_open(state_dir), f"UPDATE services SET held = {_FROM_A_STRANGER}")


def _open(state_dir: Path) -> Database:
    return Database(state_dir / "services.sqlite3", _MIGRATIONS)


class _Run(NamedTuple):
    process: Process
    actor: Actor
    output: ChildLog
    reading: list[asyncio.Task[None]]
    report: Callable[[str], None]

    async def ended(self) -> Failure:
        status = await self.process.wait()
        await asyncio.wait(self.reading, timeout=_LAST_WORDS_SECONDS)
        said = self.output.tail()
        self.report(text := f"The {self.process.launch.name} {describe_exit(status)}.")
        return Failure(text, said and f"Its last lines:\n{said}")


class Service:
    """`plan` completes the launch of each start. It is stopped until `start` is called."""

    def __init__(self, definition: Definition, plan: Callable[[Launch], Launch]) -> None:
        self.definition = definition
        self._plan = plan
        self._keeper: KeepAlive[_Run] | None = None
        self._task: asyncio.Task[None] | None = None

    @property
    def current(self) -> _Run | None:
        return self._keeper.current if self._keeper else None

    @property
    def is_wanted(self) -> bool:
        return self._task is not None

    @property
    def lines(self) -> list[str]:
        return list(self._keeper.history) if self._keeper else []

    def start(self, launcher: Launcher, earlier_lines: Sequence[str] = ()) -> None:
        async def launch(stack: AsyncExitStack) -> _Run:
            return await self._launch(stack, launcher, keeper.history)

        if self._task is None:
            keeper = KeepAlive(f"service {self.definition.name}", launch, time.monotonic)
            keeper.history.extend(
                earlier_lines and [*earlier_lines, "[supervisor] It starts anew."]
            )
            keeper.want()
            self._keeper, self._task = keeper, asyncio.create_task(keeper.run())

    async def stop(self) -> None:
        task, self._task = self._task, None
        if task:
            await stop(task)

    async def early_failure(self, seconds: float) -> Failure | None:
        """Why it went down, if it does within `seconds` of coming up."""
        assert self._keeper is not None
        await self._keeper.settled()
        for _ in range(round(seconds / _POLL_SECONDS)):
            if self._keeper.failure:
                break
            await asyncio.sleep(_POLL_SECONDS)
        return self._keeper.failure

    def status(self) -> Json:
        name, command, cwd, owner, _ = self.definition
        keeper = self._keeper if self.is_wanted else None
        return {
            "name": name,
            "command": list(command),
            "cwd": cwd or ".",
            "owner": owner,
            "state": keeper.state if keeper else "stopped",
            "pid": self.current.process.pid if self.current else None,
            "restarts": self._keeper.restarts if self._keeper else 0,
            "error": keeper.failure.public if keeper and keeper.failure else None,
        }

    async def _launch(self, stack: AsyncExitStack, launcher: Launcher, history: deque[str]) -> _Run:
        base, actor = await launcher.program(stack, self.definition.conversation)
        launch = self._plan(base)
        # Its stdin stays open, because some dev servers exit when that ends.
        process = await stack.enter_async_context(spawn(launch))
        output = ChildLog(launch, history)
        reading = [asyncio.create_task(output.follow(p)) for p in (process.stdout, process.stderr)]
        for task in reading:
            stack.push_async_callback(stop, task)
        subject, conversation = (launch.name, actor.conversation), actor.conversation
        report = partial(launcher.troubles.note, subject, conversation, log=history)
        return _Run(process, dataclasses.replace(actor, log=history), output, reading, report)


class ServiceManager:
    """The services of one folder. Those in the settings run in the user's own."""

    def __init__(self, settings: Settings, layout: Layout, state_dir: Path, files: Files) -> None:
        self._root = layout.root
        self._checkout = layout.checkout
        self._files = files
        self._store = ServiceStore(state_dir)
        self._turn = asyncio.Lock()
        configured = () if layout.checkout else settings.services
        self._services = {each.name: self._configured(each) for each in configured}
        self._held = {
            n: why for n, why in self._store.held_now().items() if n not in self._services
        }
        agent_may = settings.agent.services and settings.agent.permissions != "deny"
        for stored in self._store.load_now():
            if stored.owner is not Owner.AGENT or agent_may:
                self._services.setdefault(stored.name, self._defined(stored))

    async def run(self, launcher: Launcher) -> None:
        """Keep the services running until this is cancelled, and then end them."""
        try:
            async with self._turn:
                for name, service in self._services.items():
                    if name not in self._held:
                        service.start(launcher)
            await asyncio.Future()
        finally:
            await uninterrupted(self._close())

    def process_trees(self) -> dict[ProcessTree, Actor]:
        runs = (service.current for service in self._services.values())
        return {run.process.tree: run.actor for run in runs if run}

    def statuses(self) -> list[Json]:
        return [service.status() for service in self._services.values()]

    def warnings(self) -> list[str]:
        where = f" --conversation {self._checkout.conversation}" if self._checkout else ""
        failed = (status for status in self.statuses() if status["state"] is State.FAILED)
        return [
            *(f"{f['error']} See: supervisor services logs {f['name']}{where}" for f in failed),
            *(
                f"The service {name} came with state that was in the project, and may be somebody "
                f"else's. Read it in `supervisor services`, then: supervisor services start {name}"
                for name in sorted(self._held.keys() & self._services.keys())
                if self._held[name] == _FROM_A_STRANGER
            ),
        ]

    def lines(self, name: str) -> list[str]:
        return self._find(name).lines

    async def define(
        self, name: str, command: Sequence[str] | None, cwd: str, by: Owner, conversation: str
    ) -> Definition:
        """What `start` would start. With no `command`, it is the service of that name."""
        self._refuse_others(name, by)
        if command is None:
            return self._find(name).definition
        self._refuse_unless_room(name)
        return Definition(name, tuple(command), await self._folder(cwd), by, conversation)

    def describe(self, service: Definition) -> str:
        return f"{shlex.join(service.command)}\nin {self._root / service.cwd}"

    async def start(self, wanted: Definition, by: Owner, launcher: Launcher) -> Json:
        """Start a service in place of any of that name."""
        return await uninterrupted(self._replace(wanted, by, launcher))

    async def stop(self, name: str, by: Owner, *, remove: bool = False) -> Json:
        """It can be started again by its name. One from the settings starts again when we do."""
        return await uninterrupted(self._stop(name, by, remove))

    async def _replace(self, wanted: Definition, by: Owner, launcher: Launcher) -> Json:
        async with self._turn:
            self._refuse_others(wanted.name, by)  # It may have changed hands during the question.
            if wanted.owner is Owner.SETTINGS:
                service = self._find(wanted.name)
            else:
                self._refuse_unless_room(wanted.name)
                service = self._defined(wanted)
            old = self._services.get(wanted.name)
            was_wanted = old is not None and old.is_wanted
            if old:
                await old.stop()
            self._services[wanted.name] = service
            try:
                await self._try_out(service, launcher, old.lines if old else [])
            except SupervisorError:
                await service.stop()
                if old:
                    self._services[wanted.name] = old
                    if was_wanted:
                        old.start(launcher, old.lines)
                else:
                    del self._services[wanted.name]
                raise
        log.info("the %s started the service %s", by, wanted.name)
        return service.status()

    async def _try_out(self, service: Service, launcher: Launcher, lines: list[str]) -> None:
        """A command that fails at once is a mistake to report, and not one to repeat for ever."""
        service.start(launcher, lines)
        if failure := await service.early_failure(_TRIAL_SECONDS):
            hint = (
                shell_hint(service.definition.command) if isinstance(failure, CannotStart) else ""
            )
            raise SupervisorError(
                f"Nothing was changed: a service must keep running. {failure}{hint}"
            )
        if service.definition.owner is not Owner.SETTINGS:
            await self._store.save(service.definition)
            self._held.pop(service.definition.name, None)

    async def _stop(self, name: str, by: Owner, remove: bool) -> Json:
        async with self._turn:
            self._refuse_others(name, by)
            service = self._find(name)
            await service.stop()
            if remove and service.definition.owner is not Owner.SETTINGS:
                await self._store.remove(name)
                del self._services[name]
            else:
                await self._store.hold(name)
        log.info("the %s stopped the service %s", by, name)
        return {"stopped": True}

    async def _close(self) -> None:
        async with self._turn:
            await asyncio.gather(*(service.stop() for service in self._services.values()))
            self._store.close()

    async def _folder(self, cwd: str) -> str:
        found = await self._files.describe(cwd)
        if found["type"] != "folder":
            raise SupervisorError(f"cwd: {cwd!r} is not a folder.")
        return str(found["path"])

    def _find(self, name: str) -> Service:
        if name not in self._services:
            names = ", ".join(self._services) or "none"
            raise SupervisorError(f"There is no service {name}. There are: {names}.")
        return self._services[name]

    def _refuse_others(self, name: str, by: Owner) -> None:
        known = self._services.get(name)
        if known and by is Owner.AGENT and known.definition.owner is not Owner.AGENT:
            raise SupervisorError(f"The service {name} is the operator's. Leave it as it is.")

    def _refuse_unless_room(self, name: str) -> None:
        known = self._services.get(name)
        if known and known.definition.owner is Owner.SETTINGS:
            raise SupervisorError(
                f"The service {name} comes from the settings. Change it there, or give no command."
            )
        if not known and len(self._services) >= _MAX_SERVICES:
            raise SupervisorError(f"There can be {_MAX_SERVICES} services. Remove one first.")

    def _defined(self, definition: Definition) -> Service:
        name, command, cwd, *_ = definition
        folder = self._root / cwd if cwd else None
        return Service(
            definition, partial(plan_command, name=f"service {name}", command=command, cwd=folder)
        )

    def _configured(self, settings: ServiceSettings) -> Service:
        def plan(base: Launch) -> Launch:
            launch = plan_command(base, f"service {settings.name}", settings.command, settings.cwd)
            passed = environment.variables(settings.pass_env)
            env, secrets = launch.env | passed | settings.env, (*launch.secrets, *passed.values())
            return dataclasses.replace(launch, env=env, secrets=secrets)

        cwd = str(settings.cwd or "")
        return Service(Definition(settings.name, settings.command, cwd, Owner.SETTINGS), plan)
