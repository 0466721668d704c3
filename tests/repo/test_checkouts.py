"""Making checkouts, working in them, and dropping them."""

import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor.features.repo.checkouts import branch_for
from supervisor.features.repo.review import would_run
from supervisor.features.repo.worker.git import free_name
from tests.repo.developer import FIRST, Developer
from tests.support import puppet
from tests.support.commands import output, run
from tests.support.holders import holder_of
from tests.support.running import eventually
from tests.workspace.project import statuses


@given(st.text())
def test_any_title_gives_a_branch_name_that_needs_no_quoting(title):
    assert re.fullmatch(r"agent/[a-z0-9]+(-[a-z0-9]+)*", name := branch_for(title, "c1"))
    assert len(name) <= 46


@given(st.lists(st.sampled_from(["agent", "agent/x", "Agent/X-2", "agent/x/y", "agent-x"])))
def test_a_free_name_is_no_other_branch_nor_its_folder(taken):
    name = free_name("agent/x", taken) + "/"
    for other in (f"{each.casefold()}/" for each in taken):
        assert not name.startswith(other)
        assert not other.startswith(name)


def test_files_that_would_run_are_known_wherever_they_lie():
    running = (".husky/pre-commit", "web/.claude/settings.json", "supervisor.toml", "hooks/x")
    assert all(would_run(path, "./hooks/") for path in running)
    assert not any(would_run(path, None) for path in ("hooks/x", "a.claude/x", "src/envrc"))


def test_each_has_its_own_branch_files_diff_and_undo_across_a_restart(dev):
    before = dev.everything()
    first = dev.branch_off("echo 1 > a.txt; git commit -qam mine; echo n > new", "Fix the café!")
    second = dev.branch_off("echo 2 > a.txt", "Fix the café!")
    names = [dev.row(each)["branch"] for each in (first, second)]
    assert names == ["agent/fix-the-cafe", "agent/fix-the-cafe-2"]
    dev.supervisor.stop()
    dev.serve()
    assert statuses(dev.call("workspace_diff", **first)) == {"a.txt": "modified", "new": "added"}
    assert "+2" in dev.call("workspace_diff", **second)["patch"]
    assert dev.call("file_read", path="a.txt", **second)["content"] == "2\n"
    assert dev.call("workspace_exec", command=["cat", "a.txt"], **first)["stdout"] == "1\n"
    assert dev.supervisor.http.get("/_supervisor/files/new", params=first).text == "n\n"
    dev.call("workspace_undo", interactionId=dev.row(second)["lastInteraction"]["interactionId"])
    assert dev.call("workspace_diff", **second)["files"] == []
    assert dev.task("cat a.txt", first) == "1"
    assert eventually(lambda: dev.row(first).get("diskBytes")) > 0
    assert dev.everything() == before


@pytest.mark.slow
def test_services_of_one_name_are_each_conversations_own_and_end_with_it(dev):
    both = [dev.branch_off(f"echo {word} > a.txt") for word in ("left", "right")]
    for which in both:
        command = ["sh", "-c", "cat a.txt; exec sleep 600"]
        dev.call("service_start", name="web", command=command, **which)
    for which, word in zip(both, ("left", "right"), strict=True):
        eventually(lambda: word in str(dev.call("service_logs", name="web", **which)))  # noqa: B023
    dev.call("conversation_close", **both[0])
    sleeping = [p for p in dev.supervisor.inspect.children(True) if p.name() == "sleep"]
    assert [each.cwd() for each in sleeping] == [str(dev.folder(both[1]))]


def test_it_starts_from_the_last_commit_or_a_base_and_says_what_it_lacks(dev):
    dev.sh("git tag old; echo two > a.txt; git commit -qam second; echo draft > a.txt")
    made = dev.call("conversation_new", checkout=True)
    assert "uncommitted changes: 'a.txt'" in made["notes"][0]
    assert dev.task("cat a.txt", {"conversationId": made["conversationId"]}) == "two"
    assert dev.task("cat a.txt", dev.branch_off(base="old")) == "one"


