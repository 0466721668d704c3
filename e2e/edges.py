"""Caddy with TLS on 127.0.0.2, where the browser looks for every name under .edge."""

from pathlib import Path

import httpx

from tests.support.running import eventually

EDGE = "127.0.0.2"
EXAMPLE = (Path(__file__).parent.parent / "examples" / "Caddyfile").read_text()
OFFLINE = f"""{{
admin off
local_certs
skip_install_trust
auto_https disable_redirects
default_bind {EDGE}
}}
"""


def one_site_for_each(*ports):
    """A Caddyfile for an edge that tells ports apart as Fly Proxy does."""
    proxy = "reverse_proxy 127.0.0.1:{$PORT} {\nheader_up Fly-Forwarded-Port %d\n}"
    return "".join(f"{{$HOST}}:{port} {{\n{proxy % port}\n}}\n" for port in ports)


def start_caddy(program, folder, supervisor, caddyfile):
    (folder / "Caddyfile").write_text(OFFLINE + caddyfile)
    program("caddy", "run", port=443, host=EDGE, env={"HOST": "app.edge", "PORT": supervisor.port})
    certificates = 1 + ("*." in caddyfile)
    log = folder / "443.log"
    eventually(lambda: log.read_text().count("certificate obtained") >= certificates)


def view_link(supervisor, host, **arguments):
    """Call the tool through the edge, on the control surface's `host`."""
    name, _, port = host.partition(":")
    params = {"name": "view_link", "arguments": arguments}
    with httpx.Client(verify=False, trust_env=False) as operator:
        return operator.post(
            f"https://{EDGE}:{port or 443}/mcp",
            json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params},
            headers={**supervisor.operator, "host": host},
            extensions={"sni_hostname": name},
        ).json()["result"]["structuredContent"]
