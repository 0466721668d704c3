"""A cache of the web requests that were admitted, so that the next one like them needs no rules.

A page load is hundreds of requests that differ only in their target and in headers that no rule
reads. The cache decides nothing: it repeats what `classify`, `read_caller` and `admit` said of a
request with the same key. The views are no part of that, and are consulted anew for each request.
"""

from collections.abc import Hashable
from dataclasses import dataclass

from starlette.types import Scope

from supervisor.door.access.rules import Grant, Rules, may_be_live
from supervisor.door.access.tokens import SECRET_PREFIX
from supervisor.door.caller import READ_HEADERS, Caller, head_size
from supervisor.door.classify import RESERVED_FOLDERS, Flow, Route
from supervisor.door.exchange import Exchange
from supervisor.door.proxy.templates import HeadTemplate
from supervisor.names import LINK_NAME, TOKEN_HEADER

MAX_ADMISSIONS = 256
LARGEST_HEAD = 8192
_MAX_HEADERS = 64
_CREDENTIALS = (b"authorization", TOKEN_HEADER)
_NO_ADDRESS = ("",)


@dataclass(frozen=True, slots=True)
class Admission:
    route: Route
    caller: Caller
    grant: Grant
    template: HeadTemplate
    size_limit: int  # The head's limit leaves so many bytes for the path, query and header values.


class AdmissionCache:
    """The latest admissions, by all that the rules read of a request.

    In token mode, only a link's holder can add one. When the cache is full, the oldest goes.
    """

    def __init__(self, rules: Rules, head_limit: int) -> None:
        self._rules = rules
        self._head_limit = head_limit
        self._admissions: dict[Hashable, Admission] = {}

    def recall(self, exchange: Exchange) -> Admission | None:
        """Find a cached admission that still holds, and give `exchange` its caller and template."""
        scope, fields = exchange.scope, exchange.fields
        if fields is None:
            return None
        key = _key(scope, fields)
        if (admission := self._admissions.get(key)) is None:
            return None
        for link in admission.grant.links:
            if not may_be_live(link, self._rules):
                del self._admissions[key]
                return None
        if _varying_size(scope, fields) > admission.size_limit:
            return None
        exchange.caller = admission.caller.like(scope["path"], scope["query_string"], fields)
        exchange.template = admission.template
        return admission

    def remember(self, exchange: Exchange, grant: Grant) -> None:
        """Keep the admission of a request, unless more than its key and its links bears on it."""
        scope, fields, caller = exchange.scope, exchange.fields, exchange.caller
        if fields is None or exchange.route.flow is not Flow.WEB:
            return
        if len(fields) > _MAX_HEADERS or not self._is_cacheable(caller, grant):
            return
        if (size := head_size(scope)) > LARGEST_HEAD or (key := _key(scope, fields)) is None:
            return
        if len(self._admissions) >= MAX_ADMISSIONS:
            del self._admissions[next(iter(self._admissions))]
        self._admissions[key] = Admission(
            route=exchange.route,
            caller=caller.like("", b"", {}),
            grant=grant,
            template=HeadTemplate(),
            size_limit=self._head_limit - size + _varying_size(scope, fields),
        )

    def _is_cacheable(self, caller: Caller, grant: Grant) -> bool:
        """Whether the rules would give this grant again, for as long as its links work."""
        fields = caller.fields
        # Only a grant's links are checked again. That would miss a new link that admits a
        # preflight, and the end of a named token. A stranger's grant has no links.
        if self._rules.token and (
            not (grant.links or self._is_open_view(caller, grant))
            or caller.method == "OPTIONS"
            or any(SECRET_PREFIX in fields.get(name, b"") for name in _CREDENTIALS)
        ):
            return False
        # ASGI allows capitals in a name, and the key would miss such a header's value.
        return all(name == name.lower() for name in fields)

    def _is_open_view(self, caller: Caller, grant: Grant) -> bool:
        """Whether it came in as in local mode, which nothing can revoke."""
        return self._rules.views_are_open and caller.local and (grant.views_only or grant.any_port)


def _key(scope: Scope, fields: dict[bytes, bytes]) -> Hashable | None:
    """Return all that the rules read of a request, or None if they read its target too."""
    if (
        scope["type"] != "http"
        or scope["path"].startswith(RESERVED_FOLDERS)
        or scope["query_string"].find(LINK_NAME) >= 0
    ):
        return None
    return (
        scope["method"],
        scope.get("scheme"),
        (scope.get("client") or _NO_ADDRESS)[0],
        (scope.get("server") or _NO_ADDRESS)[0],
        *fields,
        *map(fields.get, READ_HEADERS),
    )


def _varying_size(scope: Scope, fields: dict[bytes, bytes]) -> int:
    """Return the size of the parts of a head that may differ between requests with one key."""
    return len(scope["path"]) + len(scope["query_string"]) + len(b"".join(fields.values()))
