"""Files over HTTP and MCP."""

import base64
import os
import resource
import socket
from urllib.parse import quote

import pytest

from tests.support.running import eventually, scripted
from tests.workspace.project import state_of, workers_of

NAMES = [
    "a b",
    "new\nline",
    "ends\n",
    "100%",
    "%41",
    "?#&=",
    "ü€😀",
    "-rf",
    'q"\\',
    "files",
    "…" * 85,
]


@pytest.fixture(scope="module")
def supervisor(launch_shared, server):
    """The settings and the state lie in the workspace."""
    tables = scripted() + "[workspace]\n[limits]\nclient_timeout = 1"
    running = launch_shared(f'state_dir = ".supervisor"\n{tables}', server=server)
    return running.ready()


@pytest.fixture
def folder(supervisor, request):
    (made := supervisor.folder / os.urandom(4).hex()).mkdir()
    return made


@pytest.fixture
def http(supervisor, folder):
    def send(method, path="", query="", **options):
        url = f"/_supervisor/files/{folder.name}/{quote(os.fsencode(path)).replace('.', '%2E')}"
        return supervisor.http.request(method, url + query, **options)

    return send


def begin_upload(supervisor, path, length):
    sock = socket.create_connection(("127.0.0.1", supervisor.port))
    head = f"PUT /_supervisor/files/{path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}"
    sock.sendall(f"{head}\r\nSupervisor-Token: {supervisor.token}\r\n\r\nthe start".encode())
    return sock


@pytest.mark.parametrize(
    "name", [*NAMES, os.fsdecode(b"\xff\xfe")], ids=lambda name: ascii(name)[:20]
)
def test_a_name_may_hold_any_character(http, folder, name):
    content = os.urandom(1000)
    assert http("PUT", f"{name}/{name}", content=content).status_code == 200
    assert (folder / name / name).read_bytes() == content
    assert http("GET", f"{name}/{name}").content == content
    assert http("GET", name).json() == {"entries": [{"name": name, "type": "file", "size": 1000}]}
    assert http("DELETE", f"{name}/{name}").status_code == 200
    assert not list((folder / name).iterdir())


@pytest.mark.parametrize("size", [0, 5_000_000])
def test_content_of_unknown_length_arrives_whole(http, size):
    content = os.urandom(size)
    assert http("PUT", "a", content=iter([content[:7], content[7:]])).json()["size"] == size
    assert http("GET", "a").content == content
    assert http("HEAD", "a").headers["content-length"] == str(size)


def test_a_file_is_a_download_and_never_a_page(http, folder):
    (folder / "a.html").write_text("<script>alert(1)</script>")
    headers = http("GET", "a.html", headers={"accept": "text/html"}).headers
    assert headers["content-type"] == "application/octet-stream"
    assert headers["content-disposition"].startswith("attachment;")
    assert headers["x-content-type-options"] == "nosniff"
    assert "sandbox" in headers["content-security-policy"]


def test_a_replaced_file_keeps_its_permissions_and_its_other_links_their_content(http, folder):
    (folder / "a").write_text("old")
    (folder / "a").chmod(0o700)
    (folder / "b").hardlink_to(folder / "a")
    http("PUT", "a", content="new")
    assert state_of(folder) == {"a": (0o100700, b"new"), "b": (0o100700, b"old")}


@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE"])
@pytest.mark.parametrize(
    "path",
    [
        *("../../secret", "out/secret", "nothing/../../../secret"),
        *("../supervisor.toml", "../.supervisor/x", "../.supervisor-agent/x", "../log", "state/x"),
    ],
)
def test_no_path_leaves_the_workspace_or_reaches_our_own(supervisor, http, folder, method, path):
    (secret := supervisor.folder.parent / "secret").write_text("secret")
    (folder / "out").symlink_to(secret.parent)
    (folder / "state").symlink_to("../.supervisor")
    response = http(method, path)
    assert (response.status_code, response.json()["code"]) == (403, "path_not_allowed")
    assert secret.read_text() == "secret"


def test_our_own_files_are_not_listed_or_reached_by_another_name(supervisor, http, folder):
    (folder / "alias").hardlink_to(supervisor.folder / "supervisor.toml")
    assert http("GET", "alias").status_code == 403
    names = {entry["name"] for entry in supervisor.get("/files")["entries"]}
    assert folder.name in names
    assert not names & {"supervisor.toml", "log"}


def test_a_symlink_inside_is_followed_but_is_deleted_itself(http, folder):
    (folder / "link").symlink_to("a")
    http("PUT", "link", content="through")
    assert http("GET", "link").text == "through"
    http("DELETE", "link")
    assert list(state_of(folder)) == ["a"]


