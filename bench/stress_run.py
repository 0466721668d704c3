"""One stress run: clients that repeat their loads, the kills, the full disk and the report."""

import contextlib
import errno
import faulthandler
import random
import secrets
import statistics
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import psutil

from bench.rig import Rig, free_port, resident_mb, table

HANG_SECONDS = 60
SUPERVISOR = "the supervisor"  # As a victim, it is started again after its kill.

T = TypeVar("T")
Load = Callable[[str], None]  # It is given a word that no other call has.
Loads = Sequence[tuple[Load, float]]  # Each has its pause, in seconds.

_CATCH_UP_SECONDS = 10


class Fault(Exception):
    pass


class Run:
    """`honest` are the errors by which a client is told of a failure, which is no fault."""

    def __init__(self, rig: Rig, seconds: float, honest: tuple[type[Exception], ...]) -> None:
        self.port = free_port()
        self.over = threading.Event()
        self.faults: list[str] = []
        self.kills: Counter[str] = Counter()
        self.log = ""  # It is whole once the supervisor has stopped.
        self._rig, self._seconds, self._honest = rig, seconds, honest
        self._counts: Counter[tuple[str, str]] = Counter()
        self._under_way: dict[str, tuple[str, float]] = {}
        self._samples: list[tuple[float, int]] = []
        self._life = contextlib.ExitStack()
        self._disk_has_room = threading.Lock()
        self._disk = rig.folder / str(self.port)
        self._disk.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m", "tmpfs", self._disk], check=True)
        rig.callback(subprocess.run, ["umount", "--lazy", self._disk])

    @contextlib.contextmanager
    def supervising(self, agent: Sequence[str], **options: Any) -> Iterator[None]:
        self._launch = partial(self._rig.supervisor, self.port, agent, measured=False, **options)
        with self._life:
            self._start()
            yield

    def go(self, loads: Loads, victims: Sequence[str], attendants: Loads = ()) -> None:
        """Repeat each load until the time is up, and each attendant until the loads have ended.

        A victim is a word of a command line.
        """
        done = threading.Event()
        work = [partial(self._repeat, self.over, *each) for each in loads]
        threads = _started([*work, partial(self._keep_killing, victims), self._fill_disk])
        attending = _started([partial(self._repeat, done, *each) for each in attendants])
        end = time.monotonic() + self._seconds
        while any(thread.is_alive() for thread in [*threads, *attending]):
            time.sleep(1)
            if time.monotonic() < end:
                self._sample()
            else:
                self.over.set()
            if not any(thread.is_alive() for thread in threads):
                done.set()
            # Heartbeats keep a hung call's socket busy, so its time-out would never see this.
            for name, began in list(self._under_way.values()):
                if time.monotonic() - began > HANG_SECONDS:
                    faulthandler.dump_traceback()
                    raise Fault(f"a hang in {name}, after these faults: {self.faults}")

    def persist(self, attempt: Callable[[], T]) -> T:
        """Try something until it works."""
        deadline = time.monotonic() + HANG_SECONDS
        while True:
            try:
                return attempt()
            except self._honest as error:
                if time.monotonic() > deadline:
                    raise Fault(f"it never worked again: {error}") from None
                time.sleep(0.3)

    def processes(self, word: str = "") -> list[psutil.Process]:
        """All that the supervisor started work in the scratch folder or name it."""
        return [
            each
            for each in psutil.process_iter(["cwd", "cmdline"])
            if str(self._rig.folder) in str(each.info)
            and each != self._supervisor
            and each.info["cmdline"]
            and word in " ".join(each.info["cmdline"])
        ]

    def leak_checks(self) -> dict[str, bool]:
        """Compare the last fifth of the run with the second."""
        fifth = len(self._samples) // 5
        early, late = (
            [statistics.median(column) for column in zip(*part, strict=True)]
            for part in (self._samples[fifth : 2 * fifth], self._samples[-fifth:])
        )
        return {
            f"memory {early[0]:.0f} MB, then {late[0]:.0f}": late[0] < early[0] * 1.1,
            f"descriptors {early[1]:.0f}, then {late[1]:.0f}": late[1] < early[1] + 20,
        }

    def report(self, checks: Mapping[str, bool]) -> list[str]:
        """Print the counts and the checks, and return the faults."""
        left, traceback = self.processes(), self.log.partition("Traceback")[2][:2000]
        checks = {
            **checks,
            f"{len(left)} processes left": not left,
            f"{self.log.count('Traceback')} tracebacks{traceback}": not traceback,
        }
        rows = [
            [load, *(f"{self._counts[load, each]:,}" for each in ("right", "told", "fault"))]
            for load in sorted({load for load, _ in self._counts})
        ]
        table(["load", "right", "failed visibly", "faults"], rows)
        print("kills:", dict(self.kills), *checks, sep="\n", flush=True)
        idle = [f"{load} never worked" for load, right, *_ in rows if right == "0"]
        return [*(check for check, passed in checks.items() if not passed), *idle, *self.faults]

    def _start(self) -> None:
        self._life.callback(self._keep_log)
        self._supervisor = self._life.enter_context(self._launch())

    def _keep_log(self) -> None:
        self.log += (self._rig.folder / f"{self.port}.log").read_text()

    def _sample(self) -> None:
        with contextlib.suppress(psutil.Error):
            self._samples.append((resident_mb(self._supervisor), self._supervisor.num_fds()))

    def _repeat(self, until: threading.Event, load: Load, pause: float) -> None:
        while not until.wait(pause):
            outcome, word = "right", secrets.token_hex(8)
            self._under_way[word] = load.__name__, time.monotonic()
            try:
                load(word)
            except self._honest:
                outcome = "told"
                time.sleep(0.05)
            except Exception as error:
                outcome = "fault"
                self.faults.append(f"{load.__name__}: {error!r}"[:400])
            del self._under_way[word]
            self._counts[load.__name__, outcome] += 1

    def _keep_killing(self, victims: Sequence[str]) -> None:
        while not self.over.wait(random.uniform(1, 7)):
            if (victim := random.choice(victims)) == SUPERVISOR:
                self._restart()
                continue
            for process in self.processes(victim):
                with contextlib.suppress(psutil.Error):
                    process.kill()
                    self.kills[victim] += 1

    def _restart(self) -> None:
        """None comes while the disk is full. e2e/test_full_disk.py has that case."""
        if self._disk_has_room.acquire(blocking=False):
            self._supervisor.kill()
            self.kills[SUPERVISOR] += 1
            self._life.close()
            try:
                self._start()
            except SystemExit as why:
                self.faults.append(str(why))
                self.over.set()
            self._disk_has_room.release()

    def _fill_disk(self) -> None:
        self.over.wait(self._seconds / 2)
        filler = self._disk / "filler"
        with self._disk_has_room:
            try:
                with filler.open("wb", buffering=0) as file:
                    while True:
                        file.write(bytes(4096))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
            time.sleep(min(20, self._seconds / 10))
            filler.unlink()
            time.sleep(_CATCH_UP_SECONDS)


def _started(work: Sequence[Callable[[], None]]) -> list[threading.Thread]:
    threads = [threading.Thread(target=each, daemon=True) for each in work]
    for thread in threads:
        thread.start()
    return threads
