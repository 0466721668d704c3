"""A Vite project whose one module replaces itself."""

from playwright.sync_api import expect

MODULE = 'document.querySelector("h1").textContent = "{}"; import.meta.hot.accept();'


def start_vite(program, folder, port):
    site = folder / "site"
    site.mkdir()
    (site / "index.html").write_text('<h1></h1><script type="module" src="/main.js"></script>')
    (site / "main.js").write_text(MODULE.format("first"))
    program("vite", "site", "--port", port, port=port)


def check_hot_reload(page, folder, navigate):
    with page.expect_console_message(lambda message: message.text == "[vite] connected."):
        navigate()
    expect(page.locator("h1")).to_have_text("first")
    page.evaluate("window.unreloaded = true")
    (folder / "site" / "main.js").write_text(MODULE.format("second"))
    expect(page.locator("h1")).to_have_text("second")
    assert page.evaluate("window.unreloaded")
