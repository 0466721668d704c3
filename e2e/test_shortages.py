"""A disk that is really full, and a machine that really has no free port.

Each scenario runs in mount and network namespaces of its own, which takes root.
"""

import contextlib
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.running import Supervisor, scripted, state_dir_of
from tests.support.wire import Recorder, Wire, request

ENV = {"SUPERVISOR_TOKEN": "t" * 32}


def isolated(scenario, *arguments):
    command = [sys.executable, "-m", "e2e.test_shortages", scenario.__name__, *map(str, arguments)]
    done = subprocess.run(
        ["unshare", "--mount", "--net", *command],
        cwd=Path(__file__).parent.parent,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr


@contextlib.contextmanager
def running(folder, **options):
    supervisor = Supervisor(Path(folder), scripted(), **options)
    try:
        yield supervisor.ready()
    finally:
        supervisor.stop()


def revoke_on_a_full_disk(folder, full_of):
    (state := state_dir_of(Path(folder))).mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m,nr_inodes=32", "-", state], check=True)

    def status(supervisor, link):
        supervisor.http.cookies.clear()
        return supervisor.http.get("/?" + link["url"].partition("?")[2]).status_code

    with running(folder, env=ENV) as first:
        kept, revoked = (first.call("view_link", port=3000) for _ in range(2))
        with pytest.raises(OSError, match="No space"):
            (state / "filler").write_bytes(bytes(2**20))
        if full_of == "blocks":
            assert first.call("view_link_revoke", id=revoked["id"]) == {"revoked": True}
        else:
            with contextlib.suppress(OSError):
                for number in range(32):
                    (state / str(number)).touch()
            said = first.refusal("view_link_revoke", id=revoked["id"])
            assert "will work again after a restart" in said
            assert "full" in said
            assert status(first, revoked) == 401
            (state / "filler").unlink()
            first.call("view_link_revoke", id=revoked["id"])
        first.process.kill()
    with running(folder, env=ENV) as second:
        assert [status(second, link) for link in (kept, revoked)] == [303, 401]


def dial_with_no_free_port(folder, address):
    view = Recorder(host=address)
    with running(folder) as supervisor, Wire.to(supervisor.port) as client:
        with contextlib.ExitStack() as crowd:
            Path("/proc/sys/net/ipv4/ip_local_port_range").write_text("20000 20007")
            for _ in range(8):
                crowd.enter_context(socket.create_connection((address, view.port)))
            refused = client.ask(request(view.port))
        assert (refused.status, refused.code) == (503, "overloaded")
        assert b"no ephemeral port" in refused.body
        Path("/proc/sys/net/ipv4/ip_local_port_range").write_text("20000 30000")
        with Wire.to(supervisor.port) as later:
            assert later.ask(request(view.port)).status == 200


def dial_with_no_ipv6(folder):
    Path("/proc/sys/net/ipv6/conf/lo/disable_ipv6").write_text("1")
    with running(folder) as supervisor, Wire.to(supervisor.port) as client:
        assert client.ask(request(3000)).code == "port_closed"


@pytest.mark.parametrize("full_of", ["blocks", "blocks and inodes"])
def test_a_link_that_is_revoked_on_a_full_disk_stays_dead_or_the_error_says_not(tmp_path, full_of):
    isolated(revoke_on_a_full_disk, tmp_path, full_of)


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_with_no_ephemeral_port_the_answer_names_that_cause(tmp_path, address):
    isolated(dial_with_no_free_port, tmp_path, address)


def test_a_machine_without_ipv6_is_not_taken_to_be_out_of_ports(tmp_path):
    isolated(dial_with_no_ipv6, tmp_path)


if __name__ == "__main__":
    ours, parents = (Path(f"/proc/{pid}/ns/net").readlink() for pid in ("self", os.getppid()))
    assert ours != parents, "these scenarios change the kernel's settings, so they need a namespace"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    globals()[sys.argv[1]](*sys.argv[2:])
