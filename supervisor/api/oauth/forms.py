"""Reading OAuth's parameters, from a query or from a form's body."""

from urllib.parse import parse_qsl

from supervisor.api.oauth.errors import OAuthError

FORM_TYPE = "application/x-www-form-urlencoded"

_MOST_FIELDS = 50


def read_form(encoded: bytes) -> dict[str, str]:
    """Return the parameters. One with no value counts as left out (RFC 6749 section 3.1)."""
    try:
        pairs = parse_qsl(encoded.decode(), errors="strict", max_num_fields=_MOST_FIELDS)
    except ValueError:
        detail = f"Send at most {_MOST_FIELDS} parameters, URL-encoded and in UTF-8."
        raise OAuthError("invalid_request", detail) from None
    form = dict(pairs)
    if len(form) != len(set(pairs)):
        raise OAuthError("invalid_request", "A parameter was sent twice, with different values.")
    return form
