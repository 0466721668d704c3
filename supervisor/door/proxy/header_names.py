"""The header names that most messages have, so that all of them can share one object for each.

Much of a request's time goes on fetching its objects from memory. A shared name is already in the
processor's cache, and has been hashed.
"""

_USUAL = b"""
    accept accept-encoding accept-language accept-ranges access-control-allow-origin authorization
    cache-control connection content-encoding content-length content-type cookie date etag host
    if-modified-since if-none-match keep-alive last-modified origin pragma priority referer server
    transfer-encoding upgrade-insecure-requests user-agent vary via
    sec-ch-ua sec-ch-ua-mobile sec-ch-ua-platform
    sec-fetch-dest sec-fetch-mode sec-fetch-site sec-fetch-user
    fly-client-ip fly-forwarded-port fly-forwarded-proto fly-forwarded-ssl fly-region fly-request-id
    x-forwarded-for x-forwarded-port x-forwarded-proto x-forwarded-ssl x-request-start
"""

_BY_SPELLING = {spelling: name for name in _USUAL.split() for spelling in (name, name.title())}

# This returns a usual name in lower case, and None for any other. It is bound here because Python
# would bind the method of an imported dict anew for each header.
usual_name = _BY_SPELLING.get
