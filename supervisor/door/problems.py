"""A `Problem` as a response: JSON for programs (RFC 9457), and a page for a browser."""

import html
import json
from string import Template

from starlette.responses import Response

from supervisor.runtime.errors import Problem
from supervisor.runtime.types import Headers

_RETRY_SECONDS = "1"
_PAGE = Template("""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
$refresh<title>$title</title>
<style>
  :root { color-scheme: light dark; font: 17px/1.5 system-ui, sans-serif; }
  main { max-width: 38rem; margin: 18vh auto 2rem; padding: 0 1.25rem; }
  h1 { font-size: 1.6rem; line-height: 1.2; }
  p { white-space: pre-wrap; overflow-wrap: anywhere; }
  footer { margin-top: 2rem; font-size: .85rem; opacity: .75; }
</style>
<main>
  <h1>$title</h1>
  <p>$detail</p>
  <footer>$status · <code>$code</code>$promise</footer>
</main>
</html>
""")


def describe(problem: Problem, request: Headers) -> Response:
    """The response to a request with these headers."""
    status, title, passing = problem.kind
    headers = {"cache-control": "no-store", "x-content-type-options": "nosniff", **problem.headers}
    if passing:
        headers["retry-after"] = _RETRY_SECONDS
    if not any(name == b"accept" and b"text/html" in value for name, value in request):
        body = {"status": status, "code": problem.code, "title": title, "detail": str(problem)}
        return Response(json.dumps(body) + "\n", status, headers, "application/problem+json")

    headers["content-security-policy"] = "default-src 'none'; style-src 'unsafe-inline'"
    page = _PAGE.substitute(
        refresh=f'<meta http-equiv="refresh" content="{_RETRY_SECONDS}">\n' if passing else "",
        promise=" · This page reloads by itself." if passing else "",
        title=title,
        detail=html.escape(str(problem)),
        status=status,
        code=problem.code,
    )
    return Response(page.encode(errors="replace"), status, headers, "text/html")
