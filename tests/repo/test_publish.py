"""Publishing a conversation's work to a stand-in forge, by the user and by the agent."""

import contextlib
import json
import sys
from urllib.parse import parse_qsl, urlsplit

import httpx
import psutil
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from supervisor.features.repo.forges import forge_of
from supervisor.settings.repo import RepoSettings
from tests.support import puppet
from tests.support.forge import PATH, TOKEN, Forge
from tests.support.running import eventually, is_gone

pytestmark = pytest.mark.slow

BRANCH = "agent/fix-it"
KINDS = ("github", "gitlab")
NAMES = st.from_regex(r"[a-z0-9][a-z0-9_-]{0,8}", fullmatch=True)
FORMS = ("https://{}/{}", "https://{}/{}.git/", "git@{}:{}.git", "{}:/{}", "ssh://git@{}:22/{}.git")
_CALL_PUBLISH = """
import json, os, urllib.request
params = {"name": "repo_publish", "arguments": {"title": "By the agent", "body": "Why it is."}}
body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
headers = {"dc-agent-mcp": os.environ["SUPERVISOR_MCP_SECRET"], "content-type": "application/json"}
post = urllib.request.Request(os.environ["SUPERVISOR_MCP_URL"], body.encode(), headers)
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
print(json.load(opener.open(post))["result"]["content"][0]["text"])
"""
CALL_PUBLISH = f"{sys.executable} -S -c '{_CALL_PUBLISH}'"


@pytest.fixture
def forge(request, developer, tmp_path, closing):
    """It has the developer's first commit, and is their origin."""
    forge = closing(Forge(tmp_path / "forge", getattr(request, "param", "github")))
    developer.sh(f"git remote add origin {forge.url}; git push -q {forge.bare} main")
    return forge


@pytest.fixture
def dev(developer, forge):
    return serve(developer, forge)


def serve(developer, forge, token=TOKEN, more=""):
    return developer.serve(f'[repo]\nforge = "{forge.kind}"\n{more}', SUPERVISOR_REPO_TOKEN=token)


def publish(dev, which, **more):
    return dev.call("conversation_publish", **which, **more)


def refusal(dev, forge, which):
    """What a publish says that fails, holds no token, and changes nothing."""

    def everything():
        own = dev.sh("git rev-parse HEAD; git status -s", dev.folder(which))
        return dev.everything(), own, dev.row(which).get("url"), forge.refs(), repr(forge.pulls)

    before = everything()
    said = dev.refusal("conversation_publish", **which)
    assert everything() == before
    assert "made-up" not in said + dev.supervisor.log
    return said


def has(said, *parts):
    __tracebackhide__ = True
    assert not [part for part in parts if part not in said], said
    return True


def add_as_somebody_else(forge, branch, onto):
    who = ("-c", "user.name=Other", "-c", "user.email=other@site.test")
    commit = forge.git(*who, "commit-tree", "-m", "theirs", "-p", onto, f"{onto}^{{tree}}")
    forge.git("update-ref", f"refs/heads/{branch}", commit)
    return commit


@given(
    st.sampled_from(["github.com", "gitlab.com", "codeberg.org"]),
    st.sampled_from(FORMS),
    st.lists(NAMES, min_size=2, max_size=4).map("/".join),
)
def test_every_form_of_an_address_gives_the_same_forge(host, form, path):
    found = forge_of(form.format(host, path), RepoSettings())
    name = {"github.com": "GitHub", "gitlab.com": "GitLab", "codeberg.org": "Gitea"}[host]
    assert (found.name, found.origin, found.path) == (name, f"https://{host}", path)


@given(
    st.sampled_from(["github.com.site.test", "mygithub.com", "site.test"]), st.sampled_from(FORMS)
)
def test_another_host_is_a_forge_only_if_the_settings_say_so(host, form):
    assert forge_of(address := form.format(host, PATH), RepoSettings()) is None
    assert forge_of(address, RepoSettings(forge="gitlab")).origin == f"https://{host}"


@given(st.lists(st.sampled_from(["https://", "ssh://", *"/:@[]a.", "::1"]) | st.text(max_size=2)))
@example(["git@[::1]:team/app"])
@example(["https://[/team/app"])
def test_any_address_gives_a_forge_or_none(parts):
    found = forge_of("".join(parts), RepoSettings(forge="github"))
    assert found is None or found.by_hand("a", "b").startswith(("http://", "https://"))


