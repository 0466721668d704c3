"""nginx overwrites its environment with its title, and as a daemon also leaves its session."""

import psutil
import pytest

from tests.support.running import closed_port, eventually, is_gone

CONFIG = """
daemon {daemon}; pid nginx.pid; error_log stderr; events {{}}
http {{ access_log off; server {{ listen 127.0.0.1:{port}; return 200 hello; }} }}
"""


@pytest.mark.parametrize("daemon", ["off", "on"])
def test_nginx_is_a_view_and_ends_with_the_supervisor(launch, daemon):
    supervisor = launch('[agent]\nkind = "command"\ncommand = "sh"').ready()
    (supervisor.folder / "nginx.conf").write_text(CONFIG.format(daemon=daemon, port=closed_port()))
    started = supervisor.call("interaction_start", input='nginx -p "$PWD" -c nginx.conf &')
    supervisor.call("interaction_await", **started)
    eventually(lambda: supervisor.http.get("/").text == "hello")
    master = psutil.Process(int((supervisor.folder / "nginx.pid").read_text()))
    family = [master, *master.children()]
    supervisor.stop()
    assert all(map(is_gone, family))
