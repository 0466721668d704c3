"""Hosts for a test: network namespaces that reach each other and nothing else. Needs root.

A supervisor with both [network] and `[agent] user` sets kernel rules, so start one only with
`Namespace.supervisor`. The `launch` fixture would start it on the real machine.
"""

import contextlib
import ctypes
import os
import subprocess
import sys
from pathlib import Path

import httpx

from tests.support.running import PATIENCE, Supervisor, clean_environment

_CLONE_NEWNET = 0x40000000
_LIBC = ctypes.CDLL(None, use_errno=True)


class Namespace:
    """A host with only loopback, and mounts of its own. It ends when it is closed, or with us."""

    def __init__(self):
        self._holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "sh", "-c", "echo; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline(), "cannot make a namespace"
        self.pid = self._holder.pid
        self._path = Path(f"/proc/{self.pid}/ns/net")
        assert self._path.readlink() != Path("/proc/self/ns/net").readlink()
        self._supervisors = contextlib.ExitStack()
        self.run("ip", "link", "set", "lo", "up")

    def command(self, *words):
        """A command line that runs `words` on this host."""
        enter = ["nsenter", f"--target={self.pid}", "--net", "--mount"]
        return [*enter, *map(str, words)]

    def run(self, *words):
        done = subprocess.run(self.command(*words), capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def mount(self, source, target):
        """Make `source` appear at `target`, on this host only."""
        self.run("mount", "--bind", source, target)

    def link(self, other, ours, theirs):
        """Join two hosts with a cable. Each end gets addresses, which have prefix lengths."""
        self.run("ip", "link", "add", "eth0", "type", "veth", "peer", "eth0", "netns", other.pid)
        for host, addresses in ((self, ours), (other, theirs)):
            # Without this, IPv6 is not usable for a second or two.
            host.run("sh", "-c", "echo 0 > /proc/sys/net/ipv6/conf/eth0/accept_dad")
            for address in addresses:
                host.run("ip", "address", "add", address, "dev", "eth0")
            host.run("ip", "link", "set", "eth0", "up")

    @contextlib.contextmanager
    def entered(self):
        """Sockets that this thread makes within the block belong to this host, and stay there."""
        with Path("/proc/thread-self/ns/net").open() as home, self._path.open() as there:
            _set_namespace(there)
            try:
                yield
            finally:
                _set_namespace(home)

    def supervisor(self, folder, settings, **options):
        """Start a supervisor here. It is stopped when the host is closed."""
        supervisor = _SupervisorInside(self, folder, settings, **options)
        self._supervisors.callback(supervisor.stop)
        return supervisor

    def close(self):
        with self._holder:
            self._supervisors.close()


class _SupervisorInside(Supervisor):
    """`through` is a program that runs it, such as `setpriv`."""

    def __init__(self, host, folder, settings, *, env=None, arguments=None, through=()):
        self.folder, self.http, self._host = folder, None, host
        (folder / "supervisor.toml").write_text(settings)
        env = {**clean_environment(), **(env or {})}
        self.token = env.get("SUPERVISOR_TOKEN", "")
        program = [sys.executable, "-m", "supervisor", *(arguments or ("serve", "--port", "0"))]
        command = host.command("env", f"--chdir={folder}", *through, *program)
        self._log = folder / f"log-{len(list(folder.glob('log-*')))}"
        with self._log.open("w") as log:
            self.process = _Process(command, env=env, stdout=log, stderr=log)

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def listening(self):
        super().listening().http.close()
        transport = _TransportInside(self._host)
        self.http = httpx.Client(base_url=self.url, timeout=6 * PATIENCE, transport=transport)
        self.http.headers.update(self.made_token)
        return self


class _Process(subprocess.Popen):
    """With the methods of a `multiprocessing.Process` that `Supervisor` uses."""

    exitcode = property(subprocess.Popen.poll)

    def is_alive(self):
        return self.poll() is None

    def join(self, seconds):
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(seconds)


class _TransportInside(httpx.HTTPTransport):
    def __init__(self, host):
        super().__init__(verify=False)
        self._host = host

    def handle_request(self, request):
        with self._host.entered():
            return super().handle_request(request)


def _set_namespace(file):
    if _LIBC.setns(file.fileno(), _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
