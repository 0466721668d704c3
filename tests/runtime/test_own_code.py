"""Which of our code is put to the kernel. e2e/test_containment.py has a real second user."""

import os
import sys

import pytest

from supervisor.runtime.own_code import exposed_code

LIBRARY = [
    "module.py",
    "hook.pth",
    "__pycache__/module.cpython-311.pyc",
    "package/__init__.py",
    "package/inner/native.so",
    "package/inner/__pycache__/late.cpython-311.pyc",
    "namespace/part/late.py",
]
FOLDERS = ["package", "package/inner", "package/inner/__pycache__", "namespace"]


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """A folder of libraries, none of which is loaded, and which only their owner can write."""
    for name in [*LIBRARY, "library-1.dist-info/RECORD"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    for path in tmp_path.rglob("*"):
        path.chmod(0o755)
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    monkeypatch.setattr("supervisor.runtime.own_code._PACKAGE", str(tmp_path / "none"))
    monkeypatch.setattr("supervisor.runtime.own_code._loaded_modules", list)
    return tmp_path


def exposed_in(folder, uids=()):
    inside = (path for path in exposed_code(uids) if folder in path.parents)
    return {str(path.relative_to(folder)) for path in inside} - {"none"}


def test_what_only_its_owner_can_write_is_left_out(installed):
    assert exposed_in(installed) == set()


@pytest.mark.parametrize("mode", [0o775, 0o757])
@pytest.mark.parametrize("name", [*LIBRARY, *FOLDERS])
def test_what_others_may_write_is_found_before_it_is_loaded(installed, name, mode):
    (installed / name).chmod(mode)
    assert exposed_in(installed) == {name}


def test_what_the_user_owns_is_found(installed):
    assert exposed_in(installed, {os.geteuid()}) >= {*LIBRARY, *FOLDERS}


def test_links_are_found_and_followed_even_in_a_circle(installed):
    (elsewhere := installed / "not-a-package").mkdir(0o755)
    (elsewhere / "late.py").touch()
    (elsewhere / "late.py").chmod(0o666)
    (elsewhere / "again").symlink_to(elsewhere)
    (installed / "linked").symlink_to(elsewhere)
    assert exposed_in(installed) == {"linked", "linked/again", "linked/late.py"}


def test_a_working_folder_on_the_path_may_hold_folders_that_are_no_packages(installed):
    (installed / "library-1.dist-info").rename(installed / "data")
    for name in ("data", "package"):
        (installed / name).chmod(0o777)
    assert exposed_in(installed) == {"package"}


def test_a_module_that_was_loaded_from_outside_the_path_is_found(monkeypatch):
    monkeypatch.setattr(sys, "path", [])
    assert pytest.__file__ in map(str, exposed_code(()))
