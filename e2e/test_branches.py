"""From a private repository on a real Gitea to a pull request, with the real agents. Needs root."""

import shutil

import pytest
from playwright.sync_api import expect

from e2e.console import DESK, PHONE, button, go, open_console, press_when_live, watch_for_errors
from e2e.gitea import REPOSITORY, Gitea
from e2e.laptop import PATIENCE, WAYS, Laptop
from supervisor.agent.presets import PRESETS
from tests.support import puppet
from tests.support.running import eventually


def begin(laptop, gitea, **env):
    """A server clones by itself. On a laptop, the user has cloned, and git knows their token."""
    env = laptop.key_for("claude") | laptop.key_for("codex") | env
    shutil.rmtree(laptop.project / ".git")
    if laptop.has_agents_user:
        env = {"SUPERVISOR_REPO": REPOSITORY, "SUPERVISOR_REPO_TOKEN": gitea.token} | env
    else:
        laptop.write(".git-credentials", f"http://dev:{gitea.token}@127.0.0.1:3999\n", 0o600)
        laptop.sh(f"git config --global credential.helper store; git clone -q {REPOSITORY} .")
    return laptop.start('preset = "claude"', '[repo]\nforge = "gitea"', env=env)


def press(page, name):
    button(page.get_by_label("Branch"), name).click()
    page.locator("dialog").get_by_role("button", name=name).click()
    expect(page.locator("dialog")).to_have_count(0)


@pytest.mark.parametrize("way", WAYS)
def test_of_three_one_is_kept_one_published_and_one_dropped(stack, browser, tmp_path, way):
    laptop = Laptop(stack, way)
    gitea = Gitea(stack, laptop)
    supervisor = begin(laptop, gitea)
    tasks = {
        "Make it red": ("claude", "[[run echo red > index.html]] [[serve 5173]]"),
        "Make it blue": ("codex", "[[run echo blue > index.html]] [[serve 5173]]"),
        "Write notes": ("claude", "[[write notes.html]] [[run git add -A && git commit -m n]]"),
    }
    red, blue, notes = three = [
        {"conversationId": supervisor.call("conversation_new", title=t, agent=a)["conversationId"]}
        for t, (a, _) in tasks.items()
    ]
    started = [
        supervisor.call("interaction_start", input=text, **which)
        for which, (_, text) in zip(three, tasks.values(), strict=True)
    ]
    for each in started:
        assert "Done." in supervisor.call("interaction_await", **each)["value"]
    assert puppet.events(supervisor, "question") == []
    assert "sandbox" in str(supervisor.call("interaction_receipt", **started[0])["notes"])
    ports = {view["conversationId"]: view["port"] for view in laptop.views(2)}
    for which, colour in ((red, "red"), (blue, "blue")):
        assert laptop.sh(f"curl -s localhost:{ports[which['conversationId']]}") == f"{colour}\n"

    # The token is in no file and no process that any of them can read.
    search = f"grep -rlsF {gitea.token[:20]} ~ .. {laptop.root} /proc/[0-9]*/environ || true"
    for which in ({}, blue):
        found = supervisor.call("workspace_exec", command=["sh", "-c", search], **which)
        assert found["stdout"] == ""
    assert laptop.sh("git status -s; ls") == "README.md\n"

    page = laptop.page(browser, stack, viewport=DESK)
    errors = watch_for_errors(page)
    open_console(page, supervisor, f"#/c/{red['conversationId']}")
    page.get_by_label("Branch").get_by_text("agent/make-it-red").click()
    expect(page.get_by_label("Branch")).to_contain_text("index.html")
    page.screenshot(path=tmp_path / "branch.png")
    press(page, "Keep")
    assert laptop.sh("git status -s; cat index.html") == "red\n"

    go(page, f"#/c/{blue['conversationId']}")
    button(page.get_by_label("Branch"), "Keep").click()
    button(page.locator("dialog"), "Keep").click()
    expect(page.locator("dialog")).to_contain_text("conflicts with main in 'index.html'")
    page.screenshot(path=tmp_path / "conflict.png")
    button(page.locator("dialog"), "Cancel").click()
    press(page, "Publish")
    expect(page.get_by_role("link", name="Pull request #1")).to_be_visible()
    (pull,) = gitea.of_repository("/pulls")
    assert (pull["title"], pull["draft"]) == ("WIP: Make it blue", True)
    assert "Its receipt: tasks: 1, files changed: 1" in pull["body"]
    laptop.task("[[run echo navy > index.html]]", **blue)
    assert laptop.asked == []
    press(page, "Update")

    supervisor.call("interaction_start", input="[[run echo sky > sky.html]] [[publish]]", **blue)
    assert puppet.question(supervisor)["kind"] == "publish"
    page.set_viewport_size(PHONE)
    expect(page.get_by_text("Push to agent/make-it-blue")).to_be_visible()
    page.screenshot(path=tmp_path / "question.png")
    press_when_live(page, "Allow")
    page.set_viewport_size(DESK)
    eventually(lambda: len(gitea.of_repository("/pulls/1/commits")) == 3, PATIENCE)
    assert len(gitea.of_repository("/pulls")) == 1
    assert len({each["id"] for each in puppet.data(supervisor, "question")}) == 1

    go(page, f"#/c/{notes['conversationId']}")
    for word in ("Kept", "Published", "Done"):
        expect(page.get_by_role("navigation", name="Console")).to_contain_text(word)
    page.screenshot(path=tmp_path / "list.png")
    press(page, "Drop")
    expect(page.get_by_text("Its work is on the branch agent/write-notes")).to_be_visible()
    assert "notes.html" in laptop.sh("git ls-tree agent/write-notes")
    pushed = {each["name"] for each in gitea.of_repository("/branches")}
    assert pushed == {"agent/make-it-blue", "main"}
    go(page, "#/new")
    expect(page.get_by_label("On a branch of its own")).to_be_visible()
    page.screenshot(path=tmp_path / "new.png")
    assert errors == []
    assert gitea.token not in supervisor.log + str(puppet.events(supervisor))


