"""Real projects work in the sandbox, with no settings but the test's hosts. Needs root."""

import contextlib
import platform
import select
import shutil
import socket
import socketserver
import sys
import threading
from pathlib import Path

import pytest

from e2e.conftest import INSTALLED
from e2e.internet import REMOTE_4
from e2e.laptop import Laptop

HOSTS = '[network]\nallow = ["site.test", "pypi.test", "npm.test", "git.test"]\notherwise = "deny"'
SHIM = '#!/bin/sh\nexec "$HOME/.pyenv/versions/$(cat "$HOME/.pyenv/version")/bin/python3" "$@"\n'


@pytest.fixture
def laptop():
    with contextlib.ExitStack() as stack:
        (laptop := Laptop(stack)).stack = stack
        laptop.env |= {"PATH": "/usr/bin:/bin", "PIP_INDEX_URL": "https://pypi.test/simple"}
        yield laptop


def put_on_path(laptop, folder):
    laptop.env["PATH"] = f"{laptop.home / folder}:{laptop.env['PATH']}"


def install(laptop, source, folder):
    """Make a toolchain appear in the user's home folder."""
    (target := laptop.home / folder).mkdir(parents=True)
    laptop.give(laptop.home)
    laptop.machine.mount(source, target)


def test_pip_installs_into_the_projects_venv_whose_python_is_pyenvs(laptop):
    install(laptop, sys.base_prefix, ".pyenv/versions/3")
    laptop.write(".pyenv/version", "3")
    laptop.write(".pyenv/shims/python", SHIM, 0o755)
    put_on_path(laptop, ".pyenv/shims")
    laptop.sh("python -m venv .venv")
    put_on_path(laptop, "project/.venv/bin")
    laptop.env["VIRTUAL_ENV"] = f"{laptop.project}/.venv"
    laptop.start(more=HOSTS)
    said, status = laptop.exec("pip install -q demo; python -m demo; echo $VIRTUAL_ENV")
    assert (status, said.splitlines()[-2:]) == (0, ["installed by pip", laptop.env["VIRTUAL_ENV"]])
    assert laptop.exec("~/.pyenv/shims/python -c 'print(1)'") == ("1\n", 0)
    assert laptop.exec("touch ~/.pyenv/shims/git")[1] == 1


def test_uv_finds_its_own_python_and_no_secret_beside_it(laptop):
    version = "{}.{}.{}".format(*sys.version_info)
    python = f".local/share/uv/python/cpython-{version}-linux-{platform.machine()}-gnu"
    install(laptop, sys.base_prefix, python)
    secrets = [".local/share/keyrings/login", ".cargo/credentials.toml", ".npmrc", "src/other/.env"]
    for name in (*secrets, ".local/bin/uv", ".cargo/bin/cargo", "bin/mine"):
        laptop.write(name, "#!/bin/sh\necho ran", 0o755)
    shutil.copy(INSTALLED / "bin/uv", laptop.home / ".local/bin/uv")
    for folder in (".local/bin", ".cargo/bin", "bin"):
        put_on_path(laptop, folder)
    laptop.start(more=HOSTS, env={"UV_DEFAULT_INDEX": "https://pypi.test/simple"})
    line = "uv -q venv --managed-python; uv -q pip install demo; .venv/bin/python -m demo"
    assert laptop.exec(f"{line}; cargo; mine") == ("installed by pip\nran\nran\n", 0)
    assert python in (laptop.project / ".venv/pyvenv.cfg").read_text()
    assert laptop.exec(f"cd; cat {' '.join(secrets)} 2>/dev/null") == ("", 1)