@pytest.mark.slow
def test_the_users_gc_cannot_harm_it_and_it_can_fetch_their_newer_commits(dev):
    dev.sh("git switch -qc side; echo side > a.txt; git commit -qam side")
    which = dev.branch_off()
    dev.sh("git switch -q main; git branch -qD side; git reflog expire --expire=all --all")
    dev.sh("git gc -q --prune=now; echo newer > b.txt; git commit -qam newer")
    script = "git fsck --no-dangling; git fetch -q; git show HEAD:a.txt origin/main:b.txt"
    assert dev.task(script, which).split() == ["side", "newer"]
    assert "repo_publish" in dev.task("git push origin HEAD 2>&1 || true", which)


@pytest.mark.parametrize(
    ("script", "more", "words"),
    [
        ("true", {}, "git init"),
        ("git init -q", {}, "no commit yet"),
        (f"{FIRST}; rm -rf .git/objects/??", {}, "cannot be read"),
        (FIRST, {"base": "--all"}, "no branch, tag or commit '--all'"),
        (f"{FIRST}; echo '[submodule]' > .gitmodules; git add .; git commit -qm x", {}, "submodu"),
        (f"echo '*.psd filter=lfs' > .gitattributes; {FIRST}", {}, "Git LFS"),
        (f"{FIRST}; git config remote.origin.promisor true", {}, "partial clone"),
        (f"{FIRST}; echo .env > .worktreeinclude; truncate -s 21M .env", {}, "20 MB"),
    ],
)
@pytest.mark.slow
def test_what_cannot_have_a_checkout_is_refused_by_name(launch, tmp_path, script, more, words):
    dev = Developer(launch, tmp_path, script).serve()
    assert words in dev.refusal("conversation_new", checkout=True, **more)
    assert len(dev.call("conversation_list")["conversations"]) == 1
    assert not list(dev.supervisor.state_dir.parent.glob("*-checkouts/*/app"))


@pytest.mark.parametrize(
    "listed",
    [
        b".env\nbuild/keep.json\n",
        b"\xef\xbb\xbf.env\r\n# these\r\n\r\n/build/keep.json  ",
        ".env\r\nbuild/keep.json".encode("utf-16"),
    ],
)
@pytest.mark.slow
def test_listed_ignored_files_are_lent_and_never_committed(dev, listed):
    (dev.top / ".worktreeinclude").write_bytes(listed)
    dev.sh("mkdir -p build/deep; echo SECRET=1 > .env; touch build/keep.json build/deep/.env")
    dev.sh("touch build/large.bin")
    which = dev.branch_off()
    found = dev.task("cat .env; ls build; git status --porcelain", which)
    assert found.split()[0] == "SECRET=1"
    assert ("keep.json" in found, "large.bin" in found, "??" in found) == (True, False, False)
    dev.task("cp .env copy; git add copy; git commit -qm oops; git rm -q copy", which)
    assert "'.env', or a copy" in dev.refusal("conversation_keep", **which)


@pytest.mark.slow
def test_the_set_up_runs_once_and_a_task_does_not_start_if_it_fails(developer):
    dev = developer.serve('[repo]\nsetup = "echo installing; test -e ok; echo x >> .env"')
    which = dev.branch_off()
    started = dev.call("interaction_start", input="touch ran", **which)
    said = dev.refusal("interaction_await", **started)
    assert ("did not start" in said, "installing" in said) == (True, True)
    assert not (dev.folder(which) / "ran").exists()
    assert {"stream": "setup", "text": "installing\n"} in puppet.data(dev.supervisor, "output")
    dev.call("file_write", path="ok", content="", **which)
    assert [dev.task("cat .env", which) for _ in range(2)] == ["x", "x"]
    assert dev.task("ls -A").split() == [".git", ".gitignore", "a.txt", "b.txt"]


