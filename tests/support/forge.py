"""A forge on loopback with one repository: git over HTTP, and GitHub's or GitLab's pull requests.

It follows the references of the two REST APIs, and has only the fields that a client needs.
"""

import base64
import contextlib
import json
import os
import re
import subprocess
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

TOKEN = "made-up-forge-token-0123456789"
OWNER, PATH = "team", "team/app"


class Refusal(Exception):
    """Its arguments are the status, the body and perhaps the headers."""


@dataclass
class Pull:
    number: int
    branch: str
    target: str
    title: str
    body: str | None
    is_draft: bool
    is_open: bool = True
    owner: str = OWNER  # Any other has a fork.


class Forge:
    """`watch` is told each step, such as "push" or "POST", and then again with "after " before it.

    `faults` gives a step the answer that takes the place of its own.
    """

    def __init__(self, root, kind="github"):
        self.kind, self.root, self.bare = kind, root, root / f"{PATH}.git"
        self.token, self.is_private, self.may_push, self.has_drafts = TOKEN, True, True, True
        self.pulls, self.faults, self.watch = [], {}, lambda step: None
        self.commands = []  # The lines that GitLab would have obeyed.
        self._env = {"PATH": os.environ["PATH"], "HOME": str(root), "GIT_CONFIG_NOSYSTEM": "1"}
        self.bare.mkdir(parents=True)
        self.git("init", "--quiet", "--bare", "--initial-branch=main")
        self._listen(0)
        self.origin = f"http://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.origin}/{PATH}.git"

    def git(self, *arguments):
        command = ["git", *arguments]
        return subprocess.check_output(command, cwd=self.bare, env=self._env, text=True).strip()

    def refs(self):
        listed = self.git("for-each-ref", "--format=%(refname:short) %(objectname)")
        return dict(line.split() for line in listed.splitlines())

    def hook(self, script):
        """It decides on each push."""
        (file := self.bare / "hooks/pre-receive").parent.mkdir(exist_ok=True)
        file.write_text(f"#!/bin/sh\n{script}\n")
        file.chmod(0o755)

    def rate_limit(self):
        """The answer to a client that has used up its calls."""
        reset = str(int(time.time()) + 600)
        if self.kind == "gitlab":
            headers = {"ratelimit-remaining": "0", "ratelimit-reset": reset, "retry-after": "600"}
            return 429, b"Retry later\n", headers
        headers = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": reset}
        return 403, {"message": "API rate limit exceeded"}, headers

    @contextlib.contextmanager
    def down(self):
        self.close()
        try:
            yield
        finally:
            self._listen(self._server.server_port)

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _listen(self, port):
        self._server = ThreadingHTTPServer(("127.0.0.1", port), _Handler)
        self._server.forge = self
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def answer(self, method, target, headers, data):
        url = urlsplit(target)
        is_api = url.path.startswith("/api/")
        services = {"git-receive-pack": "push", "git-upload-pack": "fetch"}
        step = method if is_api else services.get(url.path.rpartition("/")[2], "refs")
        self.watch(step)
        try:
            if step in self.faults:
                raise Refusal(*self.faults[step])
            if is_api:
                api = self._github if self.kind == "github" else self._gitlab
                answer = api(method, url.path, dict(parse_qsl(url.query)), headers, data)
            else:
                answer = self._git_over_http(method, url, headers, data)
        except Refusal as refusal:
            return refusal.args
        self.watch(f"after {step}")
        return answer

    def _git_over_http(self, method, url, headers, data):
        is_push = "git-receive-pack" in url.path + url.query
        login = base64.b64decode(headers.get("authorization", "").removeprefix("Basic "))
        if (is_push or self.is_private) and login.partition(b":")[2] != self.token.encode():
            raise Refusal(401, b"Sign in with a token.\n", {"www-authenticate": 'Basic realm="x"'})
        if is_push and not self.may_push:
            raise Refusal(403, b"This token may only read.\n")
        env = self._env | {
            "GIT_PROJECT_ROOT": str(self.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": headers.get("git-protocol", ""),
            "REMOTE_USER": OWNER,
            "REQUEST_METHOD": method,
            "PATH_INFO": url.path,
            "QUERY_STRING": url.query,
            "CONTENT_TYPE": headers.get("content-type", ""),
            "HTTP_CONTENT_ENCODING": headers.get("content-encoding", ""),
        }
        done = subprocess.run(["git", "http-backend"], input=data, env=env, capture_output=True)
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        sent = dict(line.lower().split(": ", 1) for line in head.decode().splitlines())
        return int(sent.pop("status", "200")[:3]), body, sent

    def _github(self, method, path, query, headers, data):
        if not headers.get("user-agent"):
            raise Refusal(403, b"A User-Agent is needed.")
        given = headers.get("authorization")
        if given and given not in (f"Bearer {self.token}", f"token {self.token}"):
            raise Refusal(401, {"message": "Bad credentials", "status": "401"})
        route = re.fullmatch(rf"(?i)/api/v3/repos/{PATH}/pulls(?:/(\d+))?", path)
        pull = route and self._numbered(route[1])
        match method if given and route else None, route and route[1]:
            case "GET", None:
                state = query.get("state", "open")
                owner, is_filter, branch = query.get("head", "").partition(":")
                found = [
                    each
                    for each in reversed(self.pulls)
                    if state in ("all", "open" if each.is_open else "closed")
                    # A head with no owner filters nothing.
                    and (not is_filter or (each.owner, each.branch) == (owner.lower(), branch))
                ]
                return 200, [self._as_github(each) for each in found[:30]]
            case "POST", None:
                return 201, self._as_github(self._open_on_github(_github_fields(data)))
            case "PATCH", _ if pull:
                sent = _github_fields(data)
                pull.title, pull.body = sent.get("title", pull.title), sent.get("body", pull.body)
                return 200, self._as_github(pull)
        raise Refusal(404, {"message": "Not Found", "status": "404"})

    def _open_on_github(self, sent):
        if lacking := [name for name in ("head", "base") if name not in sent]:
            raise Refusal(422, {"message": f"Invalid request. It lacks {lacking}."})
        if not sent.get("title", "").strip():
            raise _invalid(code="missing_field", field="title")
        branch, target = sent["head"].removeprefix(f"{OWNER}:"), sent["base"]
        for name, value in (("head", branch), ("base", target)):
            if value not in self.refs():
                raise _invalid(code="invalid", field=name)
        if self._twin(branch, target):
            raise _invalid(message=f"A pull request already exists for {OWNER}:{branch}.")
        if not self.git("rev-list", f"{target}..{branch}"):
            raise _invalid(message=f"No commits between {target} and {branch}")
        if sent.get("draft") and not self.has_drafts:
            raise _invalid(message="Draft pull requests are not supported in this repository.")
        return self.add(branch, target, sent["title"], sent.get("body"), sent.get("draft", False))

    def _as_github(self, pull):
        return {
            "id": 9000 + pull.number,
            "number": pull.number,
            "url": f"{self.origin}/api/v3/repos/{PATH}/pulls/{pull.number}",
            "html_url": f"{self.origin}/{PATH}/pull/{pull.number}",
            "state": "open" if pull.is_open else "closed",
            "title": pull.title,
            "body": pull.body or None,
            "draft": pull.is_draft,
            "head": {"ref": pull.branch, "label": f"{pull.owner}:{pull.branch}"},
            "base": {"ref": pull.target},
        }

    def _gitlab(self, method, path, query, headers, data):
        given = headers.get("private-token") or headers.get("authorization", "")
        if given.removeprefix("Bearer ") != self.token:
            raise Refusal(401, {"message": "401 Unauthorized"})
        if not (route := re.fullmatch(r"/api/v4/projects/([^/]+)/merge_requests(?:/(\d+))?", path)):
            raise Refusal(404, {"error": "404 Not Found"})
        if route[1] != PATH.replace("/", "%2F"):
            raise Refusal(404, {"message": "404 Project Not Found"})
        sent = json.loads(data) if headers.get("content-type") == "application/json" else {}
        if len(sent.get("title", "")) > 255:
            raise Refusal(400, {"message": {"title": ["is too long"]}})
        match method, route[2], self._numbered(route[2]):
            case "GET", None, _:
                state = query.get("state", "all")
                if state not in ("all", "opened", "closed", "locked", "merged"):
                    raise Refusal(400, {"error": "state does not have a valid value"})
                found = [
                    each
                    for each in map(self._as_gitlab, reversed(self.pulls))
                    if state in ("all", each["state"])
                    and query.get("source_branch") in (None, each["source_branch"])
                ]
                return 200, found[:20]
            case "POST", None, _:
                return 201, self._as_gitlab(self._edit_on_gitlab(self._open_on_gitlab(sent), sent))
            case "PUT", _, Pull() as pull:
                if not sent.keys() & {"title", "description", "target_branch", "state_event"}:
                    raise Refusal(400, {"error": "at least one parameter must be provided"})
                return 200, self._as_gitlab(self._edit_on_gitlab(pull, sent))
        raise Refusal(404, {"message": "404 Not found"})

    def _open_on_gitlab(self, sent):
        needed = ("source_branch", "target_branch", "title")
        if lacking := [f"{name} is missing" for name in needed if not sent.get(name)]:
            raise Refusal(400, {"error": ", ".join(lacking)})
        branch, target, title = map(sent.get, needed)
        if absent := [name for name in needed[:2] if sent[name] not in self.refs()]:
            raise Refusal(400, {"message": {name: ["does not exist"] for name in absent}})
        if twin := self._twin(branch, target):
            raise Refusal(409, {"message": [f"This branch is open already, as !{twin.number}"]})
        return self.add(branch, target, title)

    def _edit_on_gitlab(self, pull, sent):
        """It has no field for a draft, and goes by the title."""
        pull.title, pull.body = sent.get("title", pull.title), sent.get("description", pull.body)
        pull.is_draft = pull.title.lower().startswith(("draft:", "[draft]", "(draft)"))
        self.commands += re.findall(r"(?m)^/\w+", sent.get("description", ""))
        return pull

    def _as_gitlab(self, pull):
        return {
            "id": 9000 + pull.number,
            "iid": pull.number,
            "web_url": f"{self.origin}/{PATH}/-/merge_requests/{pull.number}",
            "state": "opened" if pull.is_open else "closed",
            "title": pull.title,
            "description": pull.body,
            "draft": pull.is_draft,
            "source_branch": pull.branch,
            "target_branch": pull.target,
            "source_project_id": 1 if pull.owner == OWNER else 2,
            "target_project_id": 1,
        }

    def add(self, branch, target, title, body=None, is_draft=False, **more):
        self.pulls.append(Pull(len(self.pulls) + 1, branch, target, title, body, is_draft, **more))
        return self.pulls[-1]

    def _numbered(self, number):
        return next((each for each in self.pulls if str(each.number) == number), None)

    def _twin(self, branch, target):
        own = (each for each in self.pulls if each.is_open and each.owner == OWNER)
        return next((each for each in own if (each.branch, each.target) == (branch, target)), None)


def _invalid(code="custom", **more):
    errors = [{"resource": "PullRequest", "code": code, **more}]
    return Refusal(422, {"message": "Validation Failed", "errors": errors, "status": "422"})


def _github_fields(data):
    try:
        sent = json.loads(data)
    except ValueError:
        raise Refusal(400, {"message": "Problems parsing JSON"}) from None
    kinds = {"title": str, "body": str, "head": str, "base": str, "draft": bool}
    if wrong := [name for name in sent if not isinstance(sent[name], kinds.get(name, object))]:
        raise Refusal(422, {"message": f"Invalid request. The type of {wrong} is wrong."})
    for name, limit in (("title", 256), ("body", 65536)):
        if len(sent.get(name, "")) > limit:
            raise _invalid(field=name, message=f"{name} is too long")
    return sent


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        answer = self.server.forge.answer(self.command, self.path, self.headers, self._body())
        status, body, headers = (*answer, {})[:3]
        is_json = not isinstance(body, bytes)
        data = json.dumps(body).encode() if is_json else body
        kind = "application/json" if is_json else "text/plain"
        with contextlib.suppress(ConnectionError):  # Tests kill the client.
            self.send_response(status)
            for header in ({"content-type": kind, "content-length": len(data)} | headers).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_PATCH = _serve  # noqa: N815

    def _body(self):
        if self.headers.get("transfer-encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        data = b""
        while size := int(self.rfile.readline(), 16):
            data += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return data

    def log_message(self, *arguments):
        pass
