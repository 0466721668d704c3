"""What the command and ACP agents share: their options, their store, and finding their views."""

import asyncio
import json
import os
import shutil
import sys
import time
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

from supervisor.bundled.host import Host, Work
from supervisor.bundled.ports import ViewFinder
from supervisor.bundled.stdio import StdioServer
from supervisor.bundled.store import InteractionStore
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.types import Json


def run(main: Callable[[Json, InteractionStore], Coroutine[Any, Any, None]]) -> None:
    """Run an agent. Its options are the [agent] table, as JSON in the first argument."""
    options = json.loads(sys.argv[1])
    folder, program = Path(options["data_dir"]), options["command"][0]
    if shutil.which(program) is None:
        sys.exit(f"cannot run {program!r}: no such program. Check `command` and PATH.")
    try:
        asyncio.new_event_loop().run_until_complete(
            main(options, InteractionStore(folder, time.time))
        )
    except (SupervisorError, OSError) as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    # No clean-up: runs that are open must stay `pending`, to be found as cut off. The supervisor
    # ends their processes.
    os._exit(0)


async def serve(name: str, work: Work, options: Json, store: InteractionStore) -> None:
    """Until stdin ends."""
    finder = ViewFinder()
    limits = {key: options[key] for key in ("concurrency", "queue", "output_limit")}
    watching = asyncio.create_task(finder.watch())
    await StdioServer(name, Host(work, store, finder.views, **limits).tools()).serve()
    watching.cancel()
