"""A developer's repository, with a supervisor whose agent runs each prompt as a shell script."""

import subprocess
from pathlib import Path

from tests.support.running import clean_environment
from tests.workspace.project import state_of

IDENTITY = "[user]\nname = Dev\nemail = dev@site.test\n[init]\ndefaultBranch = main\n"
FIRST = """
    git init -q; echo one > a.txt; seq 9 > b.txt; printf '.env\\nbuild/\\n' > .gitignore
    git add -A; git commit -qm first"""


class Developer:
    """`script` makes the repository at `top`. The project is `part` of it."""

    def __init__(self, launch, root, script=FIRST, part=""):
        self._launch, self.part = launch, part
        self.home, self.top, self.service = (root / name for name in ("home", "app", "service"))
        for folder in (self.home, self.top, self.service):
            folder.mkdir(parents=True)
        (self.home / ".gitconfig").write_text(IDENTITY)
        self.env = {"HOME": str(self.home), "XDG_CONFIG_HOME": "", "GIT_CONFIG_NOSYSTEM": "1"}
        self.sh(script)

    def sh(self, script, cwd=None):
        done = subprocess.run(
            ["sh", "-ec", script],
            cwd=cwd or self.top,
            env=clean_environment() | self.env,
            capture_output=True,
            errors="replace",
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def serve(self, more="", agent=None, **env):
        """`agent` is that table, and `more` are further tables."""
        agent = agent or '[agent]\nkind = "command"\ncommand = ["sh", "-ec", "{input}"]\n'
        settings = f'{agent}cwd = "{self.top / self.part}"\n[workspace]\n{more}'
        self.supervisor = self._launch(settings, self.service, env=self.env | env).ready()
        self.call, self.refusal = self.supervisor.call, self.supervisor.refusal
        return self

    def branch_off(self, script=None, title="Fix it", **more):
        """A conversation with a checkout, as the arguments that name it."""
        made = self.call("conversation_new", checkout=True, title=title, **more)
        which = {"conversationId": made["conversationId"]}
        if script:
            self.task(script, which)
        return which

    def task(self, script, which=None):
        started = self.call("interaction_start", input=script, **(which or {}))
        return self.call("interaction_await", **started)["value"].strip()

    def row(self, which, **more):
        rows = self.call("conversation_list", **more)["conversations"]
        return next(row for row in rows if row["conversationId"] == which["conversationId"])

    def folder(self, which):
        return Path(self.row(which)["folder"])

    def files(self, folder=None):
        """Everything but git's own."""
        found = state_of(folder or self.top)
        return {path: each for path, each in found.items() if path.split("/")[0] != ".git"}

    def everything(self):
        """What a refusal must leave as it was."""
        return self.files(), self.sh("git for-each-ref; git ls-files --stage; cat .git/HEAD")
