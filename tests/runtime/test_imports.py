"""Cheaper imports leave the process as they found it."""

import gc
import sys

import pytest

from supervisor.runtime.imports import import_alone, lean_imports


def test_the_collector_is_back_after_an_import_that_fails():
    with pytest.raises(ModuleNotFoundError), lean_imports():
        import_alone("json.missing")
    assert gc.isenabled()


def test_a_module_can_be_had_without_its_packages(tmp_path, monkeypatch):
    (inner := tmp_path / "heavy/inner").mkdir(parents=True)
    for package in (inner, inner.parent):
        (package / "__init__.py").write_text("raise AssertionError")
    (inner / "light.py").write_text("VALUE = 1")
    monkeypatch.syspath_prepend(tmp_path)
    assert import_alone("heavy.inner.light").VALUE == 1
    assert not [name for name in sys.modules if name.startswith("heavy")]
