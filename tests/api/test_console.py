"""What the supervisor serves for the console. The page itself is tested in e2e/."""

import re

import pytest

from supervisor.console.page import bundle

PAGE = "/_supervisor/console"
OWN_ORIGIN = {"host": "442.agent.localhost:8080"}


@pytest.fixture(scope="module")
def supervisor(launch_shared):
    return launch_shared().ready()


def test_every_file_that_the_page_names_is_served_and_can_be_revalidated(supervisor):
    paths = re.findall(
        r'(?:href|src)="([^"]+)"', supervisor.http.get(PAGE, headers=OWN_ORIGIN).text
    )
    assert {f"{PAGE}/{name}" for name in ("icon.svg", "styles.css", "main.js")} <= set(paths)
    for path in paths:
        etag = supervisor.http.get(path).raise_for_status().headers["etag"]
        assert supervisor.http.get(path, headers={"if-none-match": etag}).status_code == 304


@pytest.mark.parametrize("name", ["index.html", "%2e%2e/page.py", "ui", ""])
def test_nothing_else_is_served_from_its_folder(supervisor, name):
    assert supervisor.http.get(f"{PAGE}/{name}").json()["code"] == "not_found"


def test_it_may_frame_the_origins_of_views_and_not_its_own(supervisor):
    policy = supervisor.http.get(PAGE, headers=OWN_ORIGIN).headers["content-security-policy"]
    assert policy.partition("; frame-src ")[2].split() == [
        "http://*.agent.localhost:8080",
        "http://localhost:8080",
    ]


def test_its_old_address_leads_to_its_own_origin(supervisor):
    location = supervisor.http.get(PAGE).headers["location"]
    assert location == f"http://442.agent.localhost:{supervisor.port}/console"


def test_the_overview_tells_where_views_are(supervisor):
    assert supervisor.get("/overview")["origins"] == f"http://*.agent.localhost:{supervisor.port}"


def test_a_module_is_bundled_after_those_that_it_imports():
    script = bundle(
        {
            "pages/a.js": 'import { b, c } from "../ui/b.js";\nb(c);',
            "ui/b.js": "export async function* b() {}\nexport const c = 1;",
        }
    )
    assert script.splitlines()[1:] == [
        "{ // ui/b.js",
        "async function* b() {}",
        "const c = 1;",
        '$modules["ui/b.js"] = { b, c };',
        "}",
        "{ // pages/a.js",
        'const { b, c } = $modules["ui/b.js"];',
        "b(c);",
        '$modules["pages/a.js"] = {  };',
        "}",
    ]


@pytest.mark.parametrize(
    "source",
    [
        "export let changing = 1;",
        "export default 1;",
        'import * as b from "./b.js";',
        'import { b as c } from "./b.js";',
        'import { itself } from "./a.js";',
    ],
)
def test_a_module_that_would_mean_something_else_in_the_bundle_is_refused(source):
    with pytest.raises(ValueError, match=r"a\.js"):
        bundle({"a.js": source, "b.js": "export const b = 1;"})
