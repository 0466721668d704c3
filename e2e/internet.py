"""A machine for a supervisor, cabled to a second host that plays the whole internet.

That host has a resolver, a Python index, an npm registry, a git server and a web site, under names
that end in .test, with certificates from an authority of its own.
"""

import base64
import contextlib
import gzip
import hashlib
import http.server
import io
import json
import os
import socket
import socketserver
import ssl
import struct
import subprocess
import tarfile
import threading
import zipfile

from e2e.namespaces import Namespace

# The guard takes these for public addresses, as it would not those that are meant for examples.
# They are in no use on the real internet, to which neither host has a route.
MACHINE_4, MACHINE_6 = "192.88.99.2", "3000::2"
REMOTE_4, REMOTE_6 = "192.88.99.1", "3000::1"
PRIVATE = "10.77.0.1"  # The second host has this address too.
DOCKER_RESOLVER = "127.0.0.11", 40053

_ADDRESSES = {"six.test": REMOTE_6, "inside.test": PRIVATE}  # Other names lead to REMOTE_4.
_CERTIFIED = ("site.test", "six.test", "inside.test", "pypi.test", "npm.test", "git.test")


class Internet:
    """`heard` gets each DNS query and each HTTP request's path, as bytes."""

    def __init__(self, folder):
        self.heard = []
        self.pushes = []  # The headers and the body of each POST below /push/.
        self.authority = folder / "authority.pem"
        self._folder = folder
        with contextlib.ExitStack() as self._stack:
            self.remote = self._stack.enter_context(contextlib.closing(Namespace()))
            self.machine = self._stack.enter_context(contextlib.closing(Namespace()))
            self.machine.link(
                self.remote,
                ours=[f"{MACHINE_4}/24", f"{MACHINE_6}/64", "10.77.0.2/24"],
                theirs=[f"{REMOTE_4}/24", f"{REMOTE_6}/64", f"{PRIVATE}/24"],
            )
            self._start_resolvers()
            self._start_web()
            self._stack = self._stack.pop_all()

    def has_heard(self, word):
        return any(word.encode() in message for message in list(self.heard))

    def close(self):
        self._stack.close()

    def _start_resolvers(self):
        (conf := self._folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")
        conf.chmod(0o644)
        self.machine.mount(conf, "/etc/resolv.conf")
        places = [(self.remote, (address, 53)) for address in (REMOTE_4, REMOTE_6)]
        places += [(self.machine, at) for at in (("127.0.0.1", 53), ("::1", 53), DOCKER_RESOLVER)]
        for host, place in [*places, (self.remote, ("::", 9999))]:
            self._serve(host, place, socketserver.UDPServer, _DnsOverUdp)
            self._serve(host, place, socketserver.ThreadingTCPServer, _DnsOverTcp)

    def _start_web(self):
        files = {"/": b"hello from afar", **_python_index(), **_npm_registry()}
        _make_repository(self._folder / "demo.git")
        for port, tls in ((80, None), (443, _certify(self._folder, self.authority))):
            shared = {"files": files, "tls": tls, "folder": self._folder, "pushes": self.pushes}
            self._serve(self.remote, ("::", port), socketserver.ThreadingTCPServer, _Web, **shared)

    def _serve(self, host, place, kind, handler, **shared):
        family = socket.AF_INET6 if ":" in place[0] else socket.AF_INET
        more = {"address_family": family, "daemon_threads": True, "heard": self.heard, **shared}
        with host.entered():
            server = self._stack.enter_context(type("Server", (kind,), more)(place, handler))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self._stack.callback(server.shutdown)


def _dns_answer(query):
    labels, at = [], 12
    while length := query[at]:
        labels.append(query[at + 1 : at + 1 + length].decode())
        at += 1 + length
    address = _ADDRESSES.get(".".join(labels), REMOTE_4)
    kind, family = (28, socket.AF_INET6) if ":" in address else (1, socket.AF_INET)
    data = socket.inet_pton(family, address)
    is_wanted = query[at + 1 : at + 3] == struct.pack("!H", kind)
    record = struct.pack("!HHHIH", 0xC00C, kind, 1, 0, len(data)) + data if is_wanted else b""
    return query[:2] + struct.pack("!5H", 0x8180, 1, is_wanted, 0, 0) + query[12 : at + 5] + record


class _DnsOverUdp(socketserver.BaseRequestHandler):
    def handle(self):
        query, sock = self.request
        self.server.heard.append(query)
        sock.sendto(_dns_answer(query), self.client_address)


class _DnsOverTcp(socketserver.StreamRequestHandler):
    def handle(self):
        self.server.heard.append(query := self.rfile.read(int.from_bytes(self.rfile.read(2))))
        answer = _dns_answer(query)
        self.wfile.write(len(answer).to_bytes(2) + answer)


class _Web(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def setup(self):
        if self.server.tls:
            self.request = self.server.tls.wrap_socket(self.request, server_side=True)
        super().setup()

    def finish(self):
        super().finish()
        self.request.close()

    def do_GET(self):
        self.server.heard.append(self.path.encode())
        if self.path.startswith("/push/"):
            body = self.rfile.read(int(self.headers["content-length"]))
            self.server.pushes.append((self.headers, body))
            self.send_response(201)
            self.send_header("Content-Length", "0")
            self.end_headers()
            return
        path, _, query = self.path.partition("?")
        if path.startswith("/demo.git/"):
            kind, body = self._ask_git(path, query)
        else:
            kind, body = "text/html", self.server.files.get(path)
        self.send_response(404 if body is None else 200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        self.wfile.write(body if body and self.command != "HEAD" else b"")

    do_POST = do_HEAD = do_GET  # noqa: N815

    def log_message(self, *arguments):
        pass

    def _ask_git(self, path, query):
        env = {
            **{"PATH": os.defpath, "GIT_PROJECT_ROOT": self.server.folder},
            **{"GIT_HTTP_EXPORT_ALL": "1", "CONTENT_TYPE": self.headers.get("content-type", "")},
            **{"REQUEST_METHOD": self.command, "PATH_INFO": path, "QUERY_STRING": query},
        }
        sent = self.rfile.read(int(self.headers.get("content-length", 0)))
        output = subprocess.check_output(["git", "http-backend"], input=sent, env=env)
        head, _, body = output.partition(b"\r\n\r\n")
        return head.decode().partition("Content-Type: ")[2].splitlines()[0], body


def _python_index():
    name, wheel = "demo-1.0-py3-none-any.whl", io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("demo.py", "print('installed by pip')")
        archive.writestr("demo-1.0.dist-info/METADATA", "Name: demo\nVersion: 1.0\n")
        archive.writestr("demo-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\n")
        archive.writestr("demo-1.0.dist-info/RECORD", "")
    page = f'<!DOCTYPE html><a href="/{name}">{name}</a>'
    return {"/simple/demo/": page.encode(), f"/{name}": wheel.getvalue()}


def _npm_registry():
    manifest, tar = {"name": "demo", "version": "1.0.0"}, io.BytesIO()
    files = {"package.json": json.dumps(manifest), "index.js": "console.log('installed by npm')"}
    with tarfile.open(fileobj=tar, mode="w") as archive:
        for name, text in files.items():
            (entry := tarfile.TarInfo(f"package/{name}")).size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    package = gzip.compress(tar.getvalue())
    digest = base64.b64encode(hashlib.sha512(package).digest()).decode()
    dist = {"tarball": "https://npm.test/demo.tgz", "integrity": f"sha512-{digest}"}
    listing = {"name": "demo", "versions": {"1.0.0": {**manifest, "dist": dist}}}
    return {"/demo": json.dumps(listing).encode(), "/demo.tgz": package}


def _make_repository(folder):
    folder.mkdir()
    (folder / "README").write_text("cloned by git")
    git = ["git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@git.test"]
    for words in (["init", "-q"], ["add", "README"], ["commit", "-qm", "Begin"]):
        subprocess.run([*git, *words], check=True, env={"PATH": os.defpath})


def _certify(folder, authority):
    new = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec"]
    new += ["-pkeyopt", "ec_paramgen_curve:prime256v1"]
    signer, key, certificate = (folder / name for name in ("signer.key", "site.key", "site.pem"))
    names = ",".join(f"DNS:{name}" for name in _CERTIFIED)
    for words in (
        [
            *("-subj", "/CN=Test authority", "-keyout", signer, "-out", authority),
            *("-addext", "keyUsage=keyCertSign"),
        ],
        [
            *("-subj", "/CN=site.test", "-keyout", key, "-out", certificate),
            *("-CA", authority, "-CAkey", signer, "-addext", f"subjectAltName={names}"),
            *("-addext", "basicConstraints=CA:FALSE"),
        ],
    ):
        subprocess.run([*new, *words], check=True, capture_output=True)
    authority.chmod(0o644)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    return tls