@pytest.mark.parametrize("forge", KINDS, indirect=True)
def test_it_opens_one_draft_and_then_updates_that_around_a_persons_edits(dev, forge):
    forge.add(BRANCH, "main", "Closed long ago", is_open=False)
    dev.sh("git branch private; git tag -am v1 v1; git config push.followTags true")
    before = dev.everything()
    which = dev.branch_off("echo 2 > a.txt; git commit -qam mine; git tag -am x x; echo n > new")
    first = publish(dev, which, body=f"Why.\n/merge\n{TOKEN}")
    pull = forge.pulls[1]
    assert (pull.branch, pull.target, pull.is_draft) == (BRANCH, "main", True)
    assert (pull.title.removeprefix("Draft: "), forge.commands) == ("Fix it", [])
    assert (pull.body[:5], TOKEN in pull.body) == ("Why.\n", False)
    assert pull.body.endswith("Its receipt: tasks: 1, files changed: 2.")
    assert forge.refs() == {"main": dev.sh("git rev-parse main"), BRANCH: first["commit"]}
    assert first["url"] == dev.row(which)["url"]
    assert first["url"].endswith(("/app/pull/2", "/app/-/merge_requests/2"))

    fork = forge.add(BRANCH, "main", "From a fork", owner="other")
    pull.body = f"Above.\n{pull.body}\n\nBelow.".replace("\n", "\r\n")  # As a browser sends it.
    assert dev.task("git status -s; echo more > third", which) == ""
    assert publish(dev, which, title="Better")["url"] == first["url"]
    assert (len(forge.pulls), fork.body, pull.is_draft) == (3, None, True)
    assert has(pull.body, "Above.", "Why.", "Below.")
    assert (pull.title.removeprefix("Draft: "), pull.body.count("receipt")) == ("Better", 1)
    assert pull.body.endswith("tasks: 2, files changed: 3.")
    assert forge.git("log", "--format=%s", BRANCH).split("\n")[:3] == ["Better", "Fix it", "mine"]

    pull.title, pull.is_draft = "Ready", False
    publish(dev, which, title="Best")
    assert (pull.title, pull.is_draft) == ("Best", False)
    assert dev.everything() == before


def test_where_there_are_no_drafts_it_opens_an_ordinary_one_and_says_so(dev, forge):
    forge.has_drafts = False
    published = publish(dev, dev.branch_off("echo 2 > a.txt"))
    assert [each.is_draft for each in forge.pulls] == [False]
    assert "no draft" in published["notes"][0]


@pytest.mark.parametrize("forge", ["gitlab"], indirect=True)
def test_the_users_own_login_pushes_and_if_the_api_refuses_it_a_page_is_named(developer, forge):
    (developer.home / ".git-credentials").write_text(forge.origin.replace("//", f"//me:{TOKEN}@"))
    developer.sh("git config --global credential.helper store")
    dev = serve(developer, forge, token="")
    which = dev.branch_off("echo 2 > a.txt")
    forge.faults["GET"] = 403, {"error": "insufficient_scope"}
    published = publish(dev, which)
    page = urlsplit(published["url"])
    assert (page.path, forge.pulls) == (f"/{PATH}/-/merge_requests/new", [])
    assert [value for _, value in parse_qsl(page.query)] == [BRANCH, "main"]
    assert has(published["notes"][0], "No pull request", "SUPERVISOR_REPO_TOKEN")
    forge.faults.clear()
    assert publish(dev, which)["url"].endswith("/merge_requests/1")


def test_an_unknown_forge_gives_the_page_that_the_push_offers(developer, forge):
    forge.hook(f"echo Open one at; echo '  {forge.origin}/{PATH}/pull/new/{BRANCH}'")
    dev = developer.serve(SUPERVISOR_REPO_TOKEN=TOKEN)
    published = publish(dev, dev.branch_off("echo 2 > a.txt"))
    assert (published["url"], forge.pulls) == (f"{forge.origin}/{PATH}/pull/new/{BRANCH}", [])
    assert "[repo] forge" in published["notes"][0]


def test_with_no_remote_it_says_how_to_add_one_and_a_plain_path_will_do(dev, forge):
    dev.sh("git remote remove origin")
    which = dev.branch_off("echo 2 > a.txt")
    assert has(refusal(dev, forge, which), "no remote", "git remote add")
    dev.sh(f"git remote add backup ../forge/{PATH}.git")
    published = publish(dev, which)
    assert (published["url"], forge.git("show", f"{BRANCH}:a.txt")) == (None, "2")


def test_it_forces_over_its_own_commits_and_never_over_somebody_elses(dev, forge):
    which = dev.branch_off("echo 2 > a.txt; git commit -qam mine")
    publish(dev, which)
    dev.task("git commit -q --amend -m amended", which)
    own = publish(dev, which)["commit"]
    assert forge.git("log", "--format=%s", BRANCH).split() == ["amended", "first"]
    theirs = add_as_somebody_else(forge, BRANCH, own)
    dev.task("echo 3 > a.txt", which)
    assert has(refusal(dev, forge, which), "somebody else", f"git merge {theirs[:12]}")
    dev.task(f"git commit -qam more; git merge -q --no-edit {theirs[:12]}", which)
    publish(dev, which)
    dev.task("git commit -q --amend -m merged", which)
    assert theirs in forge.git("rev-list", publish(dev, which)["commit"])
    dev.task(f"git reset -q --soft {own}; git commit -qm squashed", which)
    assert "somebody else" in refusal(dev, forge, which)


