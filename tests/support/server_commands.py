"""Servers' command lines that name the agent's folder. In the second list, it is data."""

AS_CODE = [
    "{agents}/server",
    "python3 {agents}/server",
    "python3 {agents}/not/yet/there",
    "python3 ../agents/server",
    "python3.12 -X utf8 {agents}/server",
    "python3 -W ignore -uB {agents}/server --flag",
    "python3 --check-hash-based-pycs never {agents}/server",
    "python3 {agents}",
    "node '--require={ours}/my tools/server'",
    "sh -c \"exec node '{ours}/my tools/server'\"",
    "sh -c 'exec node {ours}/my\\ tools/server'",
    "sh -c 'exec node {ours}/lin*/server'",
    "perl -I{agents}/lib -e 1",
    "conda run -p {agents}/env server",
    "python3 -m linked.server",
    "python3 -umlinked.server",
    "python3 -c \"exec(open('{agents}/s.py').read())\"",
    "env A=1 python3 {agents}/server",
    "/usr/bin/env -i -u B A=1 nice -n 5 timeout -s KILL 1h python3 {agents}/server",
    "env -S 'python3 -u' {agents}/server",
    "env -C {agents} python3 -m server",
    "env PYTHONPATH={agents} python3 -m server",
    "env PATH={agents} server",
    "uv run {agents}/server",
    "uv run --with rich --no-sync python {agents}/server",
    "uv --directory {agents} run server",
    "uv run --project={agents} server",
    "uv run -m linked.server",
    "uvx --from {agents} server",
    "uvx --from git+file://{agents} server",
    "npx -y {agents}",
    "npx -y tsx {agents}/server",
    "npm --prefix {agents} start",
    "node --require={agents}/hook {ours}/server.py",
    "node -r {ours}/server.py {agents}/server",
    "deno run -A {agents}/server",
    "java -cp /usr/lib:{agents} Main",
    "ruby -I{agents} {ours}/server.py",
    "sh {agents}/server",
    "sh -c 'python3 {agents}/server'",
    "bash -euo pipefail -lc 'echo hi >&2; cd {agents} && exec python3 -m server'",
    "sh -c 'true\npython3 <{agents}/server 2>/dev/null'",
    "sh -c '. {agents}/env; some-server'",
    "sh -c 'export PYTHONPATH={agents}; some-server'",
    "sh -c 'D={agents}; python3 \"${{D}}/server\"'",
    "sh -c 'exec \"$@\"' sh python3 {agents}/server",
    "sh -c \"sh -c 'python3 {agents}/server'\"",
    "unknown-wrapper --quiet 3 python3 {agents}/server",
    "unknown-interpreter {agents}/server",
    "some-server --plugin={agents}/new.js",
    "{ours}/with-shebang",
]
AS_DATA = [
    "mcp-server-git --repository {agents}",
    "mcp-server-git --repository={agents}",
    "server-filesystem {agents}/ ../agents",
    "npx -y @modelcontextprotocol/server-filesystem {agents}",
    "uvx mcp-server-git --repository {agents}",
    "uvx --from mcp-server-git==1 mcp-server-git -r {agents}",
    "uv run --directory {ours} server.py {agents}",
    "python3 -m mcp_server_git --repository {agents}",
    "python3 -u -X utf8 {ours}/server.py {agents}",
    "node --no-warnings --allow-fs-read={agents} server.py {agents}",
    "deno run -A npm:server-filesystem {agents}",
    "env ROOT={agents} some-server",
    "sh -c 'exec mcp-server-git --repository {agents} 2>/dev/null'",
    "sh -c 'cd {agents} && exec mcp-server-git --repository .'",
    "docker run -i --rm -v {agents}:/work mcp/git",
]


def lay_out(ours, agents):
    """Make the files that the command lines expect."""
    for folder in (ours, agents, agents / "three.js", agents / "node"):
        folder.mkdir(exist_ok=True)
    (ours / "server.py").touch()
    (agents / "server").touch()
    (ours / "linked").symlink_to(agents)
    (ours / "my tools").symlink_to(agents)
    (ours / "with-shebang").write_text(f"#!{agents}/venv/bin/python\n")
    (ours / "with-shebang").chmod(0o755)
