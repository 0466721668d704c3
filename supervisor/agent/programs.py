"""Finding a preset's program, and downloading it if it is not installed."""

import asyncio
import dataclasses
import logging
import shutil
from pathlib import Path

import platformdirs

from supervisor.agent.plans import Plan
from supervisor.agent.presets import Preset
from supervisor.agent.run import Output
from supervisor.names import NAME
from supervisor.runtime.keepalive import CannotStart
from supervisor.runtime.launch import Launch
from supervisor.runtime.process import OutputPipe, spawn
from supervisor.settings.model import Settings

log = logging.getLogger(__name__)

# The agents are hundreds of megabytes, so `start_timeout` would end a download on a slow line.
_DOWNLOAD_MINUTES = 30
_KEPT_CHARACTERS = 4000


def programs_folder(settings: Settings) -> Path:
    """The npm cache that downloaded agents are in. A sandbox can read it, and not write it."""
    if settings.agent.user:
        return settings.agent_data_dir.absolute() / ".npm"
    return platformdirs.user_cache_path(NAME) / "npm"


class Programs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._downloaded: dict[str, str] = {}
        self._turn = asyncio.Lock()

    async def find(self, plan: Plan, launch: Launch) -> tuple[str, ...]:
        """The command of a preset. npx is run as `launch` says. Raises `CannotStart`."""
        preset = plan.preset
        assert preset is not None
        if await asyncio.to_thread(shutil.which, preset.program, path=plan.launch.env["PATH"]):
            return preset.command
        async with self._turn:
            known = self._downloaded.get(preset.name)
            if not (known and await asyncio.to_thread(shutil.which, known)):
                self._downloaded[preset.name] = await self._download(preset, launch)
        return (self._downloaded[preset.name], *preset.arguments)

    async def _download(self, preset: Preset, launch: Launch) -> str:
        if not await asyncio.to_thread(shutil.which, "npx", path=launch.env["PATH"]):
            raise CannotStart(preset.wants_node(f"neither {preset.program} nor npx is on PATH"))
        try:
            async with asyncio.timeout(_DOWNLOAD_MINUTES * 60):
                is_there, said = await self._npx(preset, launch, "--offline", "--yes=false")
                if not is_there:
                    log.info("downloading %s, which is needed only once", preset.requirement)
                    is_there, said = await self._npx(preset, launch, "--yes")
        except TimeoutError:
            is_there, said = False, f"It took over {_DOWNLOAD_MINUTES} minutes."
        if is_there:
            return said
        raise CannotStart(
            f"npx could not download {preset.title}. Behind a proxy, name its variables in "
            f"[agent] pass_env. Or install it yourself: npm install --global {preset.requirement}",
            f"\n{said}",
        )

    async def _npx(self, preset: Preset, launch: Launch, *flags: str) -> tuple[bool, str]:
        """Whether npx has the program, and its path or else why not."""
        ask = f"--call=command -v {preset.program}"
        command = ("npx", *flags, f"--cache={self._folder}", f"--package={preset.requirement}", ask)
        stdout, stderr = Output(_KEPT_CHARACTERS), Output(_KEPT_CHARACTERS)

        async def read(pipe: OutputPipe, output: Output) -> None:
            while data := await pipe.read():
                output.add(data.decode(errors="replace"))

        # In the project's folder, npx would obey its .npmrc and run what is in its node_modules.
        asking = dataclasses.replace(launch, command=command, cwd=Path("/"))
        async with spawn(asking, stdin=False) as npx:
            await asyncio.gather(read(npx.stdout, stdout), read(npx.stderr, stderr))
            if not await npx.wait():
                return True, stdout.since(0).strip().rpartition("\n")[2]
        # The last line names a new log file each time, which would make each failure look new.
        reason = stderr.since(0).partition("npm error A complete log")[0][-1000:]
        return False, launch.redactor.tail(reason).strip()
