"""Keeping a conversation's work, compared with plain git, and killed at each step."""

import contextlib
import os
import random
import shutil
import subprocess

import pytest

from tests.repo.developer import FIRST, Developer
from tests.support.running import eventually, is_gone
from tests.workspace.project import statuses

pytestmark = pytest.mark.slow

NAMES = ("a.txt", "b.txt", "c d", "lib", "lib/e", "lib/é", "-f")
# Counts the calls of git, and at one of them kills the supervisor, its worker and itself.
_FATAL_GIT = """#!/bin/sh
if [ -e {fuse} ]; then
    left=$(($(cat {fuse}) - 1)); echo $left > {fuse}
    if [ $left = 0 ]; then rm {fuse}; kill -9 $(cat {fuse}.pid) $PPID $$; fi
fi
exec {git} "$@"
"""


def some_edits(dice, who):
    lines = []
    for _ in range(dice.randint(1, 3)):
        name, word = f"'./{dice.choice(NAMES)}'", f"{who}{dice.randrange(1000)}"
        clear = f"rm -rf {name}" + ("; [ -d lib ] || (rm -f lib; mkdir lib)" * ("lib/" in name))
        lines.append(
            dice.choice(
                [
                    *[f"{clear}; echo {word} > {name}"] * 3,
                    f"rm -rf {name}",
                    f"{clear}; ln -s {word} {name}",
                    f"[ -L {name} ] || [ ! -f {name} ] || chmod +x {name}",
                    *[f"[ ! -f b.txt ] || sed -i {dice.choice('159')}s/.*/{word}/ b.txt"] * 2,
                ]
            )
        )
    return "; ".join(lines)


@pytest.mark.parametrize(("seed", "part"), [(1, ""), (2, ""), (3, "web/site")])
def test_a_keep_gives_what_git_merge_gives_or_changes_nothing(launch, tmp_path, seed, part):
    dice, outcomes = random.Random(seed), set()
    script = f"mkdir -p ./{part}; seq 9 > ./{part}/b.txt; {FIRST}"
    dev = Developer(launch, tmp_path, script, part).serve()
    commit = "git add -A; git commit -qm x --allow-empty"
    for _ in range(10):
        dev.sh("git reset -q --hard; git clean -qfd; git switch -q main")
        steps = [some_edits(dice, "agent"), *[commit] * dice.randrange(2), some_edits(dice, "it")]
        which = dev.branch_off("; ".join(steps))
        for then in (commit, "git add -A", "true"):  # A base that moves, and a dirty folder.
            if dice.random() < 0.5:
                dev.sh(f"{some_edits(dice, 'user')}; {then}", dev.top / part)
        dev.sh(f"mkdir -p ./{part}; touch ./{part}/.keep; git add ./{part}/.keep")
        dev.sh(f"git commit -qm keep --allow-empty ./{part}/.keep")
        if is_detached := dice.random() < 0.1:
            dev.sh("git switch -q --detach")

        theirs, plain = tmp_path / "theirs", tmp_path / "plain"
        work = dev.folder(which).parents[1] if part else dev.folder(which)
        dev.sh(f"rm -rf {theirs} {plain}; git clone -q {work} {theirs}; git clone -q . {plain}")
        dev.sh(f"git --work-tree={work} add -A; git commit -qm x --allow-empty", theirs)
        try:
            dev.sh(f"git fetch -q {theirs}; git merge -q --no-edit FETCH_HEAD", plain)
            touched = dev.sh("git diff -z --name-only --no-renames ORIG_HEAD HEAD", plain)
        except AssertionError:
            touched = None
        dirty = dev.sh("git status -z --no-renames -uall | cut -z -c4-").split("\0")
        is_in_the_way = any(
            f"{one}/".startswith(f"{other}/") or other.startswith(f"{one}/")
            for one in filter(None, (touched or "").split("\0"))
            for other in filter(None, dirty)
        )
        status, before, its = dev.sh("git status -s -uall"), dev.everything(), dev.files(work)

        result = dev.supervisor.result("conversation_keep", **which)
        assert dev.files(work) == its
        if is_detached or touched is None or is_in_the_way:
            assert result.get("isError"), (steps, result)
            assert "Nothing was kept" in result["content"][0]["text"]
            assert dev.everything() == before
        else:
            assert not result.get("isError"), (steps, result)
            tree = "git rev-parse HEAD^{tree}"
            assert dev.sh(tree) == dev.sh(tree, plain)
            assert dev.sh("git status -s -uall") == status
            assert [dev.files().get(path) for path in dirty] == list(map(before[0].get, dirty))
        outcomes.add(bool(result.get("isError")))

        branch = dev.call("conversation_close", **which)["branch"]
        if branch:
            assert dev.sh(f"git diff --stat {branch} $(git fetch -q {theirs}) FETCH_HEAD") == ""
        assert not work.exists()
    assert outcomes == {True, False}


