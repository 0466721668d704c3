"""The user's toolchains, as a sandbox gets them. Everything here blocks.

Toolchains keep secrets beside their programs, as in ~/.cargo and ~/.local/share. So of a folder
above one on PATH, only the parts that are known to hold programs are shown.
"""

import contextlib
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from supervisor.features.sandbox.mounts import Mounts
from supervisor.runtime import environment

_FOLDER_VARIABLES = (
    *("VIRTUAL_ENV", "CONDA_PREFIX", "JAVA_HOME", "M2_HOME", "MAVEN_HOME", "GRADLE_HOME", "GOROOT"),
    *("PYENV_ROOT", "RBENV_ROOT", "NVM_DIR", "VOLTA_HOME", "ASDF_DATA_DIR", "MISE_DATA_DIR"),
    *("RUSTUP_HOME", "UV_PYTHON_INSTALL_DIR", "DOTNET_ROOT"),
)
_CERTIFICATE_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE"),
    *("CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT"),
)
_PLAIN_VARIABLES = (
    *("PYENV_VERSION", "RBENV_VERSION", "RUSTUP_TOOLCHAIN", "CONDA_DEFAULT_ENV"),
    *("PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "GOPROXY"),
    *("npm_config_registry", "NPM_CONFIG_REGISTRY"),
)
_HAS_A_LOGIN = re.compile("://[^/]*@|[?]")
_PROGRAM_FOLDERS = ("bin", "sbin", "shims", "condabin")
_SYSTEM_PROGRAMS = ("/usr/bin", "/usr/sbin", "/bin", "/sbin")
# One of these shows that a folder holds a toolchain and nothing else.
_SIGNS = ("pyvenv.cfg", "conda-meta", "lib/jvm.cfg", "pkg/tool", "include/node", "bin/m2.conf")
_PARTS = (
    *("bin", "lib", "lib64", "libexec", "include", "share", "Cellar", "opt", "shims", "tools"),
    *("versions", "version", "installs", "plugins", "pyenv.d", "rbenv.d", "toolchains", "alias"),
    *("settings.toml", "nvm.sh", "nvm-exec", "python"),
)
# These are in use though nothing on PATH leads there.
_ROOTS_IN_HOME = (".pyenv", ".nvm", ".rustup", ".asdf", ".local/share/mise")
_IN_HOME = (".local/share/uv/python", ".tool-versions", ".python-version", ".nvmrc")
_MAX_PROGRAMS = 2000  # Of one folder on PATH.


def toolchain_variables() -> dict[str, str]:
    """Those of ours that a sandbox is handed. A registry's address that holds a login is not."""
    found = environment.variables((*_FOLDER_VARIABLES, *_CERTIFICATE_VARIABLES, *_PLAIN_VARIABLES))
    return {name: value for name, value in found.items() if not _HAS_A_LOGIN.search(value)}


class Toolchains:
    def __init__(self, mounts: Mounts, home: Path) -> None:
        self._mounts = mounts
        self._home = home
        self._seen: set[Path] = set()

    def show_all(self, env: Mapping[str, str], folder: Path) -> None:
        """`folder` is the project's."""
        for entry in _absolute(env.get("PATH", "").split(os.pathsep)):
            self._show_programs(entry)
        roots = _absolute(env.get(name, "") for name in _FOLDER_VARIABLES)
        for root in (*roots, *(self._home / each for each in _ROOTS_IN_HOME)):
            self.show_root(root)
        whole = _absolute(
            env.get(n, "") for n in (*_CERTIFICATE_VARIABLES, "UV_PYTHON_INSTALL_DIR")
        )
        for path in (*whole, *(self._home / each for each in _IN_HOME)):
            self._mounts.show(path)
        for venv in (folder / ".venv", folder / "venv", *_absolute([env.get("VIRTUAL_ENV", "")])):
            self._show_python_of(venv)

    def show_program(self, path: Path) -> None:
        """A program, with what it needs of the folders around it."""
        real = self._mounts.resolve(path)
        if real is None or self._mounts.is_changeable(real) or not real.is_file():
            return
        if "node_modules" in real.parts:
            self._mounts.show(Path(*real.parts[: real.parts.index("node_modules") + 1]))
        elif real.parent.name in _PROGRAM_FOLDERS:
            self._show_programs(real.parent)
        else:
            self._mounts.show(real)

    def show_root(self, root: Path) -> None:
        real = self._mounts.resolve(root)
        if real is None or real in self._seen or self._mounts.is_changeable(real):
            return
        self._seen.add(real)
        if real == self._home / ".local":
            self._mounts.show(real / "lib")
        elif self._home.is_relative_to(real):
            pass
        elif any(os.path.lexists(real / sign) for sign in _SIGNS):
            self._mounts.show(real)
        else:
            for part in _PARTS:
                self._mounts.show(real / part)

    def _show_programs(self, folder: Path) -> None:
        real = self._mounts.show(folder)
        if real is None or real in self._seen or self._mounts.is_changeable(real):
            return
        self._seen.add(real)
        if real.name in _PROGRAM_FOLDERS:
            self.show_root(real.parent)
        if str(real) in _SYSTEM_PROGRAMS:
            return
        with contextlib.suppress(OSError), os.scandir(real) as entries:
            links = [entry.path for entry in entries if entry.is_symlink()]
            for link in map(Path, links[:_MAX_PROGRAMS]):
                if "/" in str(link.readlink()):
                    self.show_program(link)

    def _show_python_of(self, venv: Path) -> None:
        """The agent can write the link, so it is followed only to what is plainly a Python."""
        with contextlib.suppress(OSError):
            for name in ("python", "python3"):
                if (target := (venv / "bin" / name).readlink()).is_absolute():
                    prefix = Path(os.path.realpath(target)).parent.parent
                    if any(prefix.glob("lib*/python3*/os.py")):
                        self._mounts.resolve(target)
                        self.show_root(prefix)


def _absolute(paths: Iterable[str]) -> list[Path]:
    return [Path(path) for path in paths if path.startswith("/")]
