"""A sandbox's own home folder, and what it shows of the user's set-up for its agent.

Everything here blocks.
"""

import contextlib
import glob
import json
import shutil
import sqlite3
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from supervisor.features.sandbox.mounts import Mounts


class AgentsFiles(NamedTuple):
    """Paths are as they usually are in a home folder."""

    settings: tuple[str, ...] = ()  # With its instructions and its skills.
    login: str | None = None
    # Each of these variables puts that folder elsewhere. Inside, it is at its usual place.
    moved_by: Mapping[str, str] = {}
    sessions: tuple[str, ...] = ()  # Patterns for one session's files, with its {id}.
    hosts: tuple[str, ...] = ()  # Those of its model and of its login.
    seeds: Mapping[str, str] = {}  # A new home has these files.


def _within(folder: str, names: str) -> tuple[str, ...]:
    return tuple(f"{folder}/{name}" for name in names.split())


_OPENCODE_SESSIONS = ".local/share/opencode/opencode.db"
_SHARED_SKILLS = ".agents/skills"
_MAX_LINKS = 500

# Checkouts share these. They hold packages, and no settings, scripts or npx's programs.
PACKAGE_CACHES = (
    *(".cache/pip", ".cache/uv", ".npm/_cacache", ".cache/yarn", ".local/share/pnpm/store"),
    *(".cargo/registry", "go/pkg/mod", ".m2/repository"),
)

