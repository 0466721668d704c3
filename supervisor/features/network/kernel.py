"""The nftables rules that keep one user's packets on loopback, and away from resolvers there.

A table is replaced in one transaction and outlives the supervisor, so no restart opens a gap. The
rules name no port of ours, so they are the same at each start. Everything here blocks.
"""

import os
import shutil
import subprocess
from pathlib import Path

from supervisor.runtime.errors import SettingsError

_SYSTEM_FOLDERS = "/usr/sbin:/sbin:/usr/bin:/bin:/run/current-system/sw/bin"
_NFT_SECONDS = 30
_NOTE_SUFFIX = ".network-rules"

# Packets are judged both before and after address translation, which has the priority -100.
# Docker's resolver has an address to itself and listens there on a random port, and so the whole
# address is refused, as are those of systemd-resolved. The ports are DNS, DNS over TLS, mDNS
# and LLMNR.
_RULES = """
table inet {table}
delete table inet {table}
table inet {table} {{
    chain refuse {{
        {refusal}
    }}
    chain judge {{
        oifname != "lo" goto refuse
        ip daddr != 127.0.0.0/8 goto refuse
        ip6 daddr != ::1 goto refuse
        ip daddr {{ 127.0.0.11, 127.0.0.53, 127.0.0.54 }} goto refuse
        meta l4proto {{ tcp, udp }} th dport {{ 53, 853, 5353, 5355 }} goto refuse
    }}
    chain before_nat {{
        type filter hook output priority -150
        meta skuid {uid} jump judge
    }}
    chain after_nat {{
        type filter hook output priority 0
        meta skuid {uid} jump judge
    }}
}}
"""
_REJECT = "meta l4proto tcp reject with tcp reset; reject"
# The end of its input tells this shell that we have gone. If no line came first, we were killed,
# and it gives the agent's watchdog time to end the agent.
_REMOVE_AT_EXIT = 'read -r _ || sleep 10; exec "$0" delete table inet "$1"'


def table_of(uid: int) -> str:
    return f"fly_supervisor_{uid}"


def confine(uid: int, state_dir: Path) -> None:
    """Set the user's rules until `release` is called. Raises `SettingsError`."""
    note = state_dir / f"{uid}{_NOTE_SUFFIX}"
    try:
        if not note.exists():
            note.touch(0o600)
    except OSError as error:
        raise SettingsError(f"Cannot make {note}: {error.strerror}.") from None
    _set_rules(table_of(uid), uid)


def release(state_dir: Path, *, but: int | None) -> None:
    """Remove the rules that were set from this state, but for one user's."""
    for note in state_dir.glob(f"*{_NOTE_SUFFIX}"):
        # Without nft or root, the rules are not ours to remove, and most likely never were set.
        if note.stem.isdecimal() and int(note.stem) != but and _nft() and os.geteuid() == 0:
            table = table_of(int(note.stem))
            if is_set(table):
                _apply(f"delete table inet {table}", "remove")
            note.unlink()


def is_set(table: str) -> bool:
    program = _nft()
    return bool(program and not _run([program, "list", "table", "inet", table]).returncode)


class TrialRules:
    """The same rules in a table of their own, which goes when this is closed or we are killed."""

    def __init__(self, uid: int) -> None:
        table = f"{table_of(uid)}_trial_{os.getpid()}"
        self._remover = subprocess.Popen(
            ["/bin/sh", "-c", _REMOVE_AT_EXIT, _nft() or "nft", table],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": _SYSTEM_FOLDERS},
            start_new_session=True,
        )
        try:
            _set_rules(table, uid)
        except SettingsError:
            self.close()
            raise

    def close(self) -> None:
        self._remover.communicate(b"\n")


def _set_rules(table: str, uid: int) -> None:
    """`reject` fails a program at once, but it is a module that a kernel may lack."""
    try:
        _apply(_RULES.format(table=table, uid=uid, refusal=_REJECT), "set")
    except SettingsError:
        _apply(_RULES.format(table=table, uid=uid, refusal="drop"), "set")


def _nft() -> str | None:
    # PATH is not searched, since it may hold a folder that the agent can write.
    return shutil.which("nft", path=_SYSTEM_FOLDERS)


def _run(command: list[str], script: str = "") -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command, input=script, capture_output=True, text=True, env={}, timeout=_NFT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(command, 1, "", str(error))


def _apply(script: str, verb: str) -> None:
    failed = f"Cannot {verb} the kernel's rules for [network] and [agent] user"
    if (program := _nft()) is None:
        raise SettingsError(f"{failed}: there is no nft. Install the package nftables.")
    if (done := _run([program, "-f", "-"], script)).returncode:
        cause = done.stderr.strip().partition("\n")[0].rpartition("Error: ")[2]
        raise SettingsError(
            f"{failed}. nft said: {cause}. It needs a kernel with nf_tables, and CAP_NET_ADMIN, "
            "which Docker gives with --cap-add NET_ADMIN."
        )
