"""The [repo] table: where the repository is, how a checkout is set up, and who commits."""

import re
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator

from supervisor.settings.values import Count, Lower, Seconds, Table, Text, Url, VariableName

ForgeKind = Literal["github", "gitlab", "gitea"]


def repository_url(text: str) -> str:
    url = text.strip()
    if not re.fullmatch(r"(https?|ssh|file)://\S+|/.+|\w[\w.@-]*:[^:\s]\S*", url):
        raise ValueError("must be a repository's address, like https://example.com/me/app.git")
    if url.startswith("http") and "@" in urlsplit(url).netloc:
        raise ValueError("must hold no name or password; put the token in SUPERVISOR_REPO_TOKEN")
    return url


def _as_shell_line(value: Any) -> Any:
    return ("sh", "-ec", value) if isinstance(value, str) and value.strip() else value or ()


def _fit_for_a_commit(text: str) -> str:
    if not re.fullmatch(r"[^\x00-\x1f<>]+", text := text.strip()):
        raise ValueError("must be one line, with no < or >")
    return text


Line = Annotated[Text, AfterValidator(_fit_for_a_commit)]


class RepoSettings(Table):
    url: Annotated[str, AfterValidator(repository_url)] | None = None
    token_env: VariableName = "SUPERVISOR_REPO_TOKEN"
    forge: Annotated[ForgeKind | None, Lower] = None
    api_url: Url | None = None
    name: Line | None = None
    email: Line | None = None
    setup: Annotated[tuple[Text, ...], BeforeValidator(_as_shell_line)] = ()
    setup_timeout: Seconds = 1800
    timeout: Seconds = 600
    max_mb: Count = 20_000
