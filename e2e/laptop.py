"""A developer's machine, with a home folder and a repository, cabled to a stand-in internet.

The supervisor runs there as an ordinary user, or as root with `[agent] user`.
"""

import contextlib
import pwd
import shlex
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

from e2e.agents import PROGRAMS, base_url
from e2e.internet import Internet
from e2e.scripted_model import ScriptedModel
from supervisor.agent.presets import PRESETS
from tests.support.running import eventually

NOBODY = pwd.getpwnam("nobody")
WAYS = ("as an ordinary user", "with an agent's user")
TOKEN, KEY = "the-owners-token-of-this-test", "sk-the-model-key-of-this-test-0123"
PATIENCE = 90
BECOME = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]


class Laptop:
    def __init__(self, stack, way=WAYS[0]):
        self.has_agents_user = way == WAYS[1]
        self.root = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        self.root.chmod(0o755)
        self.internet = stack.enter_context(contextlib.closing(Internet(self.root)))
        self.machine = self.internet.machine
        self._open_way_to(Path(sys.base_prefix))
        with self.machine.entered():
            self.model = stack.enter_context(ScriptedModel())
        self.home, self.service = self.root / "home", self.root / "service"
        self.project = self.home / "project"
        for folder in (self.project, self.service):
            folder.mkdir(parents=True)
        self.state = self.service / "state" if self.has_agents_user else self.home / "state"
        # This is where an agent finds the user's own settings for it.
        self.agents_home = self.service / "state-agent" if self.has_agents_user else self.home
        self.agents_home.mkdir(exist_ok=True)
        self.give(self.home, self.agents_home)
        node = Path(shutil.which("node")).parent
        self.env = {
            "HOME": str(self.home),
            "PATH": f"{PROGRAMS}:{node}:/usr/bin:/bin",
            "SUPERVISOR_TOKEN": TOKEN,
            **dict.fromkeys(("CURL_CA_BUNDLE", "PIP_CERT", "SSL_CERT_FILE"), self.authority),
            **dict.fromkeys(("NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO"), self.authority),
        }
        self.write(".ssh/id_ed25519", "a dummy private key")
        self.write(self.agents_home / ".gitconfig", "[user]\nname = Dev\nemail = dev@site.test")
        self.sh(
            "git init -q && git -c user.name=D -c user.email=d@site.test commit -qm 1 --allow-empty"
        )

    @property
    def authority(self):
        return str(self.internet.authority)

    def give(self, *paths):
        subprocess.run(["chown", "-hR", f"{NOBODY.pw_uid}:{NOBODY.pw_gid}", *paths], check=True)

    def write(self, name, text, mode=0o644):
        """A file of the user's."""
        (file := self.home / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(mode)
        self.give(file, *(each for each in file.parents if each.is_relative_to(self.agents_home)))
        return file

    def command(self, line):
        """It runs `line` as the user, in the project, and outside any sandbox."""
        variables = (f"{name}={value}" for name, value in self.env.items() if "TOKEN" not in name)
        shell = ["env", "-i", f"--chdir={self.project}", *variables, "sh", "-ec", line]
        return self.machine.command(*BECOME, *shell)

    def sh(self, line):
        done = subprocess.run(self.command(line), capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def page(self, browser, stack, **options):
        """A page of a Chromium that runs on the laptop."""
        entering = shlex.join(self.machine.command(shutil.which("chromium")))
        (program := self.root / "chromium").write_text(f'#!/bin/sh\nexec {entering} "$@"')
        program.chmod(0o755)
        flags = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE *.localhost"]
        # With a profile, as a private window has no notifications.
        context = browser.browser_type.launch_persistent_context(
            self.root / "profile", executable_path=program, args=flags, **options
        )
        stack.callback(context.close)
        context.set_default_timeout(60_000)
        return context.pages[0]

    def key_for(self, name):
        preset = PRESETS[name]
        url = base_url(preset, self.model)
        return {preset.key_variables[0]: KEY, preset.base_url_variable: url}

    def serve(self, agent='preset = "demo"', more="", env=None, **options):
        """`agent` is the body of that table. It does not wait for the supervisor."""
        user = 'user = "nobody"\n' if self.has_agents_user else ""
        settings = f'state_dir = "{self.state}"\n[agent]\ncwd = "{self.project}"\n{user}'
        through = ["env", "-i", *(f"{k}={v}" for k, v in (self.env | (env or {})).items())]
        if self.has_agents_user:
            through += [f"HOME={self.root}/roots-home"]
        else:
            through += BECOME
        self.supervisor = self.machine.supervisor(
            self.service,
            f"{settings}{agent}\n{more}",
            env={"SUPERVISOR_TOKEN": TOKEN},
            through=through,
            **options,
        )
        return self.supervisor

    def start(self, *arguments, **options):
        supervisor = self.serve(*arguments, **options).listening()
        agent = eventually(lambda: (now := supervisor.agent())["state"] != "loading" and now, 120)
        assert agent["state"] == "ready", supervisor.log
        return supervisor

    def exec(self, line):
        """What a shell in `main`'s sandbox prints, and its exit status."""
        ran = self.supervisor.call("workspace_exec", command=["sh", "-ec", line])
        return ran["stdout"] + ran["stderr"], ran["exitCode"]

    def task(self, text, **conversation):
        """Runs it to its end and allows each step. `asked` gets every question."""
        started = self.supervisor.call("interaction_start", input=text, **conversation)
        self.asked = []

        def has_ended():
            for question in self.supervisor.call("question_list")["questions"]:
                self.asked.append(question)
                option = {"permission": "allow", "input": "decline"}.get(question["kind"], "deny")
                self.supervisor.result("question_answer", id=question["id"], option=option)
            return self.supervisor.call("interaction_status", **started)["state"] != "pending"

        eventually(has_ended, PATIENCE)
        self.receipt = self.supervisor.call("interaction_receipt", **started)
        return self.supervisor.call("interaction_await", **started)["value"]

    def views(self, count):
        def listed():
            views = self.supervisor.get("/status")["views"]
            return len(views) == count and [views]

        return eventually(listed)[0]

    def _open_way_to(self, python):
        """Python may be installed where only root can get. On this host, that is opened."""
        closed = [each for each in python.parents if not each.stat().st_mode & stat.S_IXOTH]
        if closed:
            (kept := self.root / "python").mkdir()
            self.machine.mount(python, kept)
            self.machine.run("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", closed[-1])
            self.machine.run("mkdir", "-p", python)
            self.machine.mount(kept, python)
