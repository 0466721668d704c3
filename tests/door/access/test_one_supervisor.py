"""A state folder belongs to one supervisor, so that no other honours a link that it has revoked."""

import json

import pytest

from tests.support.running import scripted

pytestmark = pytest.mark.slow

ENV = {"SUPERVISOR_TOKEN": "t" * 32}


@pytest.fixture
def start(launch, tmp_path):
    """Starts supervisors that have their own folders and one state folder."""
    env = {**ENV, "SUPERVISOR_STATE_DIR": str(tmp_path / "state")}
    return lambda **options: launch(scripted(), env=env, **options)


def test_a_second_does_not_start_and_says_why(start, server, tmp_path):
    start(server=server).ready()
    second = start(server=server)
    assert second.exit_code() == 2
    assert f"Another supervisor is using the state in {tmp_path / 'state'}" in second.log


def test_doctor_runs_beside_a_server_that_holds_the_folder(start):
    serving = start().ready()
    link = serving.call("view_link", port=3000)
    doctor = start(server="doctor", arguments=())
    assert doctor.exit_code() == 0, doctor.log
    assert json.loads(doctor.log)
    assert serving.call("view_link_revoke", id=link["id"]) == {"revoked": True}
