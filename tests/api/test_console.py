"""What the supervisor serves for the console. The page itself is tested in e2e/."""

import re

import pytest

PAGE = "/_supervisor/console"


@pytest.fixture(scope="module")
def supervisor(launch_shared):
    return launch_shared().ready()


def test_every_file_that_the_page_names_is_served_and_can_be_revalidated(supervisor):
    paths = re.findall(r'(?:href|src)="([^"]+)"', supervisor.http.get(PAGE).text)
    assert f"{PAGE}/main.js" in paths
    for path in paths:
        etag = supervisor.http.get(path).raise_for_status().headers["etag"]
        assert supervisor.http.get(path, headers={"if-none-match": etag}).status_code == 304


@pytest.mark.parametrize("name", ["index.html", "%2e%2e/page.py", "ui", ""])
def test_nothing_else_is_served_from_its_folder(supervisor, name):
    assert supervisor.http.get(f"{PAGE}/{name}").json()["code"] == "not_found"


def test_it_may_frame_the_origins_of_views_and_not_its_own(supervisor):
    policy = supervisor.http.get(PAGE).headers["content-security-policy"]
    assert policy.endswith(f"; frame-src http://*.agent.localhost:{supervisor.port}")


def test_the_overview_tells_where_views_are(supervisor):
    assert supervisor.get("/overview")["origins"] == f"http://*.agent.localhost:{supervisor.port}"