def test_past_the_limit_none_is_made_and_none_is_removed(developer):
    dev = developer.serve("[repo]\nmax_mb = 1")
    which = dev.branch_off("head -c 1500000 /dev/urandom > large")
    eventually(lambda: dev.row(which)["diskBytes"] > 1e6)
    said = dev.refusal("conversation_new", checkout=True)
    assert ("max_mb" in said, which["conversationId"] in said) == (True, True)
    assert (dev.folder(which) / "large").exists()
    dev.call("conversation_close", **which)
    dev.branch_off()


def test_a_drop_frees_the_folder_and_leaves_the_work_as_a_branch(dev):
    idle, busy = dev.branch_off(title="idle"), dev.branch_off("echo 1 > a.txt; echo 2 > new")
    folder, files = dev.folder(busy), dev.files()
    dev.sh("git branch agent/fix-it")  # The user has taken its name meanwhile.
    assert dev.call("conversation_close", **idle) == {"closed": True, "branch": None}
    assert dev.call("conversation_close", **busy)["branch"] == "agent/fix-it-2"
    assert dev.sh("git show agent/fix-it-2:a.txt agent/fix-it-2:new").split() == ["1", "2"]
    assert (folder.parent.exists(), dev.files()) == (False, files)
    row = dev.row(busy, closed=True)
    receipt = dev.call("interaction_receipt", interactionId=row["lastInteraction"]["interactionId"])
    assert (row["branch"], len(receipt["files"])) == ("agent/fix-it-2", 2)


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("echo 1 > a.txt; git stash -q", "a stash"),
        ("git switch -qc side; git commit -qm x --allow-empty; git switch -q -", "'side'"),
        ("git init -q inner; touch inner/file", "'inner'"),
        ("echo CHANGED=1 >> .env", "'.env'"),
        ("echo broken > .git/HEAD", "cannot be saved"),
    ],
)
@pytest.mark.slow
def test_a_folder_that_holds_more_than_a_branch_saves_stays(dev, script, words):
    dev.sh("echo .env > .worktreeinclude; echo A=1 > .env")
    which = dev.branch_off(script)
    folder = dev.folder(which)
    assert words in dev.call("conversation_close", **which)["notes"][0]
    assert folder.exists()
    assert "workspace" in str(
        holder_of(dev.supervisor, "run").rpc(
            "tools/call", {"name": "conversation_close", "arguments": which | {"force": True}}
        )
    )
    dev.call("conversation_close", force=True, **which)
    assert not folder.exists()


@pytest.mark.slow
def test_a_folder_that_was_deleted_by_hand_is_named_and_can_be_dropped(dev):
    which = dev.branch_off()
    shutil.rmtree(dev.folder(which))
    started = dev.call("interaction_start", input="true", **which)
    assert "is gone" in dev.refusal("interaction_await", **started)
    assert dev.call("conversation_close", **which) == {"closed": True, "branch": None}


@pytest.mark.slow
def test_the_diff_marks_what_would_run_and_no_attribute_hides_a_line(dev):
    script = "mkdir .husky; echo rm > .husky/pre-commit; echo '* -diff' > .gitattributes"
    diff = dev.call("workspace_diff", **dev.branch_off(script))
    assert [each["path"] for each in diff["files"] if each.get("runs")] == [".husky/pre-commit"]
    assert "+rm" in diff["patch"]


@pytest.mark.slow
def test_with_no_sandbox_it_still_asks(developer):
    dev = developer.serve(agent=puppet.puppet())
    which = dev.branch_off()
    puppet.start(dev.supervisor, ["act", puppet.REMOVE], **which)
    assert puppet.question(dev.supervisor)["kind"] == "permission"
    assert "still working" in dev.refusal("conversation_keep", **which)


def test_the_commands_take_a_title_or_last(dev):
    def command(*words):
        return output(*words, against=dev.supervisor)

    command("run", "--checkout", "echo 1 > one")
    command("run", "--checkout", "echo 2 > two")
    assert "+2" in run("diff", "--conversation", "last", against=dev.supervisor).stdout
    assert statuses(command("keep", "echo 1 > one")) == {"one": "added"}
    assert command("drop", "last")["branch"] == "agent/echo-2-two"
    assert "is closed" in run("run", "x", "--conversation", "last", against=dev.supervisor).stderr
    assert "no branch of its own" in run("keep", "main", against=dev.supervisor).stderr


