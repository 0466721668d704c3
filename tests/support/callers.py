from supervisor.door.caller import read_caller


def caller_of(headers, *, method="GET", path="/", query=b"", peer="127.0.0.1", kind="http"):
    scope = {
        "type": kind,
        "method": method,
        "scheme": "http",
        "path": path,
        "query_string": query,
        "headers": headers,
        "client": (peer, 50000),
        "server": ("127.0.0.1" if peer == "127.0.0.1" else "198.51.100.1", 8080),
    }
    return read_caller(scope, 65536)
