"""What git ignores, git's own data, and what is too large or damaged for a snapshot."""

import asyncio
import subprocess

import pytest

from supervisor.features.workspace.messages import WorkspaceError
from tests.workspace.project import state_of, statuses
from tests.workspace.test_snapshots import COMMIT, notes

pytestmark = pytest.mark.anyio

REPOSITORY = f"git init -qb main; echo 1 > a; git add -A; {COMMIT}"


@pytest.mark.parametrize(
    ("script", "named"),
    [
        ("echo other > .env", "'.env'"),
        ("rm .env", "Deleted while it ran, and in no snapshot: '.env'"),
        ("rm -r .git/info", "'.git/info'"),
        ("chmod 666 a", "permissions changed of 'a'"),
        ("echo 2 > build/deep/file", "'build'"),
        ("mkdir node_modules", "'node_modules'"),
        ("rm -rf .git/objects/*", "no longer read HEAD"),
        ("rm -rf .git/objects/$(git hash-object a | cut -c1-2)/*", "'.git/objects'"),
        ("rm -rf .git", "'.git'"),
        ("mkdir -p .git/hooks; echo x > .git/hooks/pre-commit", "'.git/hooks'"),
        ("git config alias.x '!id'", "'.git/config'"),
        ("git branch -qD spare", "'.git/refs'"),
        (f"{COMMIT} --allow-empty", "HEAD moved from 'main' at"),
        (
            "git init -q --bare ../far; git remote add far ../far; git push -q far main",
            "'far/main'",
        ),
    ],
)
async def test_a_change_that_no_snapshot_holds_is_named(project, script, named):
    work = project()
    work.sh("printf '.env\nbuild' > .gitignore; mkdir -p build/deep; touch .env build/deep/file")
    work.sh(f"{REPOSITORY}; git branch spare; sleep 0.02")
    assert "notes" not in await work.diff(await work.run("git status; cat .env"))
    diff = await work.diff(await work.run(script))
    assert (diff["files"], named in notes(diff)) == ([], True)


async def test_an_undo_after_a_switch_of_branches_gives_the_way_back(project):
    work = project()
    work.sh(f"{REPOSITORY}; git switch -qc other; echo 2 > a; git add a; {COMMIT}")
    work.sh("git switch -q main")
    ident = await work.run("git switch -q other; touch b")
    with pytest.raises(WorkspaceError, match="git switch main"):
        await work.undo(ident)
    work.sh("git switch -q main")
    assert statuses(await work.undo(ident)) == {"b": "deleted"}
    work.sh('test -z "$(git status --porcelain)"')


async def test_an_undo_says_that_a_commit_stands(project):
    work = project()
    work.sh(REPOSITORY)
    undone = await work.undo(await work.run(f"echo 2 > a; git add a; {COMMIT}"))
    assert (statuses(undone), "stands" in notes(undone)) == ({"a": "modified"}, True)


@pytest.mark.parametrize(
    "rules",
    [
        r"printf '.env\n.next/\n/apps/web/out\n/kept' > ../../.gitignore",
        r"printf '*\n!*/\n!kept' > ../../.gitignore",
        r"printf 'web/.env' > ../.gitignore; printf '/apps/web/out/' > ../../.git/info/exclude",
        r"printf '\357\273\277.env\r\nout\r\n' > ../../.git/info/exclude",
        "echo out > ../../mine; git config core.excludesFile mine",
        "echo out > ../../.gitignore; echo '!out' > .gitignore",
        "echo out > .gitignore; git add -f out/a",
        "echo .env > .gitignore; git add -f .env",
        "echo a > ../../.gitignore; mkdir out/.git",
        "echo a > .gitignore; git init -q out; echo b > out/.git/info/exclude",
    ],
)
async def test_in_a_package_of_a_monorepo_git_decides_what_is_ignored(project, rules):
    work = project(name="repo/apps/web")
    files = [".env", ".next/cache", "out/a", "out/b", "kept"]
    work.sh(f"git init -q ../..; mkdir .next out; touch {' '.join(files)}")
    await work.run("true")
    work.sh(rules)

    def is_ignored(path):
        file = work.root / path
        return not subprocess.run(["git", "check-ignore", "-q", file], cwd=file.parent).returncode

    diff = await work.diff(await work.run(f"echo 2 | tee {' '.join(files)}"))
    assert statuses(diff).keys() == {path for path in files if not is_ignored(path)}


