"""A server that clones its repository by itself, and keeps the token from the agent."""

import base64
import json
import shutil
from urllib.parse import urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor.settings.repo import repository_url
from tests.repo.developer import Developer
from tests.support import puppet
from tests.support.forge import TOKEN, Forge
from tests.support.running import eventually

pytestmark = pytest.mark.slow

PIECES = ("https://", "http://", "ssh://", "ext::", "-", "me:secret@", "site.test", *"/: \n[")


@pytest.fixture
def forge(tmp_path, closing):
    return closing(Forge(tmp_path / "forge"))


@pytest.fixture
def push(launch, tmp_path, forge):
    """Somebody pushes to the forge from their own machine, whose first commit is not there yet."""
    other = Developer(launch, tmp_path / "other")
    return lambda script="true": other.sh(f"{script}; git push -q {forge.bare} HEAD")


@pytest.fixture
def host(launch, tmp_path):
    """A machine with an empty folder, on which git knows nobody."""
    host = Developer(launch, tmp_path / "host", "true")
    (host.home / ".gitconfig").write_text("[credential]\nhelper = store\n")
    return host


def serve(host, forge, more=""):
    settings = f'[repo]\nforge = "github"\n{more}'
    return host.serve(settings, SUPERVISOR_REPO=forge.url, SUPERVISOR_REPO_TOKEN=TOKEN)


def start_in_vain(launch, host, forge, token=TOKEN):
    """A supervisor that cannot clone, and what it says of that."""
    settings = (
        f'[agent]\nkind = "command"\ncommand = ["sh", "-ec", "{{input}}"]\ncwd = "{host.top}"\n'
        f'[repo]\nurl = "{forge.url}"\n'
    )
    env = host.env | {"SUPERVISOR_REPO_TOKEN": token}
    supervisor = launch(settings, host.service, env=env).listening()
    return supervisor, eventually(lambda: supervisor.agent()["error"])


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=6).map("".join))
def test_an_address_that_is_taken_is_no_option_no_command_and_holds_no_password(text):
    try:
        url = repository_url(text)
    except ValueError:
        return
    assert url == text.strip() == repository_url(url)
    assert not url.startswith(("-", "ext::"))
    assert not (url.startswith(("http://", "https://")) and urlsplit(url).username)


@given(
    st.sampled_from(["https://site.test/{}", "git@site.test:{}", "ssh://git@site.test/{}", "/{}"]),
    st.from_regex(r"[a-z]{1,5}(/[a-z0-9_.-]{1,8}){1,3}", fullmatch=True),
    st.sampled_from(["", " ", "\r\n"]),
)
def test_each_usual_address_is_taken_without_the_space_around_it(form, path, space):
    assert repository_url(space + form.format(path) + space) == form.format(path)


def test_it_clones_sets_up_and_publishes_and_the_token_is_nowhere(host, forge, push):
    push("git branch -m trunk")
    push("git switch -qc aside; git commit -qm aside --allow-empty")
    forge.git("symbolic-ref", "HEAD", "refs/heads/trunk")
    more = 'name = "Bot"\nemail = "bot@site.test"\nsetup = "env; echo ran >> .env"'
    serve(host, forge, more)
    assert host.task("cat a.txt .env; git status -sb") == "one\nran\n## trunk...origin/trunk"
    assert "repo_publish" in host.task("git push 2>&1 || true")
    which = host.branch_off("echo 2 > a.txt; git commit -qam mine; cat .env > left")
    host.call("conversation_publish", **which)
    assert [(each.branch, each.target) for each in forge.pulls] == [("agent/fix-it", "trunk")]
    authors = forge.git("log", "--format=%an %ae %cn %ce", "trunk..agent/fix-it").split("\n")
    assert authors == ["Bot bot@site.test Bot bot@site.test"] * 2
    assert forge.git("show", "agent/fix-it:left") == "ran"

    seen = [host.task("env; git config --list", each) for each in (None, which)]
    seen.append(host.call("workspace_exec", command=["env"], **which)["stdout"])
    assert all("PATH=" in each for each in seen)
    assert not [each for each in seen if "REPO_TOKEN" in each or "GIT_TOKEN" in each]
    # What is shown has secrets hidden, so the agent's own view goes to a file.
    host.task("env > seen", which)
    told = json.dumps([seen, puppet.events(host.supervisor), host.supervisor.get("/status")])
    host.supervisor.stop()
    places = (host.top.parent, host.supervisor.state_dir.parent)
    files = [file for place in places for file in place.rglob("*") if file.is_file()]
    assert {"seen", "log", "checkouts.sqlite3", "config"} <= {file.name for file in files}
    for secret in (TOKEN.encode(), base64.b64encode(f"x-access-token:{TOKEN}".encode())):
        assert secret not in told.encode()
        assert not [file for file in files if secret in file.read_bytes()]