def test_a_protected_branch_is_named_and_nothing_changes(stack):
    laptop = Laptop(stack, WAYS[1])
    gitea = Gitea(stack, laptop)
    gitea.of_repository("/branch_protections", rule_name="agent/*", enable_push=False)
    supervisor = begin(laptop, gitea)
    which = {"conversationId": supervisor.call("conversation_new")["conversationId"]}
    supervisor.call("file_write", path="new", content="x", **which)
    assert "protects that branch" in supervisor.refusal("conversation_publish", **which)
    assert (len(gitea.of_repository("/branches")), gitea.of_repository("/pulls")) == (1, [])
    assert len(supervisor.call("workspace_diff", **which)["files"]) == 1


@pytest.mark.parametrize("name", PRESETS)
def test_each_agent_works_unasked_in_its_checkout_and_cannot_reach_the_others(stack, name):
    laptop = Laptop(stack)
    supervisor = laptop.start(f'preset = "{name}"', env=laptop.key_for(name))
    made, other = (supervisor.call("conversation_new") for _ in range(2))
    which = {"conversationId": made["conversationId"]}
    laptop.task(
        f"[[write {made['folder']}/index.html]] [[run git add -A; git commit -m x]]", **which
    )
    assert laptop.asked == []
    for line in (
        f"ls {laptop.project}/.git",
        f"ls {other['folder']}",
        "touch ../../repository.git/objects/mine",
        "echo x >> .git/config",
    ):
        assert supervisor.call("workspace_exec", command=["sh", "-c", line], **which)["exitCode"]
    supervisor.call("conversation_keep", **which)
    assert laptop.sh("git log -1 --format='%an %s'; ls") == "Dev x\nindex.html\n"
    laptop.task("[[run touch in-your-folder]]")
    assert [each["kind"] for each in laptop.asked] == ["permission"]


def test_on_a_full_disk_nothing_is_kept_by_halves(stack):
    laptop = Laptop(stack)
    laptop.machine.run("mount", "-t", "tmpfs", "-o", "size=2m,uid=65534", "x", laptop.project)
    laptop.sh("git init -q; echo 1 > a; git add a; git commit -qm 1")
    supervisor = laptop.start()
    which = {"conversationId": supervisor.call("conversation_new")["conversationId"]}
    for line in ("yes | head -c 3000000 > z", "head -c 3000000 /dev/urandom > z"):
        supervisor.call("workspace_exec", command=["sh", "-c", f"echo 2 > a; {line}"], **which)
        assert "disk seems to be full" in supervisor.refusal("conversation_keep", **which)
        assert laptop.sh("git status -s --ignored; cat a") == "1\n"
    assert "Its folder stays" in supervisor.call("conversation_close", **which)["notes"][0]
