"""How long a client command takes, against Python's own start."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

ROUNDS = 21
PROGRAM = str(Path(sys.executable).with_name("supervisor"))


def main():
    with tempfile.TemporaryDirectory() as folder:
        env = {"XDG_STATE_HOME": f"{folder}/state", "PATH": "/usr/bin:/bin"}
        quiet = {"cwd": folder, "env": env, "stdout": subprocess.DEVNULL}
        serve = [PROGRAM, "serve", "--preset", "demo", "--port", "0"]
        with subprocess.Popen(serve, stderr=subprocess.PIPE, text=True, **quiet) as server:
            try:
                url = next(x for x in server.stderr if "listening on" in x).split()[-1]
                while httpx.get(f"{url}/_supervisor/readyz").is_error:
                    time.sleep(0.05)
                measure(quiet)
            finally:
                server.terminate()


def measure(options):
    commands = {"python -c pass": [sys.executable, "-c", "pass"]}
    for name in ("status", "questions", "history"):
        commands[f"supervisor {name}"] = [PROGRAM, name]
    times = {name: [] for name in commands}
    for _ in range(ROUNDS):
        for name, command in commands.items():
            began = time.perf_counter()
            subprocess.run(command, check=True, **options)
            times[name].append(time.perf_counter() - began)
    base = statistics.median(times["python -c pass"])
    print("| Command | ms | Ratio |\n| --- | --- | --- |")
    for name, each in times.items():
        median = statistics.median(each)
        print(f"| `{name}` | {median * 1000:.0f} | {median / base:.1f} |")


if __name__ == "__main__":
    main()
