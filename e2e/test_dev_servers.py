"""Dev servers with their stock host and origin checks, through a host that is not localhost."""

import re

import pytest
from playwright.sync_api import expect

from e2e.vite import check_hot_reload, start_vite
from tests.support.running import closed_port, eventually, scripted

STREAMLIT_APP = """
import streamlit as st
st.write("Hello, " + st.text_input("Name"))
if file := st.file_uploader("File"):
    st.write(f"Got {len(file.read())} bytes")
"""


@pytest.fixture
def port():
    return closed_port()


@pytest.fixture
def url(launch, server, port):
    supervisor = launch(scripted(), server=server, env={"SUPERVISOR_ALLOWED_HOSTS": "agent.test"})
    supervisor.ready().call("set_views", ports=[port])
    return f"http://agent.test:{supervisor.port}"


def test_vite_loads_and_an_edit_hot_reloads(page, program, tmp_path, port, url):
    start_vite(program, tmp_path, port)
    sockets = []
    page.on("websocket", lambda socket: sockets.append(socket.url))
    check_hot_reload(page, tmp_path, lambda: page.goto(url))
    # Vite falls back to its own port if the proxy fails it, and here that would work.
    assert {socket.split("/")[2] for socket in sockets} == {url.split("/")[2]}


def test_jupyterlab_runs_a_cell(page, program, tmp_path, port, url):
    program("jupyter", "lab", "--port", port, "--no-browser", "--allow-root", port=port)
    token = eventually(lambda: re.search(r"token=(\w+)", (tmp_path / f"{port}.log").read_text()))[1]
    page.goto(f"{url}/?token={token}")
    page.locator('.jp-LauncherCard[data-category="Notebook"]').click()
    expect(page.get_by_text("Python 3 (ipykernel) | Idle")).to_be_visible()
    page.locator(".jp-Cell .cm-content").click()
    page.keyboard.type("111 * 111")
    page.keyboard.press("Shift+Enter")
    expect(page.locator(".jp-OutputArea-output")).to_have_text("12321")


def test_streamlit_reacts_to_a_widget_and_takes_an_upload(page, program, tmp_path, port, url):
    (tmp_path / "app.py").write_text(STREAMLIT_APP)
    (tmp_path / "upload.bin").write_bytes(bytes(3_000_000))
    offline = ["--server.address=127.0.0.1", "--browser.gatherUsageStats=false"]
    options = [f"--server.port={port}", "--server.headless=true", *offline]
    program("streamlit", "run", "app.py", *options, port=port)
    page.goto(url)
    page.get_by_label("Name").fill("proxy")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Hello, proxy")).to_be_visible()
    page.locator("input[type=file]").set_input_files(tmp_path / "upload.bin")
    expect(page.get_by_text("Got 3000000 bytes")).to_be_visible()


def test_one_open_tab_follows_the_agent_from_loading_to_its_app(
    page, launch, program, tmp_path, port
):
    supervisor = launch(scripted("--gated")).listening()
    heading = page.locator("h1")
    page.goto(supervisor.url)
    expect(heading).to_have_text("The agent is loading")
    (supervisor.folder / "gate").touch()
    expect(heading).to_have_text("No views yet")
    supervisor.call("set_views", ports=[port])
    expect(heading).to_have_text("Nothing is listening")
    page.screenshot(path=tmp_path / "closed.png")
    start_vite(program, tmp_path, port)
    expect(heading).to_have_text("first")
