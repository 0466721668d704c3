"""What the agent is told of its sandbox, and what `doctor` says of it."""

import json
import re

from supervisor.feature import Api, Check, Core
from supervisor.features.sandbox.feature import Sandboxing
from supervisor.runtime import environment

_ABOUT_THE_SANDBOX = (
    "You run in a sandbox. You can write the project's folder, /tmp and a home folder of your own, "
    "and read the system and the user's toolchains. Only what you write in the project reaches the "
    "user. The user's other files, their SSH keys and git "
    "credentials, Docker, and the ports on their localhost are not here, and .git's config and "
    "hooks are read-only. So 'Read-only file system', 'Device or resource busy' on .git/config, a "
    "missing file or program, or a refused connection may be the sandbox's doing. Do not look for "
    "a way around it. Tell the user what you need, and that they can add it to supervisor.toml: a "
    'path to [sandbox] read or write, their own port to [network] allow as "127.0.0.1:PORT", or a '
    "variable to [agent] pass_env. A web server that you start on localhost is shown to them, "
    "perhaps under another port's number."
)
_OF_A_TOOLCHAIN = re.compile(
    r"(PIP|UV|POETRY|PDM|CONDA|NPM|NODE|YARN|PNPM|BUN|DENO|CARGO|RUSTUP|JAVA|JDK|MAVEN|GRADLE|GEM"
    r"|BUNDLE|ANDROID|DOTNET|CUDA|DOCKER)_\w+|GO(PATH|FLAGS|PRIVATE|PROXY)|PYTHONPATH|RUSTFLAGS"
    r"|LD_LIBRARY_PATH|PKG_CONFIG_PATH|CC|CXX|DATABASE_URL",
    re.IGNORECASE,
)


def declare(feature: Sandboxing, core: Core) -> Api:
    settings = core.settings

    async def checks() -> list[Check]:
        from supervisor.features.sandbox.toolchains import toolchain_variables

        given = {*settings.agent.pass_env, *settings.agent.env, *toolchain_variables()}
        held = sorted(set(filter(_OF_A_TOOLCHAIN.fullmatch, environment.names())) - given)
        line = f"pass_env = {json.dumps([*settings.agent.pass_env, *held])}"
        advice = f"It holds back {', '.join(held)}. To hand them on, put under [agent]: {line}"
        check = Check("sandbox", True, "Each conversation has its own, made with bubblewrap.")
        return [check.with_warning(advice if held else None)]

    return Api(instructions=_ABOUT_THE_SANDBOX, checks=checks) if settings.is_sandboxed else Api()
