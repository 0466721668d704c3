"""Pull requests on GitHub, GitLab and Gitea."""

import asyncio
import re
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple
from urllib.parse import quote, urlencode, urlsplit

import httpx

from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.fetch import DownloadFailed, fetch, http_url, read_body, read_json
from supervisor.runtime.redaction import Redactor
from supervisor.runtime.types import Json
from supervisor.settings.model import DEFAULT_LIMITS
from supervisor.settings.repo import RepoSettings

_KNOWN_HOSTS = {
    **dict.fromkeys(("github.com", "ssh.github.com"), ("github", "github.com")),
    **dict.fromkeys(("gitlab.com", "altssh.gitlab.com"), ("gitlab", "gitlab.com")),
    **{host: ("gitea", host) for host in ("codeberg.org", "gitea.com")},
}
_SECONDS = 30
_MAX_PAGES = 40


class ForgeError(SupervisorError):
    def __init__(self, message: str, status: int = 0, *, is_refusal: bool = False) -> None:
        super().__init__(message)
        self.status = status
        self.is_refusal = is_refusal  # The token is no good for the API.


class Pull(NamedTuple):
    number: int
    url: str
    title: str
    body: str


class Forge(ABC):
    """`origin` is its site, and `path` the repository's place there. It raises `ForgeError`."""

    name: ClassVar[str]
    _draft: ClassVar[str] = ""  # A title that begins so makes a draft.
    _fields: ClassVar[tuple[str, ...]] = ("number", "html_url", "title", "body")
    _update_method: ClassVar[str] = "PATCH"

    def __init__(self, origin: str, path: str, settings: RepoSettings) -> None:
        self.origin, self.path = origin, path
        self._api = (settings.api_url or self._usual_api()).rstrip("/")
        self._variable = settings.token_env
        self.token = ""
        self.notes: list[str] = []  # On what it did otherwise than it was asked.

    @abstractmethod
    def by_hand(self, branch: str, target: str) -> str:
        """The page on which a person opens it."""

    @abstractmethod
    async def find(self, branch: str) -> Pull | None:
        """The open one that comes from this branch."""

    @abstractmethod
    async def open(self, branch: str, target: str, title: str, body: str) -> Pull: ...

    @abstractmethod
    def _usual_api(self) -> str: ...

    async def update(self, pull: Pull, title: str | None, body: str) -> Pull:
        """One that has been marked as ready stays so."""
        mark = self._draft if pull.title.startswith(self._draft) else ""
        changes = {
            self._fields[3]: self._as_text(body),
            **({"title": mark + title} if title else {}),
        }
        return self._pull(await self._ask(self._update_method, f"/{pull.number}", changes))

    def _pulls(self) -> str:
        return f"/repos/{'/'.join(map(quote, self.path.split('/')[-2:]))}/pulls"

    def _as_text(self, body: str) -> str:
        return body

    def _pull(self, found: Any) -> Pull:
        match [found.get(key) for key in self._fields] if isinstance(found, dict) else None:
            case [int(number), str(url), str(title), str() | None as body] if http_url(url):
                return Pull(number, url, title, body or "")
        raise self._no_api()

    async def _list(self, **query: object) -> list[Json]:
        listed = await self._ask("GET", f"?{urlencode(query)}")
        if not (isinstance(listed, list) and all(isinstance(each, dict) for each in listed)):
            raise self._no_api()
        return listed

    async def _ask(self, method: str, path: str, body: Json | None = None) -> Any:
        if not re.fullmatch(r"[!-~]+", self.token):
            raise ForgeError(
                f"The token holds a character that no token has. Set {self._variable} anew.",
                is_refusal=True,
            )
        url = httpx.URL(self._api + self._pulls() + path)
        headers = {"authorization": f"Bearer {self.token}", "accept": "application/json"}
        try:
            async with (
                asyncio.timeout(2 * _SECONDS),
                fetch(url, headers, timeout=_SECONDS, body=body, method=method) as response,
            ):
                data = await read_body(response, DEFAULT_LIMITS.document)
            if response.is_success:
                return await read_json(data, DEFAULT_LIMITS.json_depth)
        except (DownloadFailed, TimeoutError) as error:
            if getattr(error, "reason", "") == "not_json":
                raise self._no_api() from None
            raise ForgeError(
                f"{self.name} at {url.host} cannot be reached: {str(error) or 'timeout'}. Try "
                "again when it is back."
            ) from None
        raise self._explain(response, data)

    def _explain(self, response: httpx.Response, data: bytes) -> ForgeError:
        status, headers = response.status_code, response.headers
        said = " ".join(Redactor([self.token]).text(data.decode(errors="replace")).split())[:400]
        said = "" if said.startswith("<") or not said else f" It said: {said}"
        is_spent = headers.get("x-ratelimit-remaining") == "0" or "rate limit" in said.lower()
        if status == 429 or (status == 403 and (is_spent or "retry-after" in headers)):
            wait = headers.get("retry-after", "")
            when = f"in {wait[:9]} s" if wait.isdecimal() else "in a while"
            return ForgeError(f"{self.name} limits how often it may be called. Try again {when}.")
        if status >= 500:
            return ForgeError(f"{self.name} is down (HTTP {status}). Try again when it is back.")
        if status in (401, 403, 404):
            return ForgeError(
                f"{self.name} refused the token (HTTP {status}). Set one in {self._variable} that "
                f"may write the pull requests of {self.path}, and check [repo] api_url.{said}",
                is_refusal=True,
            )
        if response.is_redirect:
            return ForgeError(f"{self.name} says that {self.path} has moved. Use its new address.")
        return ForgeError(f"{self.name} refused the pull request (HTTP {status}).{said}", status)

    def _no_api(self) -> ForgeError:
        return ForgeError(
            f"{self._api} does not answer as {self.name} does. Check [repo] forge and api_url."
        )


