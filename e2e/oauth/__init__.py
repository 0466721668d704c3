"""A machine with a supervisor behind Caddy, cabled to a second host on which clients publish.

Both are network namespaces, so the names in them lead nowhere else. Every program trusts Caddy's
own certificate authority, and checks certificates as it would on the internet.
"""

import contextlib
import json
import queue
import shlex
import shutil
import sqlite3
import subprocess
import threading

from e2e import edges
from e2e.conftest import PATH
from e2e.internet import MACHINE_4, PRIVATE, REMOTE_4
from e2e.namespaces import Namespace
from tests.support.running import eventually

TOKEN = "t" * 32
PORT = 8080
PATIENCE = 120

_OFFLINE = edges.OFFLINE.replace(edges.EDGE, "0.0.0.0")
# At ports.edge the edge tells ports apart as Fly Proxy does. At app.edge it is the example's.
_EDGE = edges.one_site_for_each(443, 442).replace("{$HOST}", "ports.edge") + edges.EXAMPLE
_HOSTS = f"""127.0.0.1 localhost
{MACHINE_4} ports.edge app.edge 442.app.edge
{REMOTE_4} client.test claude.ai
{PRIVATE} inside.test
"""
_SITES = """client.test, claude.ai, inside.test {
log
redir /moved.json /client.json
respond /callback "Back at the client"
file_server
}
"""


class World:
    def __init__(self, folder):
        self.folder = folder
        self._authority = folder / "caddy/pki/authorities/local/root.crt"
        self._sites = folder / "sites"
        self._sites.mkdir()
        with contextlib.ExitStack() as self._stack:
            self.machine = self._stack.enter_context(contextlib.closing(Namespace()))
            self.remote = remote = self._stack.enter_context(contextlib.closing(Namespace()))
            ours, theirs = [f"{MACHINE_4}/24", "10.77.0.2/24"], [f"{REMOTE_4}/24", f"{PRIVATE}/24"]
            self.machine.link(remote, ours, theirs)
            (folder / "hosts").write_text(_HOSTS)
            self.machine.mount(folder / "hosts", "/etc/hosts")
            self._start_caddy(self.machine, "edge", _OFFLINE + _EDGE)
            self._start_caddy(remote, "sites", _OFFLINE + _SITES)
            self.publish("https://client.test/index.html", "<!doctype html><title>Client</title>")
            self._stack = self._stack.pop_all()

    def close(self):
        self._stack.close()

    @property
    def trust(self):
        return {name: str(self._authority) for name in ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS")}

    def publish(self, url, text):
        file = self._sites / url.split("/", 3)[3]
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    def publish_client(self, url, **metadata):
        self.publish(url, json.dumps({"client_id": url, **metadata}))
        return url

    def was_fetched(self, name):
        return name in (self.folder / "sites.log").read_text()

    def launch_browser(self, chromium):
        """Start another Chromium, on the machine."""
        program = self.folder / "chromium"
        command = shlex.join(self.machine.command(shutil.which("chromium")))
        program.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        program.chmod(0o755)
        flags = ["--no-proxy-server", "--disable-background-networking", "--disable-quic"]
        return chromium.launch(executable_path=program, args=flags)

    def _start_caddy(self, host, name, caddyfile):
        config, log = self.folder / f"{name}.caddy", self.folder / f"{name}.log"
        config.write_text(caddyfile)
        env = {"PATH": PATH, "HOST": "app.edge", "PORT": str(PORT)}
        env |= dict.fromkeys(("HOME", "XDG_DATA_HOME"), str(self.folder))
        caddy = ("caddy", "run", "--adapter", "caddyfile", "--config", config)
        command = host.command("env", f"--chdir={self._sites}", *caddy)
        with log.open("w") as output:
            process = self._stack.enter_context(subprocess.Popen(command, env=env, stderr=output))
        self._stack.callback(process.kill)

        def has_certificates():
            assert process.poll() is None, log.read_text()
            return log.read_text().count("certificate obtained") >= 3

        eventually(has_certificates, PATIENCE)


class Deployment:
    """A supervisor in token mode behind the edge, which keeps its state through restarts."""

    def __init__(self, world, folder, host):
        self.world, self.folder = world, folder
        self.origin = f"https://{host}"
        self.console = "https://442.app.edge" if host == "app.edge" else f"https://{host}:442"
        self.url = f"{self.origin}/_supervisor/mcp"
        self.issuer = f"{self.origin}/_supervisor"
        self._settings = '[web]\ndomain = "app.edge"' if host == "app.edge" else ""
        self.start()

    def start(self, token=TOKEN):
        env = {"SUPERVISOR_TOKEN": token, "SUPERVISOR_STATE_DIR": str(self.folder / "state")}
        options = {"env": env | self.world.trust, "arguments": ("serve", "--port", str(PORT))}
        self.supervisor = self.world.machine.supervisor(self.folder, self._settings, **options)
        self.supervisor.ready()

    def close(self):
        self.supervisor.stop()

    def restart(self, token=TOKEN):
        self.close()
        self.start(token)

    def let_an_hour_pass(self):
        """Restart with every client's access token expired, so that it has to refresh."""
        self.close()
        self._sql("UPDATE tokens SET access_expires = 0 WHERE client IS NOT NULL")
        self.start()

    def refresh_hashes(self):
        return self._sql("SELECT refresh_hash FROM tokens WHERE client IS NOT NULL")

    def grants(self):
        return [each for each in self.supervisor.call("token_list")["tokens"] if each["client"]]

    def _sql(self, query):
        file = self.folder / "state/tokens.sqlite3"
        with contextlib.closing(sqlite3.connect(file)) as database, database:
            return database.execute(query).fetchall()


class Program:
    """A program on the machine, with a new home folder, that is spoken to in lines."""

    def __init__(self, world, home, *command, env=None):
        env = {"PATH": PATH, "HOME": str(home), **world.trust, **(env or {})}
        self._process = subprocess.Popen(
            world.machine.command("env", f"--chdir={home}", *command),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=env,
            text=True,
        )
        self._lines = queue.SimpleQueue()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def say(self, line):
        print(line, file=self._process.stdin, flush=True)

    def line(self):
        """The next line, or an empty one once the program has ended."""
        return self._lines.get(timeout=PATIENCE)

    def rest(self):
        return "".join(iter(self.line, ""))

    def close(self):
        with self._process:
            self._process.kill()
            self._reader.join(PATIENCE)

    def _read(self):
        for line in self._process.stdout:
            self._lines.put(line)
        self._lines.put("")
