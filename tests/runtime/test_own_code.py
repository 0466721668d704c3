"""Which of our code is put to the kernel. e2e/test_containment.py has a real second user."""

import importlib.util
import os
import sys
from pathlib import Path

import pytest

from supervisor.startup.containment import exposed_code, shut_out_foreign_modules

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
    monkeypatch.setattr("supervisor.startup.containment._PACKAGE", str(tmp_path / "none"))
    monkeypatch.setattr("supervisor.startup.containment._loaded_modules", list)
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


@pytest.fixture
def working_folder(installed, monkeypatch):
    """Makes files in a working folder on the path, and says which stay exposed to their owner."""
    (here := installed / "working-folder").mkdir()
    monkeypatch.chdir(here)
    sys.path.insert(0, "")
    before = set(sys.modules)

    def working_folder(*names):
        for name in names:
            (here / name).parent.mkdir(exist_ok=True)
            (here / name).touch()
        shut_out_foreign_modules({os.geteuid()})
        return exposed_in(here, {os.geteuid()})

    yield working_folder
    for name in sys.modules.keys() - before:
        if sys.modules[name] is None:
            del sys.modules[name]


@pytest.mark.parametrize("name", ["shop.py", "shop/__init__.py", "shop/page.html"])
def test_the_users_project_in_the_working_folder_is_allowed_and_never_imported(
    working_folder, name
):
    assert working_folder(name, "checkout.egg-info/PKG-INFO") == set()
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("shop")


@pytest.mark.parametrize("name", ["wave.py", "pytest.py", "module.py", "package/__init__.py"])
def test_what_would_hide_a_library_from_the_working_folder_is_found(working_folder, name):
    assert name in working_folder(name)


def test_a_folder_that_becomes_a_package_later_hides_no_library(working_folder, installed):
    assert working_folder("package/notes.txt") == set()
    Path("package/__init__.py").touch()
    importlib.invalidate_caches()
    assert importlib.util.find_spec("package").origin == str(installed / "package/__init__.py")


def test_bytecode_in_the_working_folder_is_found(working_folder):
    sys.path[:] = [""]
    assert "__pycache__" in working_folder("__pycache__/host.cpython-311.pyc")


def test_libraries_that_are_installed_in_the_working_folder_are_found(working_folder):
    assert working_folder("shop.py", "shop-1.dist-info/RECORD") == {"shop.py"}


def test_a_program_that_was_loaded_from_the_working_folder_is_found(working_folder, monkeypatch):
    loaded = [(str(Path.cwd() / "shop.py"), None)]
    monkeypatch.setattr("supervisor.startup.containment._loaded_modules", lambda: loaded)
    assert working_folder("shop.py") == {"shop.py"}