@pytest.mark.parametrize("folder", ["node_modules", "tests/[x] y/.venv"])
@pytest.mark.slow
def test_a_folder_of_dependencies_is_work_only_where_the_user_commits_it(dev, folder):
    dev.sh(f"mkdir -p '{folder}'; touch '{folder}/old'; git add -A; git commit -qm vendor")
    script = f"mkdir -p web/node_modules; touch web/node_modules/installed '{folder}/new'"
    assert statuses(dev.call("conversation_keep", **dev.branch_off(script))) == {
        f"{folder}/new": "added"
    }


@pytest.mark.parametrize(
    ("script", "is_kept"),
    [
        ("git switch -q main", False),
        ("git switch -q --detach HEAD~; touch other", False),
        ("git switch -qc further", True),
        ("git branch -m renamed", True),
    ],
)
@pytest.mark.slow
def test_commits_on_a_branch_that_the_agent_has_left_are_not_passed_over(dev, script, is_kept):
    which = dev.branch_off(f"echo 2 > a.txt; git commit -qam work; {script}")
    diff = dev.call("workspace_diff", **which)
    assert ("has left" not in str(diff.get("notes")), "+2" in diff["patch"]) == (is_kept, is_kept)
    said = str(dev.supervisor.result("conversation_keep", **which))
    assert ("has left agent/fix-it" not in said, dev.sh("cat a.txt") == "2") == (is_kept, is_kept)


@pytest.mark.parametrize("what", ["merge", "rebase", "cherry-pick"])
@pytest.mark.slow
def test_the_diff_of_work_that_stopped_at_a_conflict_says_so(dev, what):
    which = dev.branch_off(f"""git switch -qc side; echo 2 > a.txt; git commit -qam side
        git switch -q -; echo 3 > a.txt; git commit -qam work; ! git {what} side""")
    (note,) = dev.call("workspace_diff", **which)["notes"]
    assert f"in the middle of a {what}" in note


@pytest.mark.parametrize(
    ("then", "is_told"),
    [("true", False), ("git reset -q --hard HEAD~", True), ("git switch -qc old HEAD~", True)],
)
@pytest.mark.slow
def test_a_keep_tells_of_the_users_commits_that_come_with_it(dev, then, is_told):
    dev.sh("touch mine; git add mine; git commit -qm mine")
    which = dev.branch_off("echo 2 > a.txt")
    dev.sh(then)
    assert ("commits of yours" in str(dev.call("conversation_keep", **which))) == is_told


@pytest.mark.slow
def test_work_whose_keep_is_taken_back_is_in_the_diff_again(dev):
    which = dev.branch_off("touch new")
    dev.call("conversation_keep", **which)
    assert dev.call("workspace_diff", **which)["files"] == []
    dev.sh("git reset -q --hard HEAD~")
    assert statuses(dev.call("workspace_diff", **which)) == {"new": "added"}


@pytest.mark.parametrize(("to", "is_told"), [("a.txt", False), ("../home/.gitconfig", True)])
@pytest.mark.slow
def test_a_lent_link_that_leads_nowhere_is_named(dev, to, is_told):
    dev.sh(f"echo .env > .worktreeinclude; ln -s {to} .env")
    assert ("cannot read '.env'" in str(dev.call("conversation_new", checkout=True))) == is_told


@pytest.mark.slow
def test_a_file_that_a_sparse_checkout_leaves_out_is_named_with_the_cure(dev):
    dev.sh("mkdir web lib; touch web/w lib/l; git add -A; git commit -qm two")
    dev.sh("git sparse-checkout set web")
    which = {"conversationId": dev.call("conversation_new", checkout=True)["conversationId"]}
    dev.call("file_write", path="lib/l", content="new", **which)
    assert "git sparse-checkout add" in dev.refusal("conversation_keep", **which)
    dev.sh("git sparse-checkout add lib")
    assert statuses(dev.call("conversation_keep", **which)) == {"lib/l": "modified"}
