"""Running the real `supervisor login`, with a user who follows its link."""

import contextlib
import json
import subprocess
import sys
from typing import NamedTuple

import httpx

from tests.support.running import clean_environment


class Outcome(NamedTuple):
    status: int
    stdout: str
    stderr: str

    @property
    def result(self):
        assert self.status == 0, self.stderr
        return json.loads(self.stdout)


def browse(url, command):
    """A browser on the command's own machine."""
    httpx.get(url, follow_redirects=True, trust_env=False, timeout=60)


def callback_for(url):
    return httpx.get(url, trust_env=False, timeout=60).headers["location"]


def paste(url, command):
    """A browser on another machine, whose last address the user copies."""
    command.stdin.write(callback_for(url) + "\n")
    command.stdin.flush()


def log_in_by_tools(supervisor, server):
    """Do what the command does, with no process of its own. Return the last tool's result."""
    begun = supervisor.result("gateway_login", server=server, redirectPort=8976)
    if begun.get("isError"):
        return begun
    address = callback_for(begun["structuredContent"]["url"])
    return supervisor.result("gateway_login_finish", server=server, callbackUrl=address)


def log_in(supervisor, server, user=browse, options=("--no-browser",), env=None):
    words = [sys.executable, "-m", "supervisor", "login", server, "--url", supervisor.url, *options]
    env = {**clean_environment(), "SUPERVISOR_TOKEN": supervisor.token, **(env or {})}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(words, env=env, text=True, **pipes) as command:
        with contextlib.ExitStack() as stack:
            stack.callback(command.kill)
            said = ""
            for line in command.stderr:
                said += line
                if line.startswith("http"):
                    user(line.strip(), command)
                    break
            command.wait(120)
        return Outcome(command.returncode, command.stdout.read(), said + command.stderr.read())
