"""Downloading a preset's agent before its first launch, on a machine that has only Node."""

import asyncio
import dataclasses
import logging

from supervisor.agent.output import Output
from supervisor.agent.presets import Preset
from supervisor.runtime.keepalive import CannotStart
from supervisor.runtime.launch import Launch
from supervisor.runtime.process import OutputPipe, spawn

log = logging.getLogger(__name__)

# The agents are hundreds of megabytes, so `start_timeout` would end a download on a slow line.
_DOWNLOAD_MINUTES = 30
_ERROR_CHARACTERS = 1000


async def download(preset: Preset, launch: Launch) -> None:
    """Fill npx's cache, if the launch will run the agent from there. Raises `CannotStart`."""
    if launch.command[: len(preset.npx_command)] != preset.npx_command:
        return
    cure = (
        "Behind a proxy, name its variables in [agent] pass_env. "
        f"Or install it yourself: npm install --global {preset.requirement}"
    )
    try:
        async with asyncio.timeout(_DOWNLOAD_MINUTES * 60):
            if await _npx_error(preset, launch, "--offline", "--yes=false") is None:
                return
            log.info("downloading %s with npx, which is needed only once", preset.requirement)
            error = await _npx_error(preset, launch, "--yes")
    except TimeoutError:
        error = f"It took over {_DOWNLOAD_MINUTES} minutes."
    if error is not None:
        raise CannotStart(f"npx could not download {preset.title}. {cure}", f"\n{error}")


async def _npx_error(preset: Preset, launch: Launch, *flags: str) -> str | None:
    """Have npx provide the package to a command that does nothing. None means that it could."""
    command = ("npx", *flags, f"--package={preset.requirement}", "--", "node", "--version")
    said = Output(_ERROR_CHARACTERS)

    async def read(pipe: OutputPipe) -> None:
        while data := await pipe.read():
            said.add(data.decode(errors="replace"))

    async with spawn(dataclasses.replace(launch, command=command), stdin=False) as npx:
        await asyncio.gather(read(npx.stdout), read(npx.stderr))
        status = await npx.wait()
    # The last line names a new log file each time, which would make each failure look new.
    reason = said.since(0).partition("npm error A complete log")[0]
    return launch.redactor.tail(reason).strip() if status else None