async def test_a_change_elsewhere_in_the_repository_is_named(project):
    work = project(name="repo/apps/web")
    work.sh(f"cd ../..; touch b; {REPOSITORY}; sleep 0.02")
    assert ": '../../a'." in notes(await work.diff(await work.run("echo oops > ../../a")))


async def test_a_workspace_that_the_repository_around_it_ignores_is_recorded(project):
    work = project(name="repo/scratch")
    work.sh("git init -q ..; echo scratch > ../.gitignore")
    assert statuses(await work.diff(await work.run("touch a"))) == {"a": "added"}


@pytest.mark.parametrize(
    ("settings", "build"),
    [
        ({"max_folder_mb": 1}, "for n in 1 2 3; do head -c 200000 /dev/zero > $n; done"),
        ({"max_files": 60}, "touch $(seq 35)"),
    ],
)
async def test_a_folder_that_grows_too_large_costs_only_its_own_undo(project, settings, build):
    work = project(**settings)
    work.sh("mkdir src app; cd src; touch $(seq 40); head -c 700000 /dev/zero > data")
    work.sh("echo mine > draft")
    ident = await work.run(f"rm draft src/1; mkdir app/target; cd app/target; {build}")
    undone = await work.undo(ident)
    assert statuses(undone) == {"draft": "added", "src/1": "added"}
    assert "'app/target'" in notes(undone)
    assert statuses(await work.diff(await work.run("touch b"))) == {"b": "added"}
    assert "'app/target'" in work.notices.pop()
    work.sh("rm app/target/*")
    assert statuses(await work.diff(await work.run("touch app/target/c"))) == {
        "app/target/c": "added"
    }
    assert not work.notices


async def test_a_task_with_no_snapshot_says_so_in_its_events(project):
    work = project(max_files=1)
    work.sh("touch a b")
    await work.run("true")
    assert "has no diff or undo" in work.notices[0]


async def test_snapshots_keep_to_their_limit_in_bytes_and_the_oldest_go(project):
    work = project(max_snapshots_mb=2)
    tidying = asyncio.create_task(work.snapshots.run())
    idents = []
    for _ in range(9):
        idents.append(await work.run("head -c 400000 /dev/urandom > a"))
        await work.diff(idents[-1])
        stored = state_of(work.layout.repository / "objects").values()
        assert sum(len(content or b"") for _, content in stored) < 2_000_000
    with pytest.raises(WorkspaceError, match="max_snapshots_mb"):
        await work.diff(idents[0])
    assert statuses(await work.undo(idents[-1])) == {"a": "modified"}
    tidying.cancel()


@pytest.mark.parametrize(
    "damage", [": > $f", "head -c 9 /dev/zero > $f", "truncate -s 9 $f", "rm $f"]
)
@pytest.mark.parametrize("kind", ["blob", "tree", "commit"])
async def test_later_snapshots_are_whole_after_a_power_cut(project, damage, kind):
    first = project()
    first.sh("mkdir d; echo mine > d/a")
    await first.run("true")
    await first.snapshots.close()
    first.sh(
        f"cd {first.layout.repository}; git --git-dir=. cat-file --batch-all-objects --batch-check"
        f"| grep {kind} | cut -c1-40 | sed 's,..,objects/&/,' > ../list; test -s ../list;"
        f"for f in $(cat ../list); do chmod u+w $f; {damage}; done"
    )
    later = project()
    await later.undo(await later.run("echo 2 > d/a"))
    assert (later.root / "d/a").read_text() == "mine\n"