@pytest.mark.parametrize("how", ["merge --no-ff --no-commit", "merge --squash", "cherry-pick -n"])
@pytest.mark.parametrize("then", ["true", f"git push -q origin :{BRANCH}"])
def test_work_that_was_merged_in_any_way_is_not_published_again(dev, forge, tmp_path, how, then):
    which = dev.branch_off("echo 2 > a.txt")
    publish(dev, which)
    dev.sh(f"""git clone -q {forge.bare} {tmp_path}/other; cd {tmp_path}/other
        echo 1 > theirs; git add theirs; git commit -qm theirs
        git {how} origin/{BRANCH}; git commit -qm merged; git push -q origin main; {then}""")
    forge.pulls[0].is_open = False
    assert "nothing to publish" in refusal(dev, forge, which)
    dev.sh(f"git pull -q {forge.bare} main")
    dev.task("git fetch -q; git merge -q --no-edit origin/main; test -e theirs", which)
    assert "nothing to publish" in refusal(dev, forge, which)
    dev.task("touch more", which)
    publish(dev, which)
    assert [each.is_open for each in forge.pulls] == [False, True]


def test_taking_every_change_back_still_reaches_the_published_branch(dev, forge):
    which = dev.branch_off("echo 2 > a.txt")
    publish(dev, which)
    dev.task("echo one > a.txt", which)
    publish(dev, which)
    assert (forge.git("show", f"{BRANCH}:a.txt"), len(forge.pulls)) == ("one", 1)


def test_a_name_that_is_taken_on_the_remote_is_left_alone_even_at_the_last_moment(dev, forge):
    which = dev.branch_off("echo 2 > a.txt")
    theirs = add_as_somebody_else(forge, BRANCH, "main")
    forge.watch = lambda step: step == "GET" and forge.git("branch", f"{BRANCH}-2", theirs)
    assert has(dev.refusal("conversation_publish", **which), "changed just now", "Try again")
    forge.watch = lambda step: None
    assert publish(dev, which)["branch"] == forge.pulls[0].branch == f"{BRANCH}-3"
    assert [forge.refs()[name] for name in (BRANCH, f"{BRANCH}-2")] == [theirs, theirs]


def test_no_change_and_a_lent_file_in_any_commit_are_refused(dev, forge):
    dev.sh("echo .env > .worktreeinclude; echo SECRET=1 > .env")
    which = dev.branch_off()
    assert "nothing to publish" in refusal(dev, forge, which)
    dev.task("git add -f .env; git commit -qm oops; git rm -q --cached .env; touch new", which)
    assert has(refusal(dev, forge, which), "'.env'", ".worktreeinclude", "every commit")


@pytest.mark.parametrize("token", ["made-up-wrong-token", "made-up-pasted-token…"])
def test_a_wrong_token_is_named_by_git_or_else_by_the_api(developer, forge, token):
    dev = serve(developer, forge, token)
    which = dev.branch_off("echo 2 > a.txt")
    assert has(refusal(dev, forge, which), "did not let us in", "token in SUPERVISOR_REPO_TOKEN")
    forge.is_private = False
    assert has(refusal(dev, forge, which), "Nothing was pushed", "SUPERVISOR_REPO_TOKEN")
    forge.is_private = True
    dev.sh("git config --global credential.helper store")
    assert has(refusal(dev, forge, which), "did not let us in", "if git has no credential helper")


def test_each_failure_of_git_names_its_cause_and_cure_whatever_the_branch_is_called(dev, forge):
    which = dev.branch_off("echo 2 > a.txt", "Fix protected routes")
    forge.hook("echo 'error: GH006: Protected branch update failed'; false")
    assert has(refusal(dev, forge, which), "protects that branch", "Let agent/*")
    forge.hook(f"echo 'Ticket not found for {TOKEN}'; false")
    assert has(refusal(dev, forge, which), "rejected the push", "Mend", "Ticket not found")
    forge.hook("true")
    forge.may_push = False
    assert has(refusal(dev, forge, which), "did not let us in", "may write")
    forge.may_push = True
    for status, words in ((429, "limits how often"), (503, "is down")):
        forge.faults["push"] = status, b""
        assert has(refusal(dev, forge, which), words, "Try again")
    forge.faults.clear()
    with forge.down():
        assert has(refusal(dev, forge, which), "cannot be reached", "when it is back")
    assert publish(dev, which)["branch"] == "agent/fix-protected-routes"


