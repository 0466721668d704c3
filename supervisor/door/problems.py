"""A `Problem` as a response: JSON for programs (RFC 9457), and a page for a browser."""

import base64
import hashlib
import html
import json
import re
from string import Template
from typing import NamedTuple
from urllib.parse import quote

from starlette.responses import Response

from supervisor.door.access.links import split_target
from supervisor.door.classify import Flow
from supervisor.door.exchange import Exchange
from supervisor.runtime.errors import Problem

_RETRY_SECONDS = 1
_LONGEST_PATH = 2000  # So much of the wanted path is handed on to the console.
# It asks before it reloads, since a reload while we are down would leave the browser's own error.
# So it reloads when the wait is over or has a new reason, unless we may not answer next time.
# A refresh by <meta> does not load an address with a #fragment again, but only scrolls to it.
_RELOAD_SCRIPT = """const timer = setInterval(async () => {
  const {probe, code} = document.documentElement.dataset;
  const options = {method: "HEAD", redirect: "manual", cache: "no-store"};
  const asking = fetch(probe || location.href, options);
  const {type, headers} = await asking.catch(() => new Response());
  const waits = [code, "draining", "overloaded"].includes(headers.get("supervisor-waiting"));
  if (type == "opaqueredirect" || (headers.has("supervisor-flow") && !waits)) {
    clearInterval(timer);
    location.reload();
  }
}, 1000)"""
_RELOAD = (
    f"<script>{_RELOAD_SCRIPT}</script>\n"
    f'<noscript><meta http-equiv="refresh" content="{_RETRY_SECONDS}"></noscript>\n'
)
# The console cannot see where a frame on another origin is, so it has this page find that out.
_BACK_SCRIPT = """const before = window.navigation?.entries()[navigation.currentEntry.index - 1];
location.replace(before?.url ?? "/")"""


def _policy(script: str) -> str:
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return (
        "default-src 'none'; connect-src 'self'; style-src 'unsafe-inline'; "
        f"script-src 'sha256-{digest}'"
    )


_POLICY = _policy(_RELOAD_SCRIPT)
_PAGE = Template("""<!doctype html>
<html lang="en" data-probe="$probe" data-code="$code">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
$reload<title>$title</title>
<style>
  :root { color-scheme: light dark; font: 17px/1.5 system-ui, sans-serif; }
  main { max-width: 38rem; margin: 18vh auto 2rem; padding: 0 1.25rem; }
  h1 { font-size: 1.6rem; line-height: 1.2; }
  p { white-space: pre-wrap; overflow-wrap: anywhere; }
  footer { margin-top: 2rem; font-size: .85rem; opacity: .75; }
</style>
<main>
  <h1>$title</h1>
  <p>$detail</p>$outlook
  <footer>$for_owner$status · <code>$code</code></footer>
</main>
</html>
""")
_RELOADS = "This page reloads by itself."
_NOT_SENT = "<strong>Your form was not sent.</strong>"
_MAYBE_SENT = "<strong>Your form may or may not have arrived.</strong> Check before you resend it."
_RESEND = " Reload this page in a moment to send it again."

# A visitor can do nothing about ports and settings, so they get other words than the operator.
_STARTING = "The app is not running right now", "It may be starting or restarting."
_BUSY = "The app is busy", "It cannot take any more requests just now."
_BROKEN = "The app did not answer properly", "Try again. If that does not help, tell its owner."
_NOT_SHARED = "This address is not shared", "Ask the app's owner for a link to it."
_FOR_VISITORS = {
    "unauthorized": ("Access needed", "This app is private. Ask its owner for a link."),
    "origin_not_allowed": ("Not from that page", "This app takes no requests from other sites."),
    "machine_gone": ("This app is gone", "Its machine did not answer. Ask for a new link."),
    "port_not_allowed": _NOT_SHARED,
    "own_port": _NOT_SHARED,
    "not_http": _BROKEN,
    "view_broke": _BROKEN,
    "overloaded": _BUSY,
    "connect_timeout": _BUSY,
}


class Visitor(NamedTuple):
    """The reader of a page who has not shown the token. The owner may be one, in a browser."""

    console_url: str | None


def describe(problem: Problem, exchange: Exchange, visitor: Visitor | None = None) -> Response:
    """Return the response that tells the client of `exchange` about `problem`."""
    status, title, retryable = problem.kind
    headers = {"cache-control": "no-store", "x-content-type-options": "nosniff", **problem.headers}
    if retryable:
        headers |= {"retry-after": str(_RETRY_SECONDS), "supervisor-waiting": problem.code}
    asked = exchange.scope["headers"]
    if not any(name == b"accept" and b"text/html" in value for name, value in asked):
        body = {"status": status, "code": problem.code, "title": title, "detail": str(problem)}
        return Response(json.dumps(body) + "\n", status, headers, "application/problem+json")

    on_the_web = visitor and exchange.route.flow is Flow.WEB
    title, detail = _visitors_words(problem) if on_the_web else (title, str(problem))
    outlook = _outlook(exchange, retryable)
    page = _PAGE.substitute(
        reload=_RELOAD if outlook == _RELOADS else "",
        probe="/favicon.ico" if exchange.route.flow is Flow.WEB else "",  # No app acts on that.
        title=html.escape(title),
        detail=re.sub(r"`([^`\n]+)`", r"<code>\1</code>", html.escape(detail)),
        outlook=outlook and f"\n  <p>{outlook}</p>",
        for_owner=_for_owner(visitor, status, exchange) if visitor else "",
        status=status,
        code=problem.code,
    )
    headers["content-security-policy"] = _POLICY
    return Response(page.encode(errors="replace"), status, headers, "text/html")


def reload_page() -> Response:
    """A page that loads the one before it anew."""
    headers = {"cache-control": "no-store", "content-security-policy": _policy(_BACK_SCRIPT)}
    return Response(f"<!doctype html><script>{_BACK_SCRIPT}</script>", 200, headers, "text/html")


def _visitors_words(problem: Problem) -> tuple[str, str]:
    if problem.code == "link_invalid":
        return problem.kind.title, str(problem)
    usual = _STARTING if problem.kind.retryable else (problem.kind.title, "Tell the app's owner.")
    return _FOR_VISITORS.get(problem.code, usual)


def _outlook(exchange: Exchange, retryable: bool) -> str:
    """Say what happens next. A page never reloads a form by itself, which would send or lose it."""
    if exchange.scope.get("method", "GET") in ("GET", "HEAD"):
        return _RELOADS if retryable else ""
    if exchange.forwarded:
        return _MAYBE_SENT
    return _NOT_SENT + _RESEND if retryable else _NOT_SENT


def _for_owner(visitor: Visitor, status: int, exchange: Exchange) -> str:
    """Show the owner the way in. The console signs them in, and offers to open what they wanted."""
    url, port = visitor.console_url, exchange.port
    if exchange.route.flow is not Flow.WEB:
        lead, command = "Is this your machine? Manage it", "supervisor console"
    elif status != 401:
        lead, command = "Is this your app? See what is wrong", "supervisor status"
    else:
        lead, command = "Is this your app? Open it", f"supervisor link {port or ''}".strip()
        path = split_target(exchange.target)[0][:_LONGEST_PATH]
        place = f"/open/{port}" if port else "/open"
        url = url and f"{url}#{place}?path={quote(path, safe='')}"
    console = f'in <a href="{html.escape(url)}" target="_top">the console</a>, or ' if url else ""
    return f"<p>{lead} {console}with <code>{command}</code>.</p>"