def test_npm_from_nvm_installs_and_git_clones(laptop):
    # Node alone, as nvm has it: other programs in its folder may not work from another place.
    node, version = Path(shutil.which("node")).resolve(), ".nvm/versions/node/v22"
    install(laptop, node.parent.parent / "lib", f"{version}/lib")
    (programs := laptop.home / version / "bin").mkdir()
    shutil.copy(node, programs)
    (programs / "npm").symlink_to("../lib/node_modules/npm/bin/npm-cli.js")
    put_on_path(laptop, programs)
    laptop.start(more=HOSTS, env={"npm_config_registry": "https://npm.test"})
    assert laptop.exec("which node npm") == (f"{programs}/node\n{programs}/npm\n", 0)
    said, status = laptop.exec("npm install --no-audit demo; node -e 'require(\"demo\")'")
    assert (status, "installed by npm" in said) == (0, True), said
    assert laptop.exec("git clone -q https://git.test/demo.git; cat demo/README") == (
        "cloned by git",
        0,
    )


def test_java_and_maven_use_the_guard(laptop):
    fetch = 'new java.net.URL("http://site.test/").openStream().transferTo(System.out);'
    main = f"public static void main(String[] a) throws Exception {{ {fetch} }}"
    laptop.write("project/Get.java", f"class Get {{ {main} }}")
    mirror = "<mirror><id>m</id><url>http://site.test/maven</url><mirrorOf>*</mirrorOf></mirror>"
    laptop.write("project/settings.xml", f"<settings><mirrors>{mirror}</mirrors></settings>")
    laptop.start(more=HOSTS)
    assert laptop.exec("java Get.java 2>/dev/null") == ("hello from afar", 0)
    laptop.exec("mvn -q -s settings.xml test.site:absent-plugin:1:goal")
    assert laptop.internet.has_heard("/maven/test/site/absent-plugin")


def test_a_client_that_leaves_tls_to_its_proxy_is_served(laptop):
    laptop.start(more=HOSTS)
    ask = "curl -s --noproxy '*' --request-target https://{}/ $https_proxy"
    assert laptop.exec(ask.format("site.test")) == ("hello from afar", 0)
    assert "not an allowed host" in laptop.exec(ask.format("six.test"))[0]
    laptop.supervisor.stop()
    laptop.start(more=HOSTS, env={"SSL_CERT_FILE": "/dev/null"})
    assert "certificate" in laptop.exec(ask.format("site.test"))[0]


def test_the_guard_goes_through_the_users_own_proxy(laptop):
    heads = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            heads.append(head := self.request.recv(65536))
            if not head.startswith(b"CONNECT"):
                self.request.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\nproxied")
                return
            self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            with laptop.machine.entered(), socket.create_connection((REMOTE_4, 443)) as server:
                ends = {self.request: server, server: self.request}
                while (ready := select.select(ends, [], [], 10)[0]) and (
                    data := ready[0].recv(9999)
                ):
                    ends[ready[0]].sendall(data)

    with laptop.machine.entered():
        proxy = laptop.stack.enter_context(
            socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
        )
    threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
    laptop.stack.callback(proxy.shutdown)
    url = f"http://dev:hunter2@127.0.0.1:{proxy.server_address[1]}"
    laptop.start(more=HOSTS, env={"HTTPS_PROXY": url, "HTTP_PROXY": url})
    assert laptop.exec("curl -s https://site.test/ http://site.test/a") == (
        "hello from afarproxied",
        0,
    )
    lines = [b"CONNECT site.test:443 HTTP/1.1", b"GET http://site.test/a HTTP/1.1"]
    assert [head.partition(b"\r\n")[0] for head in heads] == lines
    assert all(b"Proxy-Authorization: Basic ZGV2Omh1bnRlcjI=" in head for head in heads)
    assert laptop.exec("curl -sf https://six.test/ || env | grep -c hunter2")[0] == "0\n"


def test_doctor_names_what_is_held_back_and_the_line_that_hands_it_on(laptop):
    laptop.env |= {"PIP_INDEX_URL": "https://dev:hunter2@pypi.test/", "JAVA_HOME": "/usr"}
    said = laptop.sh(f"{Path(sys.executable).with_name('supervisor')} doctor --preset demo")
    assert ('pass_env = [\\"PIP_INDEX_URL\\"]' in said, "hunter2" in said) == (True, False)