@pytest.mark.parametrize("forge", KINDS, indirect=True)
def test_each_failure_of_the_api_names_its_cause_and_cure(dev, forge):
    which = dev.branch_off("echo 2 > a.txt")
    for fault, *words in (
        (forge.rate_limit(), "limits how often", "Try again in"),
        ((502, b"<html>Bad gateway"), "is down", "when it is back"),
        ((401, {"message": f"Not {TOKEN}"}), "refused the token", "SUPERVISOR_REPO_TOKEN"),
        ((200, b"<html>Sign in"), "does not answer as", "api_url"),
    ):
        forge.faults = {"GET": fault}
        assert has(refusal(dev, forge, which), "Nothing was pushed", *words)
    forge.faults = {"POST": forge.rate_limit()}
    said = dev.refusal("conversation_publish", **which)
    assert has(said, f"{BRANCH} is pushed", "limits how often", f"open it at {forge.origin}")
    forge.faults, pushed = {}, forge.refs()[BRANCH]
    assert (publish(dev, which)["commit"], len(forge.pulls)) == (pushed, 1)


def test_the_agent_asks_first_and_only_what_was_shown_is_pushed(dev, forge):
    def ask(which):
        started = dev.call("interaction_start", input=CALL_PUBLISH, **which)
        return started, puppet.question(dev.supervisor)

    def answer(started, question, option):
        dev.call("question_answer", id=question["id"], option=option)
        return dev.call("interaction_await", **started)["value"]

    assert "only they can push" in dev.task(CALL_PUBLISH)
    which = dev.branch_off("echo 2 > a.txt; git commit -qam mine; touch supervisor.toml")
    assert has(answer(*ask(which), "deny"), "nothing was pushed", "Do not try another way")
    assert (list(forge.refs()), forge.pulls) == (["main"], [])

    started, question = ask(which)
    shown = question["detail"]
    assert (question["kind"], list(forge.refs())) == ("publish", ["main"])
    assert has(shown, f"{BRANCH} at {forge.url}", "into main", " mine", "can run", "Why it is.")
    dev.sh("echo unseen > later; git add -A; git commit -qm later", dev.folder(which))
    published = json.loads(answer(started, question, "allow"))
    assert forge.refs()[BRANCH] == published["commit"]
    assert has(shown, *forge.git("log", "--format=%h %s", f"main..{BRANCH}").split("\n"))
    assert forge.git("diff", "--name-only", "main", BRANCH).split() == ["a.txt", "supervisor.toml"]
    assert [each.title for each in forge.pulls] == ["By the agent"]
    publish(dev, which)
    assert forge.git("show", f"{BRANCH}:later") == "unseen"


def test_after_kill_9_at_any_step_a_second_publish_does_it_all(dev, forge):
    which = dev.branch_off()
    for number, fatal in enumerate(("after push", "after POST", "fetch", "push", "after PATCH")):
        running = []

        def kill(step, fatal=fatal, running=running):
            if step == fatal and not running:
                running += dev.supervisor.inspect, *dev.supervisor.inspect.children(True)
                for process in running:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()

        (dev.folder(which) / f"file-{number}").write_text(fatal)
        forge.watch = kill
        with pytest.raises(httpx.TransportError):
            publish(dev, which)
        eventually(lambda running=running: all(map(is_gone, running)))
        (mirror,) = dev.supervisor.state_dir.parent.glob("*-checkouts/repository.git")
        (mirror / f"refs/conversations/{which['conversationId']}.lock").touch()  # Git died in it.
        serve(dev, forge)
        if fatal != "after push":  # The next round finds a branch with no pull request.
            assert publish(dev, which)["commit"] == forge.refs()[BRANCH]
            assert dev.sh("git status -s", dev.folder(which)) == ""
    assert len(forge.git("diff", "--name-only", "main", BRANCH).split()) == 5
    assert (list(forge.refs()), len(forge.pulls)) == ([BRANCH, "main"], 1)


def test_a_lent_file_may_be_the_same_as_an_example_that_is_not_pushed_yet(dev, forge):
    dev.sh("echo PORT=1 | tee .env > .env.example; echo .env > .worktreeinclude")
    dev.sh("git add -A; git commit -qm example")
    which = dev.branch_off("echo 2 > a.txt")
    assert publish(dev, which)["branch"] == BRANCH
    dev.task("git add -f .env; git commit -qm oops", which)
    assert "'.env', or a copy" in refusal(dev, forge, which)


@pytest.mark.parametrize("url", ["~/bare.git", "../home/bare.git", "file://$HOME/bare.git"])
def test_a_remote_on_this_machine_is_found_as_git_finds_it(developer, url):
    developer.sh(f'git clone -q --bare . ~/bare.git; git remote add origin "{url}"')
    dev = developer.serve()
    published = publish(dev, dev.branch_off("echo 2 > a.txt"))
    assert published["commit"] in dev.sh(f"git ls-remote origin {BRANCH}")
