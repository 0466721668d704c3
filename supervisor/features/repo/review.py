"""Which files of a diff would run on the user's machine once they are kept. Pure."""

import re

from supervisor.names import SETTINGS_FILE

# Git's hooks, agents' and editors' settings, what a shell loads on entering, and CI.
_FOLDERS = (
    *(".husky", ".githooks", ".lefthook", ".claude", ".codex", ".gemini", ".opencode", ".agents"),
    *(".cursor", ".vscode", ".idea", ".zed", ".devcontainer", ".github/workflows"),
    *(".github/actions", ".gitea/workflows", ".forgejo/workflows", ".circleci"),
)
_FILES = (
    *(re.escape(SETTINGS_FILE), r"\.worktreeinclude", r"\.mcp\.json", r"opencode\.jsonc?"),
    *(r"\.pre-commit-config\.ya?ml", r"\.?lefthook(-local)?\.\w+", r"\.lintstagedrc.*"),
    *(r"\.envrc", r"\.?mise(\.local)?\.toml", r"\.gitlab-ci\.yml", r"\.gitmodules"),
)
_RUNS = re.compile(
    rf"(^|/)(({'|'.join(map(re.escape, _FOLDERS))})(/|\Z)|({'|'.join(_FILES)})\Z)", re.IGNORECASE
)


def would_run(path: str, hooks: str | None) -> bool:
    """`hooks` is the user's core.hooksPath."""
    folder = (hooks or "/").removeprefix("./").rstrip("/")
    return bool(_RUNS.search(path)) or (bool(folder) and f"{path}/".startswith(f"{folder}/"))
