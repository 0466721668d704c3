import base64
import contextlib
import hmac
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor.features.notifications.webhooks import seconds_in, signing_key, slack_text
from supervisor.runtime.errors import SettingsError
from tests.support.puppet import REMOVE, puppet, question, run, start, value
from tests.support.running import eventually

KEY = b"a key of twenty-four bytes"
SETTINGS = puppet() + '[[webhooks]]\nurl_env = "HOOK"\nsecret_env = "HOOK_SECRET"\n'


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.status, self.tried, self.taken = 200, [], []
        self.retry_after = "0"
        secret = "whsec_" + base64.b64encode(KEY).decode()
        self.env = {"HOOK": f"http://127.0.0.1:{self.server_port}/hidden", "HOOK_SECRET": secret}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, status = self.rfile.read(int(self.headers["content-length"])), self.server.status
        self.server.tried.append(self.headers["webhook-id"])
        if status == 200:
            self.server.taken.append((self.headers, body))
        with contextlib.suppress(OSError):
            self.send_response(status)
            self.send_header("Retry-After", self.server.retry_after)
            self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        threading.Thread(target=receiver.serve_forever, args=(0.01,)).start()
        yield receiver
        receiver.shutdown()


def test_a_question_and_an_end_are_posted_in_order_and_signed(launch, receiver):
    supervisor = launch(SETTINGS, env=receiver.env).ready()
    started = start(supervisor, ["act", REMOVE])
    asked = question(supervisor)
    supervisor.call("question_answer", id=asked["id"], option="allow")
    value(supervisor, started)
    eventually(lambda: len(receiver.taken) == 2)
    for headers, body in receiver.taken:
        signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
        digest = base64.b64encode(hmac.digest(KEY, signed, "sha256")).decode()
        assert headers["webhook-signature"] == f"v1,{digest}"
    first, second = (json.loads(body) for _, body in receiver.taken)
    assert (first["data"], second["data"]) == (asked, {"state": "completed"})
    assert f"`rm -r build` Answer with `supervisor answer {asked['id']}`" in first["text"]


def test_a_dead_receiver_delays_nothing_and_gets_all_after_a_kill(launch, receiver):
    receiver.status = 503
    first = launch(SETTINGS, env=receiver.env).ready()
    assert [run(first, ["say", word]) for word in "ab"] == ["a", "b"]
    assert "answered 503" in eventually(lambda: first.agent()["warnings"])[0]
    assert "hidden" not in first.log
    first.process.kill()
    first.exit_code()
    receiver.status = 200
    launch(SETTINGS, folder=first.folder, env=receiver.env)
    eventually(lambda: len(receiver.taken) == 2)
    assert [json.loads(body)["interactionId"] for _, body in receiver.taken] == ["0", "1"]
    assert receiver.taken[0][0]["webhook-id"] == receiver.tried[0]


def test_an_end_that_a_shutdown_causes_is_posted_before_the_exit(launch, receiver):
    supervisor = launch("drain_timeout = 0.1\n" + SETTINGS, env=receiver.env).ready()
    start(supervisor, ["gate", "never"])
    supervisor.stop()
    assert "cut off" in json.loads(receiver.taken[0][1])["text"]


def test_a_variable_that_is_not_set_stops_start_up(launch):
    supervisor = launch(SETTINGS)
    assert (supervisor.exit_code(), "HOOK is not set" in supervisor.log) == (2, True)


@given(st.text("<!@>&`\n*a "), st.text("<>`\n"))
def test_the_agents_words_stay_within_their_quotes(title, task):
    data = {"id": "1", "title": title, "detail": "", "options": [{"id": "allow"}]}
    text = slack_text({"kind": "question", "interactionId": "0", "data": data}, task)
    assert (text.count("`"), set(text) & set("<>\n")) == (8, set())


@pytest.mark.parametrize(("status", "retry_after"), [(410, "0"), (429, "60")])
def test_a_receiver_that_asks_to_be_left_alone_is(launch, receiver, status, retry_after):
    receiver.status, receiver.retry_after = status, retry_after
    supervisor = launch(SETTINGS, env=receiver.env).ready()
    run(supervisor, ["say", "x"])
    eventually(lambda: f"answered {status}" in str(supervisor.agent()["warnings"]))
    time.sleep(1)  # Any other status would have had three tries by now.
    assert len(receiver.tried) == 1


def test_retry_after_is_seconds_or_a_date():
    told = ["7", "Thu, 01 Jan 1970 00:01:40 GMT", "soon", "", "-1", "²"]
    assert [seconds_in(each, now=40) for each in told] == [7, 60, 0, 0, 0, 0]


def test_a_secret_is_base64_as_the_standards_libraries_read_it():
    assert {signing_key(each) for each in ("whsec_a2V5cw==", "a2V5cw", "a2V5cw==\n")} == {b"keys"}
    for wrong in ("my secret", "whsec_", "é"):
        with pytest.raises(SettingsError, match="openssl rand"):
            signing_key(wrong)


def test_an_event_has_the_link_to_its_question(launch, receiver):
    supervisor = launch(SETTINGS, env=receiver.env).ready()
    start(supervisor, ["act", REMOVE])
    body = json.loads(eventually(lambda: receiver.taken)[0][1])
    place = f"/console#/c/main?question={question(supervisor)['id']}"
    assert body["url"] == f"http://442.agent.localhost:{supervisor.port}{place}"
