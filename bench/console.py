"""Opening and scrolling a transcript of 10,000 events in the console, in Chromium.

scripts/bench console. The peer is a static page with no script, which has the same styles and
the same transcript, and is served from a file by Python's own web server. Either has opened once
the transcript's end is on the screen. Scrolling goes from there to its start.
"""

import contextlib
import json
import statistics
import sys
from collections.abc import Iterator
from urllib.parse import urlsplit

from playwright.sync_api import Browser, Page

from bench.browser import chromium
from bench.rig import ROOT, Rig, call_tool, connect, free_port, made_token, require, table

EVENTS = 10_000
ROUNDS = 5
AGENT = [sys.executable, "-S", str(ROOT / "tests" / "support" / "puppet_acp.py")]
STYLES = ROOT / "supervisor" / "console" / "static" / "styles"
PROMPT = "Sort the list, and run the tests."
SCREEN = {"width": 1440, "height": 900}
SENTENCE = "The `list` is now **sorted** by the days that are left, and its tests pass again."
WORDS = SENTENCE.split()

# Notes the time of the first frame after the one that shows the last task's end.
WATCH_OPENING = """window.opened = new Promise(resolve => (function look() {
    const region = document.querySelector(".scroller");
    if (!region?.querySelector(".receipt") || document.readyState === "loading") {
        return requestAnimationFrame(look);
    }
    region.scrollTop = region.scrollHeight;
    requestAnimationFrame(() => resolve(performance.now()));
})())"""
# Scrolls to the start at 200 pixels a frame, and returns the time between frames.
SCROLL_BACK = """async () => {
    const region = document.querySelector(".scroller");
    const frame = () => new Promise(requestAnimationFrame);
    const gaps = [];
    let last = await frame();
    while (region.scrollTop > 0 || !document.querySelector(".earlier").hidden) {
        region.scrollTop -= 200;
        const now = await frame();
        gaps.push(now - last);
        last = now;
    }
    return gaps;
}"""


def words(count: int) -> list[list[object]]:
    return [
        ["say", WORDS[at % len(WORDS)] + ("\n\n" if at % 45 == 44 else " ")] for at in range(count)
    ]


def command(number: int) -> list[list[object]]:
    call = {"toolCallId": str(number), "title": f"npm test -- part{number}", "kind": "execute"}
    output = {"type": "content", "content": {"type": "text", "text": "\x1b[32mok\x1b[0m\n" * 3}}
    ended = {"toolCallId": str(number), "status": "completed", "content": [output]}
    return [
        ["update", {"sessionUpdate": "tool_call", **call}],
        ["update", {"sessionUpdate": "tool_call_update", **ended}],
    ]


def transcripts() -> Iterator[tuple[str, list[list[list[object]]]]]:
    """Each shape of transcript, as the steps of each of its tasks. A task adds two events."""
    task = [step for number in range(6) for step in (*command(number), *words(31))]
    yield "50 tasks of words and commands", [task] * (EVENTS // 200)
    yield "one message", [words(EVENTS - 2)]


def measure(browser: Browser, url: str) -> tuple[float, Page]:
    """The milliseconds to open it with an empty cache, and the open page."""
    page = browser.new_page(viewport=SCREEN)
    page.add_init_script(WATCH_OPENING)
    if token := made_token(urlsplit(url).port or 0):
        page.add_init_script(f"localStorage.setItem('supervisor.token', '{token}')")
    page.goto(url)
    return page.evaluate("window.opened"), page


def static_copy(page: Page) -> str:
    styles = "".join(path.read_text() for path in sorted(STYLES.glob("*.css")))
    app = page.evaluate("document.getElementById('app').outerHTML")
    return f'<!doctype html><meta charset="utf-8"><style>{styles}</style>{app}'


def compare(browser: Browser, rig: Rig, console: str, static: str) -> Iterator[list[str]]:
    frames = {}
    for url in (console, static):
        with contextlib.closing(measure(browser, url)[1]) as page:
            frames[url] = sorted(page.evaluate(SCROLL_BACK))
            rig.write("static.html", static_copy(page))
    opening: dict[str, list[float]] = {console: [], static: []}
    for url in (console, static) * ROUNDS:
        milliseconds, page = measure(browser, url)
        opening[url].append(milliseconds)
        page.close()
    for name, url in {"the console": console, "a static page": static}.items():
        gaps, opened = frames[url], statistics.median(opening[url])
        ratio = opened / statistics.median(opening[static])
        spread = (gaps[len(gaps) // 2], gaps[len(gaps) * 99 // 100], gaps[-1])
        yield [name, f"{opened:.0f}", f"{ratio:.1f}", *(f"{gap:.0f}" for gap in spread)]


def main() -> None:
    require("chromium")
    port, static_port, rows = free_port(), free_port(), []
    files = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", str(static_port)]
    # The browser starts before the rig, which would keep it to one core.
    with chromium("*.localhost") as browser, Rig() as rig, rig.server(files, static_port):
        rig.enter_context(rig.supervisor(port, AGENT, agent_settings='kind = "acp"'))
        for shape, tasks in transcripts():
            with contextlib.closing(connect(port)) as control:
                conversation = call_tool(control, "conversation_new", {"title": shape})
                for steps in tasks:
                    rig.write("scenes.json", json.dumps({PROMPT: steps}))
                    task = {"input": PROMPT, **conversation}
                    started = call_tool(control, "interaction_start", task)
                    call_tool(control, "interaction_await", started)
            place = f"/console#/c/{conversation['conversationId']}"
            urls = (
                f"http://442.agent.localhost:{port}{place}",
                f"http://127.0.0.1:{static_port}/static.html",
            )
            rows += ([shape, *row] for row in compare(browser, rig, *urls))
    frames = ("Median frame, ms", "99th percentile", "Longest")
    table(["Transcript", "In", "Opens in, ms", "Ratio", *frames], rows)


if __name__ == "__main__":
    main()
