"""Which files a sandbox is shown, as bwrap's options. e2e/ runs them."""

import itertools
import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor import Settings
from supervisor.features.sandbox.layout import Layout
from supervisor.features.sandbox.mounts import Mounts, remove
from supervisor.features.sandbox.repository import repository_of
from supervisor.runtime.errors import SettingsError
from supervisor.runtime.launch import Launch
from supervisor.runtime.sandbox import Occupant


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in ("home/project", "home/.ssh", "home/other"):
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", os.defpath)
    return tmp_path / "home"


def git(folder, line):
    who = "git -c user.name=D -c user.email=d@site.test -c protocol.file.allow=always"
    subprocess.run(line.replace("git ", f"{who} "), shell=True, cwd=folder, check=True)


def layout_of(home, folder="project", **table):
    agent = {"preset": "claude", "cwd": home / folder}
    return Layout(Settings(agent=agent, sandbox=table, state_dir=home.parent / "state"))


def shown(home, folder="project", **env):
    """How each path of the user's home folder is mounted."""
    launch = Launch("agent", (), env={"HOME": str(home), "PATH": os.environ["PATH"], **env})
    options = layout_of(home, folder).blueprint(
        None, Occupant("main", "claude", None, launch, launch, None)
    )[0]
    return {
        str(Path(source).relative_to(home)): {"--bind": "write", "--ro-bind": "read"}[option]
        for option, source in itertools.pairwise(options)
        if option in ("--bind", "--ro-bind") and Path(source).is_relative_to(home)
    }


def test_a_part_of_a_repository_gets_all_of_it_but_what_runs_programs(home):
    git(home / "project", "git init -q; mkdir part")
    assert shown(home, "project/part") == {
        **dict.fromkeys(("project", "project/.git"), "write"),
        **dict.fromkeys(("project/.git/config", "project/.git/hooks"), "read"),
    }


def test_a_repository_of_dotfiles_does_not_open_the_home_folder(home):
    git(home, "git init -q")
    assert shown(home) == {"project": "write"}


def test_a_linked_work_tree_gets_its_repository_and_no_other_work_tree(home):
    git(
        home / "other",
        "git init -q; git commit -qm 1 --allow-empty; git worktree add -q ../project",
    )
    git(home / "other", "git worktree add -q ../third")
    found = shown(home)
    assert (found["other/.git"], "other" in found, "third" in found) == ("write", False, False)
    for name in ("config", "hooks", "worktrees/project/commondir", "worktrees/third"):
        assert found[f"other/.git/{name}"] == "read"
    assert found["project/.git"] == "read"


@pytest.mark.parametrize("planted", ["echo 'gitdir: ../other/.git' > .git", "ln -s ../other/.git"])
def test_a_git_folder_that_the_agent_has_named_is_not_shown(home, planted):
    git(home / "other", "git init -q")
    git(home / "project", planted)
    assert shown(home) == {"project": "write"}


def test_a_link_in_place_of_the_hooks_is_not_followed(home):
    git(home / "project", "git init -q; rm -r .git/hooks; ln -s ../../.ssh .git/hooks")
    assert not [name for name in shown(home) if ".ssh" in name or "hooks" in name]


def test_a_link_in_place_of_the_submodules_leads_us_into_no_other_repository(home):
    git(home / "other", "git init -q; git commit -qm 1 --allow-empty; git worktree add -q ../third")
    git(home / "project", "git init -q; ln -s ~/other/.git/worktrees .git/modules")
    assert repository_of(home / "project", [home]).forbidden() == [home / "project/.git/commondir"]


def test_the_home_folder_on_path_shows_nothing(home):
    assert shown(home, PATH=f"{home}:{home.parent}:.:relative") == {"project": "write"}


def test_a_linked_program_brings_its_package_and_not_its_neighbours(home):
    git(home, "mkdir -p .local/bin tools/node_modules/a dotfiles; touch tools/node_modules/a/x")
    git(
        home, "touch dotfiles/y dotfiles/key; cd .local/bin; ln -s ~/tools/*/a/x ../../dotfiles/y ."
    )
    found = shown(home, PATH=f"{home}/.local/bin")
    assert found.keys() == {"project", ".local/bin", "tools/node_modules", "dotfiles/y"}


