"""What makes a program use the guard."""

_LOOPBACK = "localhost,127.0.0.1,::1,0.0.0.0,.localhost"
_JAVAS_LOOPBACK = "localhost|127.*|[::1]|0.0.0.0|*.localhost"


def proxy_variables(port: int, java_options: str) -> dict[str, str]:
    """Some programs read only one of the two letter cases, and Java reads neither."""
    url = f"http://127.0.0.1:{port}"
    upper = {"HTTP_PROXY": url, "HTTPS_PROXY": url, "NO_PROXY": _LOOPBACK}
    lower = {name.lower(): value for name, value in upper.items()}
    properties = [
        *(f"{s}.proxyHost=127.0.0.1 -D{s}.proxyPort={port}" for s in ("http", "https")),
        f"http.nonProxyHosts={_JAVAS_LOOPBACK}",
        "aether.connector.http.useSystemProperties=true",  # Maven 3.9 ignores those otherwise.
    ]
    java = " ".join([java_options, *(f"-D{each}" for each in properties)]).strip()
    return upper | lower | {"NODE_USE_ENV_PROXY": "1", "JAVA_TOOL_OPTIONS": java}
