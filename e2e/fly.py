"""Fly.io on loopback: the stand-in Machines API, Fly Proxy, and a real supervisor for each Machine.

Commands reach `https://APP.fly.dev:PORT` through HTTPS_PROXY, which is this Fly Proxy, so no such
name is ever looked up. An image is a supervisor.toml, and a volume is a folder.
"""

import asyncio
import contextlib
import json
import re
import signal
import ssl
import subprocess
import sys
import threading
from urllib.parse import parse_qsl, urlsplit

from tests.support.machines_api import API_TOKEN, ORG, MachinesApi
from tests.support.running import closed_port

OWNERS_TOKEN = "the-owners-made-up-token"
IMAGES = {
    "demo:1": "",
    "demo:2": "",
    "asking:1": '[agent]\npreset = "demo"',
    "asking:2": '[agent]\npreset = "demo"',
    "broken:1": '[agent]\ncommand = ["/no/such/agent"]',
}

# This is `supervisor`, in a process that could not look up an outside name if it tried.
COMMAND = [
    sys.executable,
    "-c",
    """
import sys
def only_loopback(event, arguments):
    if event == "socket.getaddrinfo":
        assert arguments[0] in ("127.0.0.1", b"127.0.0.1"), arguments[0]
sys.addaudithook(only_loopback)
from supervisor.cli import main
main(prog_name="supervisor")
""",
]


class Fly:
    def __init__(self, folder):
        self.folder = folder
        self.api = MachinesApi(self)
        self.running = {}  # The process and the port of each Machine that runs, by its id.
        self.proxied = []  # The app of each request through Fly Proxy.
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._tls = _certificate_for_fly_dev(folder)
        self._connections = set()
        (folder / "supervisor.toml").write_text(
            f'[fleet]\norg = "{ORG}"\nprefix = "team"\nimage = "demo:1"\nsecrets = ["MODEL_KEY"]\n'
        )

    def __enter__(self):
        self._thread.start()
        self._servers = [self._call(self._listen(each)) for each in (self._serve_api, self._proxy)]
        api, proxy = (f"http://127.0.0.1:{s.sockets[0].getsockname()[1]}" for s in self._servers)
        self.environment = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(self.folder),
            "FLY_FLAPS_BASE_URL": api,
            "HTTPS_PROXY": proxy,
            "SSL_CERT_FILE": str(self.folder / "cert.pem"),
            "FLY_API_TOKEN": API_TOKEN,
            "SUPERVISOR_TOKEN": OWNERS_TOKEN,
            "MODEL_KEY": "sk-made-up-model-key",
        }
        return self

    def __exit__(self, *exception):
        self._call(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def boot(self, app, machine):
        volume = self.folder / machine["config"]["mounts"][0]["volume"]
        volume.mkdir(exist_ok=True)
        image = self.folder / f"{machine['id']}.toml"
        image.write_text(IMAGES[machine["config"]["image"]])
        port = closed_port()
        environment = {
            **{"PATH": "/usr/bin:/bin", "HOME": f"{volume}-home", "SUPERVISOR_CONFIG": str(image)},
            "SUPERVISOR_STATE_DIR": str(volume / "supervisor"),
            **self.api.environment(app, machine),
            # Here all Machines share one loopback, so each needs ports of its own.
            **{"PORT": str(port), "SUPERVISOR_METRICS_PORT": str(closed_port())},
        }
        with (self.folder / f"{machine['id']}.log").open("a") as log:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "supervisor", "serve", "--host", "127.0.0.1"),
                cwd=volume,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.running[machine["id"]] = process, port

    async def halt(self, machine):
        if machine["id"] in self.running:
            await _end(self.running.pop(machine["id"])[0], **machine["config"]["stop_config"])

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _listen(self, serve):
        async def connection(reader, writer):
            self._connections.add(asyncio.current_task())
            with (
                contextlib.suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError),
                contextlib.closing(writer),
            ):
                await serve(await reader.readuntil(b"\r\n\r\n"), reader, writer)
                await writer.drain()

        return await asyncio.start_server(connection, "127.0.0.1", 0)

    async def _close(self):
        for server in self._servers:
            server.close()
        for task in self._connections:
            task.cancel()
        await asyncio.gather(*self._connections)
        await self.api.finish_changes()
        await asyncio.gather(*(_end(process) for process, _ in self.running.values()))

    async def _serve_api(self, head, reader, writer):
        first, *lines = head.decode().strip().split("\r\n")
        headers = {name.lower(): value for name, value in (s.split(": ", 1) for s in lines)}
        body = await reader.readexactly(int(headers.get("content-length", 0)))
        method, url = first.split()[0], urlsplit(first.split()[1])
        query, authorization = dict(parse_qsl(url.query)), headers.get("authorization")
        status, answer = await self.api.handle(
            method, url.path, query, json.loads(body or "null"), authorization
        )
        writer.write(_response(status, json.dumps(answer).encode()))

    async def _proxy(self, head, reader, writer):
        """Each connection carries one request, which wakes a stopped Machine."""
        app, port = re.match(r"CONNECT (\S+)\.fly\.dev:(\d+) ", head.decode()).groups()
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await writer.start_tls(self._tls)
        request = await reader.readuntil(b"\r\n\r\n")
        self.proxied.append(app)
        machine = await self.api.route(app, int(port))
        if not (upstream := machine and await self._dial(machine)):
            writer.write(_response(502, b""))
            return
        added = f"fly-forwarded-port: {port}\r\nx-forwarded-proto: https\r\nconnection: close"
        request = re.sub(rb"(?i)connection: [^\r]*\r\n", b"", request)
        with contextlib.closing(upstream[1]):
            upstream[1].write(request[:-2] + added.encode() + b"\r\n\r\n")
            sending = asyncio.create_task(_copy(reader, upstream[1]))
            try:
                await _copy(upstream[0], writer)
            finally:
                sending.cancel()

    async def _dial(self, machine):
        """A Machine that has started is not yet listening, so Fly Proxy holds the request."""
        while (found := self.running.get(machine["id"])) and found[0].returncode is None:
            with contextlib.suppress(OSError):
                return await asyncio.open_connection("127.0.0.1", found[1])
            await asyncio.sleep(0.1)
        return None


async def _end(process, **stop_config):
    with contextlib.suppress(ProcessLookupError):
        process.send_signal(signal.Signals[stop_config.get("signal", "SIGTERM")])
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), int(stop_config.get("timeout", "20s")[:-1]))
        process.kill()
    await process.wait()


async def _copy(reader, writer):
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()


def _response(status, body):
    head = f"HTTP/1.1 {status} -\r\ncontent-length: {len(body)}\r\nconnection: close\r\n\r\n"
    return head.encode() + body


def _certificate_for_fly_dev(folder):
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem "
        "-out cert.pem -subj /CN=stand-in -addext subjectAltName=DNS:*.fly.dev"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    return context
