"""The consent page: one response that holds its own script and style, and loads nothing."""

import base64
import hashlib
import html
from importlib.resources import files

from starlette.responses import Response

from supervisor.features.oauth.requests import OAuthError


class ConsentPage:
    def __init__(self) -> None:
        page, script, style = (
            (files(__name__) / f"consent.{kind}").read_text("utf-8")
            for kind in ("html", "js", "css")
        )
        self._html = page.replace("/*style*/", style).replace("/*script*/", script)
        # There is no Cross-Origin-Opener-Policy. With one, a client that opens this page in a
        # pop-up would see it as closed, and its callback would have no opener to report to.
        self._headers = {
            "content-security-policy": (
                f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; "
                "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
                "frame-ancestors 'none'; require-trusted-types-for 'script'"
            ),
            "x-frame-options": "DENY",
            "referrer-policy": "no-referrer",
            "x-content-type-options": "nosniff",
            "cache-control": "no-store",
        }

    def response(self, refusal: OAuthError | None = None) -> Response:
        """With a `refusal`, the page says only why the request cannot go on."""
        body = self._html.replace("<!--refusal-->", html.escape(str(refusal or "")))
        return Response(body, 400 if refusal else 200, self._headers, "text/html")


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
