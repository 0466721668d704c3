"""All the services, and who may start and stop which."""

import asyncio
import dataclasses
import logging
import shlex
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path

from supervisor.agent.services.service import Service
from supervisor.agent.services.store import Definition, Owner, ServiceStore
from supervisor.agent.workspace.commands import Commands, shell_hint
from supervisor.agent.workspace.files import Files
from supervisor.runtime import environment
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.family import Family
from supervisor.runtime.keepalive import CannotStart, State
from supervisor.runtime.launch import Launch
from supervisor.runtime.tasks import uninterrupted
from supervisor.runtime.types import Json
from supervisor.settings.model import Settings
from supervisor.settings.workspace import ServiceSettings

log = logging.getLogger(__name__)

Permit = Callable[[str, str], Awaitable[bool]]

_MOST_SERVICES = 20
_TRIAL_SECONDS = 1.0


class ServiceManager:
    """`permit` is asked before each start that the agent wants. `changed` hears of each change."""

    def __init__(
        self,
        settings: Settings,
        root: Path,
        files: Files,
        commands: Commands,
        *,
        permit: Permit,
        changed: Callable[[], None],
    ) -> None:
        self._root = root
        self._files = files
        self._commands = commands
        self._permit = permit
        self._changed = changed
        self._store = ServiceStore(settings.state_dir)
        self._turn = asyncio.Lock()
        self._services = {each.name: self._configured(each) for each in settings.services}
        agent_may = settings.agent.services and settings.agent.permissions != "deny"
        for stored in self._store.load_now():
            if stored.owner is not Owner.AGENT or agent_may:
                self._services.setdefault(stored.name, self._defined(stored))

    async def run(self) -> None:
        """Keep the services running until this is cancelled, and then end them."""
        try:
            async with self._turn:
                for service in self._services.values():
                    service.start()
            await asyncio.Future()
        finally:
            await uninterrupted(self._close())

    def families(self) -> list[Family]:
        return [family for service in self._services.values() if (family := service.family)]

    def statuses(self) -> list[Json]:
        return [service.status() for service in self._services.values()]

    def warnings(self) -> list[str]:
        failed = (status for status in self.statuses() if status["state"] is State.FAILED)
        return [f"{each['error']} See: supervisor services logs {each['name']}" for each in failed]

    def lines(self, name: str) -> list[str]:
        return self._find(name).lines

    async def start(self, name: str, command: Sequence[str] | None, cwd: str, by: Owner) -> Json:
        """Start a service in place of any of that name. With no `command`, restart that one."""
        self._refuse_others(name, by)
        if command is None:
            wanted = self._find(name).definition
        else:
            wanted = Definition(name, tuple(command), await self._folder(cwd), by)
            self._refuse_unless_room(name)
        if by is Owner.AGENT:
            detail = f"{shlex.join(wanted.command)}\nin {self._root / wanted.cwd}"
            if not await self._permit(f"Start the service {name}", detail):
                raise SupervisorError(f"The operator has not allowed the service {name} to start.")
        return await uninterrupted(self._replace(wanted, by))

    async def stop(self, name: str, by: Owner) -> Json:
        """One from the settings stays listed, and starts again with the supervisor."""
        return await uninterrupted(self._stop(name, by))

    async def _replace(self, wanted: Definition, by: Owner) -> Json:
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
                await self._try_out(service)
            except SupervisorError:
                await service.stop()
                if old:
                    self._services[wanted.name] = old
                    if was_wanted:
                        old.start()
                else:
                    del self._services[wanted.name]
                raise
            finally:
                self._changed()
        log.info("the %s started the service %s", by, wanted.name)
        return service.status()

    async def _try_out(self, service: Service) -> None:
        """A command that fails at once is a mistake to report, and not one to repeat for ever."""
        service.start()
        if failure := await service.early_failure(_TRIAL_SECONDS):
            hint = (
                shell_hint(service.definition.command) if isinstance(failure, CannotStart) else ""
            )
            raise SupervisorError(
                f"Nothing was changed: a service must keep running. {failure}{hint}"
            )
        if service.definition.owner is not Owner.SETTINGS:
            await self._store.save(service.definition)

    async def _stop(self, name: str, by: Owner) -> Json:
        async with self._turn:
            self._refuse_others(name, by)
            service = self._find(name)
            await service.stop()
            self._changed()
            if service.definition.owner is not Owner.SETTINGS:
                await self._store.remove(name)
                del self._services[name]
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
        if not known and len(self._services) >= _MOST_SERVICES:
            raise SupervisorError(f"There can be {_MOST_SERVICES} services. Stop one first.")

    def _defined(self, definition: Definition) -> Service:
        name, command, cwd, _ = definition
        folder = self._root / cwd if cwd else None
        return Service(definition, partial(self._commands.plan, f"service {name}", command, folder))

    def _configured(self, settings: ServiceSettings) -> Service:
        def plan() -> Launch:
            launch = self._commands.plan(f"service {settings.name}", settings.command, settings.cwd)
            passed = environment.variables(settings.pass_env)
            env, secrets = launch.env | passed | settings.env, (*launch.secrets, *passed.values())
            return dataclasses.replace(launch, env=env, secrets=secrets)

        cwd = str(settings.cwd or "")
        return Service(Definition(settings.name, settings.command, cwd, Owner.SETTINGS), plan)
