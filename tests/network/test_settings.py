import pytest

from supervisor.runtime.errors import SettingsError
from supervisor.settings.load import load_settings


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(text, variable=""):
        monkeypatch.setenv("SUPERVISOR_NETWORK", variable)
        (file := tmp_path / "supervisor.toml").write_text(text)
        return load_settings(file).network

    return load


def test_the_guard_is_off_without_its_table(load):
    assert load("") is None


@pytest.mark.parametrize(
    ("text", "variable", "otherwise"),
    [
        ("[network]", "", "ask"),
        ("", "ask", "ask"),
        ("", "Deny", "deny"),
        ('[network]\nallow = ["a.test"]', "deny", "deny"),
        ('[network]\notherwise = "deny"', "ask", "deny"),
    ],
)
def test_the_variable_turns_it_on_and_yields_to_the_file(load, text, variable, otherwise):
    assert load(text, variable).otherwise == otherwise


def test_a_wrong_variable_is_named(load):
    with pytest.raises(SettingsError, match="SUPERVISOR_NETWORK: must be 'ask' or 'deny'"):
        load("", "yes")


def test_the_table_reads_back_from_its_dump(load):
    network = load('[network]\nallow = ["*.a.test", "[::1]:80"]')
    assert network.model_validate(network.model_dump()) == network


def test_entries_get_one_spelling(load):
    network = load('[network]\nallow = "A.Test., *.B.test:8443 [FD00:0::1]:80 ::ffff:10.0.0.1"')
    assert list(map(str, network.allow)) == ["a.test", "*.b.test:8443", "[fd00::1]:80", "10.0.0.1"]


@pytest.mark.parametrize(
    "entry",
    [
        *("https://a.test", "a.test/path", "*", "*a.test", "a.*.test", "*.10.0.0.1", "10.0.0.0/8"),
        *("", "a.test:0", "a.test:70000", "127.1", "bücher.test", 443, ["a.test"]),
    ],
)
def test_a_wrong_entry_stops_start_up_and_says_which(load, entry):
    with pytest.raises(SettingsError, match=r"network\.allow\[1\]: must be"):
        load(f'[network]\nallow = ["a.test", {entry!r}]')
