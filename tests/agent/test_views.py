import asyncio

import pytest

from supervisor.agent.views import Views, parse_views
from supervisor.protocol.mcp.constants import structured

pytestmark = pytest.mark.anyio


class Source:
    def __init__(self):
        self.now = 100.0
        self.asked = 0
        self.open = asyncio.Event()
        self.open.set()
        self.views = Views(self.fetch, lambda: self.now)

    async def fetch(self):
        self.asked += 1
        answer = [{"port": self.asked}]
        await self.open.wait()
        return answer


async def test_a_crowd_causes_one_question():
    source = Source()
    answers = await asyncio.gather(*(source.views.current() for _ in range(50)))
    assert (answers, source.asked) == ([[{"port": 1}]] * 50, 1)


async def test_an_answer_lasts_a_second_at_most():
    source = Source()
    await source.views.current()
    source.now += 0.4
    assert await source.views.current() == [{"port": 1}]
    source.now += 0.6
    assert await source.views.current() == [{"port": 2}]


async def test_an_answer_from_before_a_drop_is_not_given_after_it():
    source = Source()
    source.open.clear()
    before = asyncio.create_task(source.views.current())
    while not source.asked:  # noqa: ASYNC110
        await asyncio.sleep(0)
    source.views.drop()
    after = asyncio.create_task(source.views.current())
    await asyncio.sleep(0)
    source.open.set()
    assert (await before, await after) == ([{"port": 1}], [{"port": 2}])


async def test_a_pinned_default_is_not_held_up_by_a_slow_look():
    source = Source()
    views = Views(source.fetch, lambda: source.now, pinned=True)
    await views.current()
    source.open.clear()
    views.drop()
    asyncio.get_running_loop().call_later(1.5, source.open.set)
    assert await views.current() == [{"port": 1}]
    source.open.set()


def test_only_entries_with_a_real_port_count():
    listed = [{"port": 0}, {"port": True}, {"port": "80"}, {"port": 65536}, None, {"port": 80}]
    assert parse_views({"views": listed}) == [{"port": 80}]
    assert parse_views(structured({"content": [{"text": '{"views": [{"port": 81}]}'}]})) == [
        {"port": 81}
    ]
    assert parse_views({"views": 7}) == []