class GitHub(Forge):
    name = "GitHub"

    def by_hand(self, branch: str, target: str) -> str:
        return f"{self.origin}/{self.path}/compare/{quote(target)}...{quote(branch)}?expand=1"

    async def find(self, branch: str) -> Pull | None:
        listed = await self._list(state="open", head=f"{self.path.split('/')[-2]}:{branch}")
        return self._pull(listed[0]) if listed else None

    async def open(self, branch: str, target: str, title: str, body: str) -> Pull:
        wanted: Json = {"head": branch, "base": target, "title": title, "body": body}
        try:
            return self._pull(await self._ask("POST", "", wanted | {"draft": True}))
        except ForgeError as error:
            if not (error.status == 422 and "draft pull requests are not" in str(error).lower()):
                raise
        self.notes.append("The pull request is no draft, as GitHub has none in this repository.")
        return self._pull(await self._ask("POST", "", wanted))

    def _usual_api(self) -> str:
        is_own_site = self.origin == "https://github.com"
        return "https://api.github.com" if is_own_site else f"{self.origin}/api/v3"


class GitLab(Forge):
    name = "GitLab"
    _draft = "Draft: "
    _fields = ("iid", "web_url", "title", "description")
    _update_method = "PUT"

    def by_hand(self, branch: str, target: str) -> str:
        query = {"merge_request[source_branch]": branch, "merge_request[target_branch]": target}
        return f"{self.origin}/{self.path}/-/merge_requests/new?{urlencode(query)}"

    async def find(self, branch: str) -> Pull | None:
        listed = await self._list(state="opened", source_branch=branch)
        own = (m for m in listed if m.get("source_project_id") == m.get("target_project_id"))
        return next(map(self._pull, own), None)

    async def open(self, branch: str, target: str, title: str, body: str) -> Pull:
        wanted = {"source_branch": branch, "target_branch": target, "title": self._draft + title}
        return self._pull(
            await self._ask("POST", "", wanted | {"description": self._as_text(body)})
        )

    def _usual_api(self) -> str:
        return f"{self.origin}/api/v4"

    def _pulls(self) -> str:
        return f"/projects/{quote(self.path, safe='')}/merge_requests"

    def _as_text(self, body: str) -> str:
        """GitLab takes a line such as /merge for a command."""
        return re.sub(r"(^|[\r\n])/", r"\1\\/", body)


class Gitea(Forge):
    name = "Gitea"
    _draft = "WIP: "

    def by_hand(self, branch: str, target: str) -> str:
        return f"{self.origin}/{self.path}/compare/{quote(target)}...{quote(branch)}"

    async def find(self, branch: str) -> Pull | None:
        for page in range(1, _MAX_PAGES + 1):
            if not (listed := await self._list(state="open", limit=50, page=page)):
                break
            for each in listed:
                match each:
                    case {"head": {"ref": ref, "repo_id": ours}, "base": {"repo_id": theirs}}:
                        if (ref, ours) == (branch, theirs):
                            return self._pull(each)
        return None

    async def open(self, branch: str, target: str, title: str, body: str) -> Pull:
        wanted = {"head": branch, "base": target, "title": self._draft + title, "body": body}
        return self._pull(await self._ask("POST", "", wanted))

    def _usual_api(self) -> str:
        return "/".join([self.origin, *self.path.split("/")[:-2], "api/v1"])


_KINDS: dict[str, type[Forge]] = {"github": GitHub, "gitlab": GitLab, "gitea": Gitea}


def forge_of(address: str, settings: RepoSettings) -> Forge | None:
    """The forge of a remote, if its address or the settings tell which it is."""
    if "://" not in address and (short := re.fullmatch(r"([^/:]+):/?(.+)", address)):
        address = f"ssh://{short[1]}/{short[2]}"
    try:
        parts = urlsplit(address)
    except ValueError:
        return None
    path = parts.path.strip("/").removesuffix(".git")
    kind, host = _KNOWN_HOSTS.get(parts.hostname or "", (None, parts.hostname))
    if not (host and "/" in path and (chosen := settings.forge or kind)):
        return None
    is_web = parts.scheme in ("http", "https") and kind is None
    origin = f"{parts.scheme}://{parts.netloc}" if is_web else f"https://{host}"
    return _KINDS[chosen](origin, path, settings)
