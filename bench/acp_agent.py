"""The least that an ACP agent can be.

Its prompt is `COUNT RATE`: so many updates, so many a second, or with 0 as fast as it can. Each
update's text is the time at which it was sent.
"""

import json
import sys
import time
import uuid


def send(**message: object) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def chatter(session: str, count: int, rate: int) -> None:
    began = time.monotonic()
    for number in range(count):
        if rate and (early := began + number / rate - time.monotonic()) > 0:
            time.sleep(early)
        content = {"type": "text", "text": repr(time.monotonic())}
        update = {"sessionUpdate": "agent_thought_chunk", "content": content}
        send(method="session/update", params={"sessionId": session, "update": update})


for line in sys.stdin:
    request = json.loads(line)
    params = request["params"]
    if request["method"] == "session/prompt":
        chatter(params["sessionId"], *map(int, params["prompt"][0]["text"].split()))
    if "id" in request:
        result = {"protocolVersion": 1, "sessionId": uuid.uuid4().hex, "stopReason": "end_turn"}
        send(id=request["id"], result=result)
