"""The remote repository: its address, the credential for it, and fetching and pushing."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import unquote, urlsplit

from supervisor.features.repo.mirror import NO_SETTINGS, REMOTES, Done, Mirror
from supervisor.runtime import environment
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.redaction import Redactor
from supervisor.settings.model import Settings

Config = list[tuple[str, str]]

_NAME = "supervisor-target"  # Its address is in no argument, as it may hold a password.
_TOKEN = "SUPERVISOR_GIT_TOKEN"
_HELPER = f'!f() {{ echo username=x-access-token; printf "password=%s\\n" "${_TOKEN}"; }}; f'
# Of the user's settings, these say how to reach a remote and how to sign in.
_FOR_REACHING = ("credential.", "http.", "url.", "ssh.", "core.sshcommand", "core.askpass")
_OF_ANOTHER_REPOSITORY = re.compile(
    r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|\w*OBJECT\w*|TRACE\w*)"
)
_LOGIN = re.compile(r"(?<=://)[^/@\s]*@")
_CAUSES = {
    r"protected|not allowed to push|rule violations": "protected",
    r"\[remote rejected\]": "rejected",  # What a hook says may sound like any of those below.
    r"error: 429|rate limit|too many requests": "limited",
    r"Authentication failed|could not read (Username|Password)|Permission .*denied|error: 40[13]"
    r"|access denied|not found|Host key verification": "refused",
    r"stale info": "moved",
    r"Could not resolve|connect to|Connection (refused|reset|timed)|error: 5\d\d|too slow": "down",
}


class Refused(SupervisorError):
    """The remote has said no, so it is certain that nothing has changed there."""


class Heads(NamedTuple):
    default: str | None
    commits: dict[str, str]  # By branch.


class Remote:
    """Everything here raises `SupervisorError`."""

    def __init__(self, settings: Settings, mirror: Mirror, url: str, config: Config) -> None:
        self.url = url
        self.shown = _LOGIN.sub("", url) if url.startswith("http") else url
        self.token = environment.variable(settings.repo.token_env)
        self._variable = settings.repo.token_env
        self._mirror = mirror
        self._hide = Redactor(filter(None, [self.token])).text
        config = [(key, value) for key, value in config if key.startswith(_FOR_REACHING)]
        has_own = any(key.endswith(".helper") for key, _ in config) and not settings.repo.url
        self._uses_token = bool(self.token and url.startswith("http") and not has_own)
        if self._uses_token:  # The user's helpers would store it.
            origin = "{}://{}".format(*urlsplit(self.shown))
            config += [("credential.helper", ""), (f"credential.{origin}.helper", _HELPER)]
        stalled = [("http.lowSpeedLimit", "1"), ("http.lowSpeedTime", "60")]
        config = [*stalled, *config, (f"remote.{_NAME}.url", url)]
        self._env = _our_environment() | NO_SETTINGS | {"GIT_DIR": str(mirror.path)}
        self._env |= {"GIT_CONFIG_COUNT": str(len(config)), _TOKEN: self.token or ""}
        self._env |= {"GCM_INTERACTIVE": "never"}
        for number, (key, value) in enumerate(config):
            self._env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}

    @classmethod
    async def find(
        cls, settings: Settings, mirror: Mirror, top: Path | None, branch: str | None
    ) -> Self:
        """That of the settings, or else the one that the user pushes `branch` to."""
        # An agent with a user of its own could have written its repository's settings.
        config = await _users_config(mirror, None if settings.agent.user else top)
        values = dict(config)
        names = sorted({key[7:-4] for key in values if re.fullmatch(r"remote\..+\.url", key)})
        keys = (f"branch.{branch}.pushremote", "remote.pushdefault", f"branch.{branch}.remote")
        wanted = (*map(values.get, keys), "origin", *(names if len(names) == 1 else ()))
        name = next((each for each in wanted if each in names), None)
        url = (
            settings.repo.url
            or values.get(f"remote.{name}.pushurl")
            or values.get(f"remote.{name}.url")
        )
        if not url:
            own = "" if settings.agent.user else "Add one with `git remote add origin URL`, or "
            raise SupervisorError(
                f"There is no remote to push to. {own}{'n' if own else 'N'}ame it in [repo] url."
            )
        if top and ":" not in url and not url.startswith("~"):
            url = str(top / url)
        return cls(settings, mirror, url, config)

    async def address(self) -> str:
        """As the user's `insteadOf` rules make it."""
        return _LOGIN.sub("", (await self._git("ls-remote", "--get-url", _NAME)).output)

    async def heads(self) -> Heads:
        listed = (await self._git("ls-remote", "--symref", _NAME, "HEAD", "refs/heads/*")).output
        default = re.search(r"(?m)^ref: refs/heads/(.+)\tHEAD$", listed)
        found = re.findall(r"(?m)^([0-9a-f]+)\trefs/heads/(.+)$", listed)
        return Heads(default and default[1], {branch: commit for commit, branch in found})

    async def fetch_all(self) -> None:
        await self._fetch("--prune", _NAME, f"+refs/heads/*:{REMOTES}*")

    async def fetch(self, branches: Sequence[str]) -> None:
        if branches:
            wanted = (f"+refs/heads/{each}:{REMOTES}{each}" for each in branches)
            await self._fetch("--no-tags", _NAME, *wanted)

    async def push(self, commit: str, branch: str, expected: str | None) -> str | None:
        """Return the address at which the remote offers a pull request, if it names one."""
        ref = f"refs/heads/{branch}"
        lease = f"--force-with-lease={ref}:{expected or ''}"
        done = await self._git(
            "push", "--porcelain", "--no-verify", lease, _NAME, f"{commit}:{ref}"
        )
        pattern = r"(?m)^remote: +(https?://[!-~]*(?:compare|pull|merge_request)[!-~]*)"
        offered = re.search(pattern, done.complaint.decode(errors="replace"))
        return offered and _LOGIN.sub("", offered[1])

    async def stored_password(self, origin: str, path: str) -> str | None:
        """What the user's own git would sign in with."""
        if self.url.startswith("http") and (parts := urlsplit(self.url)).password:
            return unquote(parts.password)
        asked = f"url={origin}/{path}\n\n".encode()
        env = self._env | {"GIT_ASKPASS": ""}
        done = await self._mirror.attempt("credential", "fill", stdin=asked, env=env)
        found = re.search(r"(?m)^password=([!-~]+)$", done.output)
        return found and found[1]

    async def _fetch(self, *arguments: str) -> None:
        await self._git("fetch", "--quiet", "--no-write-fetch-head", "--update-shallow", *arguments)

    async def _git(self, *arguments: str) -> Done:
        done = await self._mirror.attempt(*arguments, env=self._env)
        if not done.status:
            return done
        refused = (line for line in done.output.split("\n") if line.startswith("!"))
        words = f"{done.complaint.decode(errors='replace')} {' '.join(refused)}"
        said = " ".join(self._hide(_LOGIN.sub("", words)).replace("remote:", "").split())
        told = re.sub(r"\S*/\S*", "", said)  # An address or a branch may be called anything.
        cause = next((name for each, name in _CAUSES.items() if re.search(f"(?i){each}", told)), "")
        failure = Refused if cause in ("protected", "rejected", "moved") else SupervisorError
        raise failure(f"{self._explain(cause)} Git said: {said[:600]}")

    def _explain(self, cause: str) -> str:
        otherwise = (
            f"{self._variable} is used only for an https address, and if git has no credential "
            "helper."
            if self.token
            else f"For an https address, you can set a token in {self._variable}."
        )
        credential = (
            f"Check the address, and that the token in {self._variable} is valid and may write to "
            "it."
            if self._uses_token
            else "Check the address, and that git can reach it with no prompt where the supervisor "
            f"runs. {otherwise}"
        )
        return {
            "protected": f"{self.shown} protects that branch. Let agent/* be pushed there.",
            "limited": f"{self.shown} limits how often it may be called. Try again in a while.",
            "refused": f"{self.shown} did not let us in. {credential}",
            "moved": f"The branch on {self.shown} changed just now. Try again.",
            "rejected": f"{self.shown} rejected the push. Mend what it names, and publish again.",
            "down": f"{self.shown} cannot be reached, or is down. Try again when it is back.",
        }.get(cause, f"git failed with {self.shown}.")


def _our_environment() -> dict[str, str]:
    """The user's helpers and their ssh may need any of it."""
    return environment.variables(
        n for n in environment.names() if not _OF_ANOTHER_REPOSITORY.fullmatch(n)
    )


async def _users_config(mirror: Mirror, top: Path | None) -> Config:
    """Reading it runs nothing."""
    where = ("-C", str(top)) if top else ()
    listing = (*where, "config", "--list", "--show-origin", "-z")
    fields = (await mirror.attempt(*listing, env=_our_environment())).output.split("\0")
    config = []
    for origin, entry in zip(fields[::2], fields[1::2], strict=False):
        if not (top and _is_in_work_tree(origin, top)):
            key, has_value, value = entry.partition("\n")
            config.append((key, value if has_value else "true"))
    return config


def _is_in_work_tree(origin: str, top: Path) -> bool:
    """Settings that are included from there may be the agent's."""
    file = Path(os.path.normpath(top / origin.removeprefix("file:")))
    return origin.startswith("file:") and file.is_relative_to(top) and file.parent != top / ".git"