@pytest.mark.parametrize(
    ("method", "path", "status", "cause"),
    [
        ("GET", "nothing", 404, "No such file"),
        ("DELETE", "nothing", 404, "No such file"),
        ("GET", "fifo", 409, "not a regular file"),
        ("PUT", "fifo", 409, "not a regular file"),
        ("GET", "loop", 409, "symbolic links"),
        ("PUT", "full", 409, "is a folder"),
        ("PUT", "full/a/b", 409, "Not a directory"),
        ("PUT", "new/", 400, "takes no body"),
        ("PUT", "x" * 300, 400, "too long"),
        ("PUT", "a\0b", 400, "NUL"),
        ("DELETE", "full", 409, "not empty"),
        ("DELETE", "..", 403, "workspace itself"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_refusal_names_its_cause_and_changes_nothing(http, folder, method, path, status, cause):
    os.mkfifo(folder / "fifo")
    (folder / "loop").symlink_to("loop")
    http("PUT", "full/a")
    before = state_of(folder)
    response = http(method, path, content="body" if method == "PUT" else None)
    assert (response.status_code, cause in response.json()["detail"]) == (status, True)
    assert state_of(folder) == before


def test_folders_are_made_and_deleted(http, folder):
    http("PUT", "a/b/")
    assert http("GET", "a").json() == {"entries": [{"name": "b", "type": "folder", "size": 0}]}
    assert http("DELETE", "a", "?recursive=true").status_code == 200
    assert not state_of(folder)


def test_a_long_list_comes_in_pages(http, folder):
    names = [f"{number:04}" for number in range(5002)]
    (folder / names[0]).touch()
    for name in names[1:]:
        (folder / name).hardlink_to(folder / names[0])
    first = http("GET").json()
    second = http("GET", query=f"?after={first['next']}").json()
    assert [entry["name"] for entry in first["entries"] + second["entries"]] == names
    assert "next" not in second


@pytest.mark.parametrize("path", ["a", "new/b"])
def test_a_broken_upload_leaves_all_as_it_was(supervisor, folder, path):
    (folder / "a").write_text("old")
    before = state_of(folder)
    with begin_upload(supervisor, f"{folder.name}/{path}", 1000):
        eventually(lambda: len(state_of(folder)) == 2)
    eventually(lambda: len(list(folder.iterdir())) == 1)
    assert state_of(folder) == before


def test_an_upload_that_stalls_is_ended(supervisor, folder):
    with begin_upload(supervisor, f"{folder.name}/a", 1000) as sock:
        assert sock.recv(12) == b"HTTP/1.1 408"
    assert not state_of(folder)


def test_an_upload_that_finds_no_room_leaves_the_old_file(supervisor, http, folder):
    http("PUT", "a", content="old")
    for worker in workers_of(supervisor.inspect):
        worker.rlimit(resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))
    assert http("PUT", "a", content=bytes(200_000)).json()["code"] == "disk_full"
    assert state_of(folder) == {"a": (0o100644, b"old")}
    for worker in workers_of(supervisor.inspect):
        worker.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert http("PUT", "a", content=bytes(200_000)).status_code == 200


def test_downloads_that_are_abandoned_hold_up_no_other(supervisor, http, folder):
    with (folder / "big").open("wb") as file:
        file.truncate(10**9)
    for _ in range(9):
        with supervisor.http.stream("GET", f"/_supervisor/files/{folder.name}/big") as response:
            next(response.iter_raw())
    assert http("GET").status_code == 200
    eventually(lambda: len(workers_of(supervisor.inspect)) <= 2)


def test_the_tools_carry_text_and_bytes(supervisor, folder):
    path, packed = f"{folder.name}/d/a", base64.b64encode(b"\xff\0").decode()
    for written in (
        {"content": "é\r\n", "encoding": "utf-8"},
        {"content": packed, "encoding": "base64"},
    ):
        size = supervisor.call("file_write", path=path, **written)["size"]
        assert supervisor.call("file_read", path=str(folder / "d/a")) == {**written, "size": size}
    (folder / os.fsdecode(b"\xff")).touch()
    entries = supervisor.call("file_list", path=folder.name)["entries"]
    assert [entry["name"] for entry in entries] == ["d", "\ufffd"]


def test_the_tools_send_large_files_to_the_route(supervisor, folder):
    (folder / "a").write_bytes(bytes(2**20 + 1))
    path = f"{folder.name}/a"
    assert "/files" in supervisor.refusal("file_read", path=path)
    assert "/files" in supervisor.refusal("file_write", path=path, content="é" * 2**20)
    assert "names a folder" in supervisor.refusal("file_write", path="absent/", content="")