def test_a_conflict_is_named_and_the_agent_can_resolve_it(dev):
    which = dev.branch_off("echo agent > a.txt; echo new > new")
    dev.sh("echo user > a.txt; git commit -qam user")
    assert "conflicts with main in 'a.txt'" in dev.refusal("conversation_keep", **which)
    dev.task("git add -A; git commit -qm x; git fetch -q; git merge origin/main || true", which)
    assert "has conflicts in 'a.txt'" in dev.refusal("conversation_keep", **which)
    dev.task("echo both > a.txt; git commit -qam merged", which)
    assert statuses(dev.call("conversation_keep", **which)) == {"a.txt": "modified", "new": "added"}
    assert (dev.sh("cat a.txt; git status -s"), dev.call("workspace_diff", **which)["files"]) == (
        "both",
        [],
    )
    assert "nothing to keep" in dev.call("conversation_keep", **which)["notes"][0]
    dev.task("echo more > new", which)
    dev.call("conversation_keep", message="Say more", **which)
    assert dev.sh("git log -1 --format='%an: %s'") == "Dev: Say more"


@pytest.mark.parametrize(
    "mine",
    [
        "echo MINE=1 > .env",
        "echo mine > a.txt; git update-index --assume-unchanged a.txt",
        "mkdir .env; touch .env/inner",
    ],
)
def test_a_file_that_git_would_overlook_is_not_overwritten(dev, mine):
    which = dev.branch_off("echo its > a.txt; echo ITS=1 > .env; git add -f .env; git commit -qm x")
    dev.sh(mine)
    before = dev.everything()
    assert "uncommitted, untracked or ignored" in dev.refusal("conversation_keep", **which)
    assert dev.everything() == before


def test_no_hook_runs_be_it_the_users_or_one_that_is_merged(dev, tmp_path):
    hooks = "post-merge post-checkout pre-commit reference-transaction post-index-change"
    write = f"for h in {hooks}; do echo 'touch {tmp_path}/ran' > $d/$h; chmod +x $d/$h; done"
    which = dev.branch_off(f"for d in hooks .git/hooks; do mkdir -p $d; {write}; done")
    dev.sh("git commit -qm moved --allow-empty; git config core.hooksPath hooks")
    dev.call("conversation_keep", **which)
    dev.call("conversation_close", **which)
    assert ((dev.top / "hooks/post-merge").exists(), (tmp_path / "ran").exists()) == (True, False)


@pytest.mark.parametrize("tool", ["conversation_keep", "conversation_close"])
@pytest.mark.parametrize("first", range(1, 9))
def test_after_kill_9_at_any_step_it_is_done_whole_or_not_at_all(developer, tmp_path, tool, first):
    fuse, git = tmp_path / "fuse", tmp_path / "bin/git"
    git.parent.mkdir()
    git.write_text(_FATAL_GIT.format(fuse=fuse, git=shutil.which("git")))
    git.chmod(0o755)
    path = f"{git.parent}:{os.environ['PATH']}"
    dev = developer.serve(PATH=path)
    for step in range(first, 200, 8):
        which = dev.branch_off(f"echo {step} > a.txt; mkdir d{step}; mv b.txt d{step}", str(step))
        dev.sh(f"echo {step} > moved; git add moved; git commit -qm moved; echo {step} > draft")
        running = [dev.supervisor.inspect, *dev.supervisor.inspect.children(True)]
        fuse.with_suffix(".pid").write_text(str(dev.supervisor.process.pid))
        fuse.write_text(str(step))
        with contextlib.suppress(Exception):
            dev.call(tool, **which)
        if fuse.exists():
            break
        eventually(lambda: all(map(is_gone, running)))  # noqa: B023
        dev.serve(PATH=path)
        if tool == "conversation_keep":
            dev.call("interaction_await", **dev.call("interaction_start", input="true", **which))
            assert dev.sh("git status -s") == "?? draft", step
            dev.call(tool, **which)
            where = "HEAD"
        else:
            where = dev.call(tool, **which)["branch"]
        assert dev.sh(f"git show {where}:a.txt {where}:d{step}/b.txt").split()[:2] == [
            str(step),
            "1",
        ]
        assert dev.sh("cat draft; git status -s").split() == [str(step), "??", "draft"]
        subprocess.run(["git", "fsck", "--no-dangling"], cwd=dev.top, check=True)
        dev.sh("seq 9 > b.txt; git add b.txt; git commit -qm again --allow-empty")
    fuse.unlink()
    assert step > 12
