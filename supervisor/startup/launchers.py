"""What common interpreters and launchers take on their command lines and from the environment."""

import re
from pathlib import PurePath
from typing import NamedTuple


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


class Options(NamedTuple):
    with_value: frozenset[str] = frozenset()  # These take the next word as their value.
    inline_code: frozenset[str] = frozenset()  # The value of these is a program's text.
    change_folder: frozenset[str] = frozenset()
    subcommands: frozenset[str] = frozenset()
    reads_project: bool = False  # It finds packages through its options and in its folder.

    def skips(self, word: str) -> bool:
        """Whether `word` is a subcommand, or a number such as the one that `timeout` takes."""
        return word in self.subcommands or bool(re.fullmatch(r"[\d.]+[smhd]?", word))


_JAVASCRIPT = Options(
    _words("-r --require --import --loader --experimental-loader --preload --env-file --config"),
    _words("-e --eval -p --print"),
)

# An interpreter runs the script that its first operand names.
INTERPRETERS = {
    "python": Options(_words("-X -W")),
    "sh": Options(_words("-o -O --rcfile --init-file")),
    **dict.fromkeys(("node", "deno", "bun", "tsx", "ts-node"), _JAVASCRIPT),
    "ruby": Options(_words("-I -r -C"), _words("-e")),
    "perl": Options(_words("-I"), _words("-e -E")),
    "php": Options(_words("-c -d"), _words("-r")),
    "java": Options(_words("-cp -classpath --class-path -p --module-path")),
    **dict.fromkeys(("dotnet", "lua", "Rscript", "go"), Options()),
}

_PYTHON_PROJECT = Options(
    with_value=_words(
        """--directory --project -C -P --from --spec --with -w --with-editable --with-requirements
        --python -p --env-file --config-file --cache-dir --find-links -f --index --index-url -i
        --default-index --extra-index-url --extra --group --package --constraints -c --overrides
        --prefix -n --name"""
    ),
    change_folder=_words("--directory -C"),
    subcommands=_words("run tool"),
    reads_project=True,
)
_NODE_PROJECT = Options(
    with_value=_words(
        "-p --package --prefix -C --dir --cwd -c --call --cache --registry --userconfig"
    ),
    inline_code=_words("-c --call"),
    change_folder=_words("--prefix -C --dir --cwd"),
    subcommands=_words("exec x dlx run start"),
    reads_project=True,
)

# A runner runs the command that follows its own options.
RUNNERS = {
    "env": Options(
        _words("-u --unset -C --chdir -S --split-string"),
        _words("-S --split-string"),
        _words("-C --chdir"),
    ),
    **dict.fromkeys(
        _words("exec command nohup setsid nice ionice timeout stdbuf time tini dumb-init busybox"),
        Options(_words("-s --signal -k --kill-after")),
    ),
    **dict.fromkeys(_words("uv uvx pipx poetry pdm pipenv hatch conda"), _PYTHON_PROJECT),
    **dict.fromkeys(_words("npx npm pnpm pnpx yarn bunx"), _NODE_PROJECT),
}

# These options of an interpreter name what the program may touch, and not its code.
DATA_OPTIONS = ("--allow-", "--deny-", "-D")
PROJECT_FILES = _words(". pyproject.toml uv.toml .venv package.json .npmrc node_modules")

# These variables hold lists of files or folders from which code is loaded.
PATH_VARIABLES = _words(
    """PATH HOME BASH_ENV LD_PRELOAD LD_LIBRARY_PATH LD_AUDIT PYTHONPATH PYTHONHOME PYTHONSTARTUP
    PYTHONUSERBASE PYTHONPYCACHEPREFIX VIRTUAL_ENV UV_PROJECT UV_PROJECT_ENVIRONMENT UV_PYTHON
    UV_WORKING_DIR UV_CACHE_DIR UV_TOOL_DIR UV_CONFIG_FILE NODE_PATH NPM_CONFIG_CACHE
    NPM_CONFIG_PREFIX npm_config_cache npm_config_prefix DENO_DIR PERL5LIB PERLLIB RUBYLIB GEM_HOME
    GEM_PATH BUNDLE_GEMFILE CLASSPATH JAVA_HOME PHPRC DOTNET_STARTUP_HOOKS"""
)
# These variables hold more options for an interpreter, or a list with spaces in it.
OPTION_VARIABLES = _words(
    "NODE_OPTIONS RUBYOPT PERL5OPT JAVA_TOOL_OPTIONS JDK_JAVA_OPTIONS LD_PRELOAD"
)

_ALIASES = {"pypy": "python", "nodejs": "node"} | dict.fromkeys(
    ("bash", "dash", "ash", "ksh", "zsh"), "sh"
)


def name_of(program: str) -> str:
    """The name under which a program is in these tables: `python` for `/usr/bin/python3.12`."""
    name = re.sub(r"[\d.]+t?$", "", PurePath(program).name)
    return _ALIASES.get(name, name)