@pytest.mark.parametrize(("env", "login"), [({}, "write"), ({"ANTHROPIC_API_KEY": "k"}, None)])
def test_of_the_agents_own_folder_only_settings_and_a_needed_login_are_shown(home, env, login):
    git(
        home,
        "mkdir -p moved/projects moved/skills; cd moved; touch settings.json .credentials.json",
    )
    found = shown(home, CLAUDE_CONFIG_DIR=str(home / "moved"), **env)
    assert found.pop("moved/.credentials.json", None) == login
    assert found == {"project": "write", "moved/settings.json": "read", "moved/skills": "read"}


def test_git_gets_the_users_name_and_none_of_their_credentials(home):
    settings = '[user]\nname = "A \\"B\\" C"\n[http]\nextraHeader = hunter2\n[alias]\nx = !y\n'
    (home / ".gitconfig").write_text(settings)
    git(
        home / "project",
        "git init -q; git config core.excludesFile ~/.ssh/key; echo hunter2 > ~/.ssh/key",
    )
    layout_of(home).refresh()
    folder = home.parent / "state/sandboxes/git"
    name = subprocess.check_output(["git", "config", "-f", folder / "config", "user.name"])
    assert name == b'A "B" C\n'
    assert not [file for file in folder.iterdir() if "hunter2" in file.read_text()]


def test_outside_nothing_is_run_from_where_the_agent_can_write(home):
    git(home, "mkdir project/bin bin; ln -s project/bin linked; ln -s ~/bin project/away")
    entries = [home / name for name in ("project/bin", "linked", "project/away", "bin")]
    launch = Launch("npx", (), env={"PATH": os.pathsep.join([*map(str, entries), ".", ""])})
    assert layout_of(home).safe_outside(launch).env["PATH"] == str(home / "bin")


@pytest.mark.parametrize(
    ("path", "why"),
    [
        ("absent", "is not there"),
        (".", "whole home folder"),
        ("project/link", "could change"),
        ("../state", "supervisor's state"),
    ],
)
@pytest.mark.parametrize("key", ["read", "write"])
def test_a_path_that_cannot_be_shown_is_refused_with_the_cure(home, key, path, why):
    (home / "project/link").symlink_to(home / "other")
    (home.parent / "state").mkdir()
    with pytest.raises(SettingsError, match=f"sandbox.{key}: .*{why}"):
        layout_of(home, **{key: [home / path]})


def test_a_part_of_the_project_that_is_listed_to_read_is_read_only(home):
    (data := home / "project/data").mkdir()
    assert f"--ro-bind {data} {data}" in " ".join(
        layout_of(home, read=[data]).blueprint(None, None)[0]
    )


@pytest.mark.parametrize(
    ("line", "needed"),
    [
        ("git init -q --separate-git-dir ../other/git", "other/git"),
        ("git init -q ../other; git clone -q --shared ../other . 2>&1", "other/.git/objects"),
    ],
)
def test_what_git_needs_elsewhere_is_named_until_it_is_listed(home, line, needed):
    git(home / "project", line)
    assert layout_of(home).unseen_repository() == home / needed
    assert layout_of(home, read=[home / "other"]).unseen_repository() is None


def test_the_home_folder_is_refused_as_the_project(home):
    with pytest.raises(SettingsError, match="whole home folder"):
        layout_of(home, ".")


def test_only_an_agent_that_we_run_for_each_conversation_can_have_one():
    with pytest.raises(ValueError, match="is for the kinds"):
        Settings(sandbox={})


STEPS = st.lists(st.sampled_from(["a", "b", "..", "up", "far", "loop", "absent"]), max_size=5)


@given(STEPS)
def test_a_path_is_resolved_as_the_kernel_does(tmp_path, steps):
    if not (tmp_path / "a").exists():
        git(tmp_path, f"mkdir -p a/b; ln -s .. a/up; ln -s {tmp_path}/a/b far; ln -s loop loop")
    path = tmp_path.joinpath(*steps)
    if path.exists():
        assert Mounts([], [], None).resolve(path) == path.resolve()
    elif "absent" not in steps and ".." not in steps:
        assert Mounts([], [], None).resolve(path) is None


def test_a_read_only_tree_is_removed_and_no_link_in_it_is_followed(home):
    git(
        home, "mkdir -p cache/a/b; ln -s ~/other cache/a/link; touch other/kept; chmod -R a-w cache"
    )
    git(home, "mkdir -p cache-deep/" + "d/" * 1100)
    remove(home / "cache-deep")
    remove(home / "cache")
    assert ((home / "cache").exists(), (home / "other/kept").exists()) == (False, True)