FILES = {
    "claude": AgentsFiles(
        _within(
            ".claude",
            "CLAUDE.md settings.json agents commands hooks output-styles rules skills "
            "plugins/installed_plugins.json plugins/known_marketplaces.json plugins/cache "
            "plugins/marketplaces",
        ),
        ".claude/.credentials.json",
        {"CLAUDE_CONFIG_DIR": ".claude"},
        (".claude/projects/*/{id}.jsonl", ".claude/projects/*/{id}/**/*"),
        ("api.anthropic.com", "console.anthropic.com", "platform.claude.com"),
    ),
    "codex": AgentsFiles(
        (
            *_within(".codex", "config.toml AGENTS.md AGENTS.override.md agents prompts rules"),
            *(".codex/skills/[!.]*", _SHARED_SKILLS),  # Codex writes its own to skills/.system.
        ),
        ".codex/auth.json",
        {"CODEX_HOME": ".codex"},
        (".codex/sessions/*/*/*/*{id}.jsonl*",),
        ("api.openai.com", "auth.openai.com", "chatgpt.com"),
    ),
    "gemini": AgentsFiles(
        (
            *_within(".gemini", "GEMINI.md settings.json .env google_accounts.json"),
            *_within(".gemini", "agents commands extensions policies skills"),
            _SHARED_SKILLS,
        ),
        ".gemini/oauth_creds.json",
        {"GEMINI_CLI_HOME": ""},
        (".gemini/tmp/*/chats/*{short_id}.json*",),
        tuple(f"{n}.googleapis.com" for n in ("generativelanguage", "cloudcode-pa", "oauth2")),
    ),
    "opencode": AgentsFiles(
        (
            *_within(".config/opencode", "AGENTS.md config.json opencode.json opencode.jsonc"),
            *_within(".config/opencode", "agent* command* mode* plugin* skill* tool*"),
            *_within(".config/opencode", "node_modules package.json package-lock.json"),
            *(".claude/CLAUDE.md", ".claude/skills", _SHARED_SKILLS),
        ),
        ".local/share/opencode/auth.json",
        {"XDG_CONFIG_HOME": ".config", "XDG_DATA_HOME": ".local/share"},
        # Without these, it does not start until it has installed a package from npm.
        seeds={
            ".config/opencode/node_modules/.keep": "",
            ".config/opencode/package-lock.json": json.dumps(
                {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
            ),
        },
        hosts=(
            *("api.anthropic.com", "api.openai.com", "auth.openai.com", "chatgpt.com"),
            *("generativelanguage.googleapis.com", "api.githubcopilot.com", "opencode.ai"),
        ),
    ),
    "demo": AgentsFiles(sessions=(".cache/supervisor-demo/{id}*",)),
}


class Home:
    """`own` is the folder that is shown at `inside`. `env` is the agent's, as it is outside."""

    def __init__(self, own: Path, inside: Path, agent: str, env: Mapping[str, str]) -> None:
        self._own = own
        self._inside = inside
        self._agent = agent
        self._files = FILES.get(agent, AgentsFiles())
        self._env = env

    def show(self, mounts: Mounts, *, with_login: bool) -> None:
        mounts.private(self._own, self._inside)
        login = self._files.login
        for name in filter(None, [*self._files.settings, login]):
            self._clear_mount_point(name)
        for pattern in self._files.settings:
            for source, usual in self._users(pattern):
                if real := mounts.show(source, at=self._inside / usual):
                    _show_linked(mounts, real)
        for source, usual in self._users(login) if login and with_login else ():
            mounts.show(source, at=self._inside / usual, writable=True)
        for name in ("OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR"):
            if named := self._env.get(name):
                mounts.show(Path(named))

    def furnish(self, session: str | None) -> list[Path]:
        """Add what is missing, with a session from before the sandbox. Return what was made."""
        made = self._bring_session(session) if session else []
        for usual, text in self._files.seeds.items():
            if room := self._room_for(Path(usual)):
                room[-1].write_text(text)
                made += room
        return made

    def _bring_session(self, session: str) -> list[Path]:
        made, ident = [], glob.escape(session)
        for pattern in self._files.sessions if "/" not in session else ():
            for source, usual in self._users(pattern.format(id=ident, short_id=ident[:8])):
                if source.is_file() and not source.is_symlink() and (room := self._room_for(usual)):
                    shutil.copyfile(source, room[-1])
                    made += room
        for source, usual in self._users(_OPENCODE_SESSIONS) if self._agent == "opencode" else ():
            if not source.is_symlink() and (room := self._room_for(usual)):
                _copy_opencodes_session(source, room[-1], session)
                made += room
        return made

    def _users(self, pattern: str) -> list[tuple[Path, Path]]:
        """The user's files that match, each with its usual path."""
        base, folder = Path(self._env.get("HOME", "/nonexistent")), ""
        for name, moved in self._files.moved_by.items():
            if self._env.get(name) and Path(pattern).is_relative_to(moved):
                base, folder = Path(self._env[name]).absolute(), moved
        found = base.glob(str(Path(pattern).relative_to(folder)))
        return [(path, folder / path.relative_to(base)) for path in found]

    def _room_for(self, usual: Path) -> list[Path]:
        """The folders on the way to a new file, and its path. None if anything is in the way."""
        way = [self._own / part for part in (*reversed(usual.parents[:-1]), usual)]
        if any(each.is_symlink() or each.is_file() for each in way) or way[-1].exists():
            return []
        way[-1].parent.mkdir(parents=True, exist_ok=True)
        return way

    def _clear_mount_point(self, usual: str) -> None:
        """If the user has deleted their file, the agent must not find an empty one."""
        file = self._own / usual
        with contextlib.suppress(OSError):
            if file.resolve() == file and file.is_file() and not file.stat().st_size:
                file.unlink()


def _show_linked(mounts: Mounts, folder: Path) -> None:
    """People link their skills and commands from a repository of their own."""
    links = [each for each in folder.iterdir() if each.is_symlink()] if folder.is_dir() else []
    for link in links[:_MAX_LINKS]:
        mounts.show(link)


def _copy_opencodes_session(source: Path, target: Path, session: str) -> None:
    """Its one database has every project's sessions, and logins too."""
    try:
        with contextlib.closing(sqlite3.connect(f"{source.as_uri()}?mode=ro", uri=True)) as theirs:
            theirs.execute("VACUUM INTO ?", [str(target)])
        with contextlib.closing(sqlite3.connect(target, isolation_level=None)) as copy:
            query = "SELECT name FROM sqlite_schema WHERE type = 'table'"
            for (table,) in copy.execute(query).fetchall():
                rows = copy.execute("SELECT name FROM pragma_table_info(?)", [table])
                kept = _opencodes_rows(table, {name for (name,) in rows})
                copy.execute(f'DELETE FROM "{table}" WHERE ({kept}) IS NOT 1', {"id": session})
            copy.execute("VACUUM")
    except sqlite3.Error:  # The conversation is then told that it begins anew.
        target.unlink(missing_ok=True)


def _opencodes_rows(table: str, columns: set[str]) -> str:
    """The condition for a table's rows that belong to the session `:id`."""
    if "migration" in table or table.startswith("sqlite_"):
        return "1"
    if table == "project":
        return "id IN (SELECT project_id FROM session WHERE id = :id)"
    column = (
        "id" if table == "session" else min({"session_id", "aggregate_id"} & columns, default="")
    )
    return f"{column} = :id" if column else "0"
