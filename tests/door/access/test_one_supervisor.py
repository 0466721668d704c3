"""A state folder belongs to one supervisor, so that no other honours a link that it has revoked."""

import json

import pytest

from tests.support.running import eventually, scripted

pytestmark = pytest.mark.slow

ENV = {"SUPERVISOR_TOKEN": "t" * 32}


@pytest.fixture
def start(launch, tmp_path):
    """Starts supervisors that have their own folders and one state folder."""
    env = {**ENV, "SUPERVISOR_STATE_DIR": str(tmp_path / "state")}
    return lambda **options: launch(scripted(), env=env, **options)


def test_a_second_does_not_start_and_says_why(start, server, tmp_path):
    start(server=server).ready().call("view_link", port=3000)
    second = start(server=server)
    assert second.exit_code() == 2
    assert f"Another supervisor is using the state in {tmp_path / 'state'}" in second.log


def test_a_folder_that_appears_later_is_refused_to_the_second(start, server):
    first, second = (each.ready() for each in [start(server=server), start(server=server)])
    link = first.call("view_link", port=3000)
    assert second.http.get("/?" + link["url"].partition("?")[2]).status_code == 401
    assert "Another supervisor" in second.refusal("view_link", port=3000)
    assert "Another supervisor" in second.refusal("view_link_revoke", id=link["id"])


def test_the_second_warns_for_as_long_as_the_first_has_the_folder(start):
    def conflicts(supervisor):
        return [each for each in supervisor.agent()["warnings"] if "Another supervisor" in each]

    first, second = (each.ready() for each in [start(), start()])
    first.call("view_link", port=3000)
    eventually(lambda: conflicts(second))
    assert not conflicts(first)
    first.stop()
    eventually(lambda: not conflicts(second))


def test_doctor_runs_beside_a_server_that_holds_the_folder(start):
    serving = start().ready()
    link = serving.call("view_link", port=3000)
    doctor = start(server="doctor", arguments=())
    assert doctor.exit_code() == 0, doctor.log
    assert json.loads(doctor.log)
    assert serving.call("view_link_revoke", id=link["id"]) == {"revoked": True}
