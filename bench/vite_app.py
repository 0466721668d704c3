"""A Vite app of 500 modules, and a browser that loads it with an empty cache."""

import sys

from playwright.sync_api import Browser

from bench.rig import ROOT, Rig

MODULES = 500
_IMPORTS = 5  # Each module imports up to so many others.
_VITE = ROOT / ".e2e" / "node_modules" / ".bin" / "vite"
_PAGE = """<!doctype html><link rel="icon" href="data:,"><script type="module">
import { modules } from "/module0.js";
window.loaded = { modules, ms: performance.now() };
</script>"""


def write_app(rig: Rig, port: int) -> list[str]:
    """Write the app, and return the command of its dev server."""
    if not _VITE.exists():
        sys.exit("This benchmark needs Vite, which `scripts/e2e --version` installs.")
    (rig.folder / "app").mkdir()
    rig.write("app/index.html", _PAGE)
    for number in range(MODULES):
        first = number * _IMPORTS + 1
        children = range(first, min(first + _IMPORTS, MODULES))
        lines = [
            f'import {{ modules as m{child} }} from "./module{child}.js";' for child in children
        ]
        lines.append(f"export const modules = 1{''.join(f' + m{child}' for child in children)};")
        lines.append(f'export const text = "{"x" * 1000}";')
        rig.write(f"app/module{number}.js", "\n".join(lines))
    return [str(_VITE), "app", "--host", "127.0.0.1", "--port", str(port), "--strictPort"]


def cold_load(browser: Browser, port: int, cookie: str) -> float:
    """Return the milliseconds from the navigation's start until every module has run."""
    url = f"http://127.0.0.1:{port}/"
    name, _, value = cookie.partition("=")
    with browser.new_context() as context:
        context.add_cookies([{"name": name, "value": value, "url": url}])
        page = context.new_page()
        page.goto(url, timeout=120_000)
        loaded = page.evaluate("window.loaded")
    if not loaded or loaded["modules"] != MODULES:
        raise RuntimeError(f"the app did not load whole: {loaded}")
    return float(loaded["ms"])
