"""A real Gitea on a laptop's loopback, with one private repository."""

import json
import shutil
import subprocess

from e2e.laptop import BECOME
from tests.support.running import eventually

URL = "http://127.0.0.1:3999"
REPOSITORY = f"{URL}/dev/site.git"
_SETTINGS = """
RUN_USER = nobody
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = 3999
ROOT_URL = {url}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
[cron.update_checker]
ENABLED = false
"""


class Gitea:
    def __init__(self, stack, laptop):
        self._machine, folder = laptop.machine, laptop.root / "gitea"
        folder.mkdir()
        (folder / "app.ini").write_text(_SETTINGS.format(url=URL))
        laptop.give(folder)
        env = ["env", "-i", f"--chdir={folder}", f"HOME={folder}", "PATH=/usr/bin:/bin"]
        gitea = [*BECOME, *env, "USER=nobody", shutil.which("gitea")]
        gitea += ["--work-path", folder, "--config", folder / "app.ini"]
        self._machine.run(*gitea, "migrate")
        user = [*gitea, "admin", "user"]
        account = "--username dev --password made-up-1234 --email dev@site.test"
        self._machine.run(*user, "create", *account.split(), "--must-change-password=false")
        making = "generate-access-token --username dev --scopes all --raw"
        self.token = self._machine.run(*user, *making.split()).split()[-1]
        log = stack.enter_context((laptop.root / "gitea.log").open("w"))
        web = subprocess.Popen(self._machine.command(*gitea, "web"), stdout=log, stderr=log)
        stack.enter_context(web)
        stack.callback(web.kill)
        is_up = self._machine.command("curl", "-sfo/dev/null", f"{URL}/api/healthz")
        eventually(lambda: subprocess.run(is_up).returncode == 0, 90)
        self.api("/user/repos", name="site", private=True, auto_init=True, default_branch="main")

    def api(self, path, **body):
        sending = ["--json", json.dumps(body)] if body else []
        token = f"authorization: token {self.token}"
        asking = ["curl", "-s", "--fail-with-body", "-H", token, *sending, f"{URL}/api/v1{path}"]
        return json.loads(self._machine.run(*asking))

    def of_repository(self, path, **body):
        return self.api(f"/repos/dev/site{path}", **body)