def test_each_new_conversation_starts_from_the_remotes_newest_commit_if_it_can(host, forge, push):
    push()
    serve(host, forge).task("echo draft > b.txt")
    push("echo two > a.txt; git commit -qam second")
    assert host.task("cat a.txt; git config user.name", host.branch_off()) == "two\nAgent"
    host.supervisor.stop()
    push("echo three > a.txt; git commit -qam third")
    with forge.down():
        made = serve(host, forge).call("conversation_new", checkout=True)
    assert ("fetched last" in made["notes"][0], "is down" in made["notes"][0]) == (True, True)
    assert host.task("cat a.txt", {"conversationId": made["conversationId"]}) == "two"
    assert host.task("cat a.txt", host.branch_off()) == "three"
    assert host.task("cat b.txt") == "draft"


def test_an_empty_repository_is_cloned_and_its_first_branch_can_be_published(host, forge):
    serve(host, forge)
    assert "no commit yet" in host.refusal("conversation_new", checkout=True)
    host.task("echo one > a.txt; git add -A; git commit -qm first")
    published = host.call("conversation_publish", **host.branch_off("echo 2 > a.txt"))
    assert (forge.refs(), forge.pulls) == ({"agent/fix-it": published["commit"]}, [])
    assert "has no branch main" in published["notes"][0]


def test_the_first_commit_that_reaches_an_empty_repository_can_be_a_base(host, forge, push):
    serve(host, forge)
    push()
    host.call("conversation_keep", **host.branch_off("cp a.txt copy"))
    assert host.task("cat copy") == "one"


def test_a_wrong_token_is_named_and_the_right_one_then_clones(launch, host, forge, push):
    push()
    supervisor, said = start_in_vain(launch, host, forge, "made-up-wrong-token")
    assert ("cannot be cloned" in said, "token in SUPERVISOR_REPO_TOKEN" in said) == (True, True)
    assert ("made-up" in said + supervisor.log, list(host.top.iterdir())) == (False, [])
    supervisor.stop()
    assert serve(host, forge).task("cat a.txt") == "one"


def test_a_folder_with_files_is_left_alone_until_they_are_moved(launch, host, forge, push):
    push()
    (host.top / "a.txt").write_text("mine")
    supervisor, said = start_in_vain(launch, host, forge)
    assert ("'a.txt'" in said, "Move those away" in said) == (True, True)
    assert host.sh("ls -A; cat a.txt") == "a.txt\nmine"
    (host.top / "a.txt").unlink()
    eventually(lambda: supervisor.agent()["state"] == "ready")
    assert host.sh("cat a.txt") == "one"


def test_a_clone_that_was_deleted_is_made_anew(host, forge, push):
    push()
    serve(host, forge).supervisor.stop()
    shutil.rmtree(host.top)
    assert serve(host, forge).task("cat a.txt") == "one"


def test_the_users_own_repository_stays_as_it_is_and_publishes_to_the_url(developer, forge):
    developer.sh(f"git push -q {forge.bare} main; git remote add origin /nowhere")
    before = developer.everything(), developer.sh("cat .git/config")
    dev = serve(developer, forge)
    assert dev.call("conversation_publish", **dev.branch_off("touch new"))["url"].endswith("/1")
    assert (dev.everything(), dev.sh("cat .git/config")) == before
