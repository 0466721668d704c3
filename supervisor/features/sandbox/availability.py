"""Whether this machine can give us a sandbox, and if not, the cure. Everything here blocks."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from supervisor.runtime.folders import SYSTEM_PATH
from supervisor.runtime.users import User

# PATH is not searched, since it may hold a folder that the agent can write.
_APPARMOR_RULE = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_CONTAINER_SIGNS = ("/.dockerenv", "/run/.containerenv", "/run/secrets/kubernetes.io")
_TRIAL_SECONDS = 20
_PROFILE = "profile bwrap {program} flags=(unconfined) {{ userns, }}"


def find_bwrap() -> str | None:
    return shutil.which("bwrap", path=SYSTEM_PATH)


def isolation(user: User | None) -> list[str]:
    """bwrap's options for all but the files."""
    shared = ["--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts", "--as-pid-1"]
    shared += ["--unshare-cgroup-try", "--new-session"]
    if os.geteuid() != 0:
        return [*shared, "--unshare-user-try"]
    # With a user, the first process stays root only to become that user. Root as the agent may have
    # to work in a project that is somebody else's.
    kept = ("SETUID", "SETGID", *(() if user else ("DAC_OVERRIDE", "CHOWN", "FOWNER", "SETFCAP")))
    return [*shared, "--cap-drop", "ALL", *(w for cap in kept for w in ("--cap-add", f"CAP_{cap}"))]


def why_unavailable(user: User | None) -> str | None:
    if sys.platform != "linux":
        return "It needs Linux. Run the supervisor in a Linux virtual machine to have one."
    if (program := find_bwrap()) is None:
        return (
            "There is no bwrap. Install the package bubblewrap, as by: sudo apt install bubblewrap"
        )
    mounts = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
    trial = [program, *isolation(user), *mounts, "/bin/sh", "-c", ""]
    try:
        done = subprocess.run(
            trial, capture_output=True, env={}, cwd="/", timeout=_TRIAL_SECONDS, errors="replace"
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"{program} cannot be run: {error}."
    return explain(program, done.stderr) if done.returncode else None


def explain(program: str, said: str) -> str:
    said = " ".join(said.split())[:300].rstrip(".")
    # AppArmor lets the namespace be made, and then refuses its use. A container refuses it at once.
    is_made = "RTM_NEWADDR" in said or "uid map" in said
    if is_made and _APPARMOR_RULE.exists() and _APPARMOR_RULE.read_text().strip() == "1":
        profile = _PROFILE.format(program=os.path.realpath(program))
        return (
            f"AppArmor forbids it, as on Ubuntu 24.04 ({said}). Allow it once, with: "
            f"echo 'abi <abi/4.0>, {profile}' | sudo tee /etc/apparmor.d/bwrap && "
            "sudo apparmor_parser -r /etc/apparmor.d/bwrap"
        )
    if any(map(os.path.lexists, _CONTAINER_SIGNS)):
        return (
            f"This container forbids it ({said}). Run the supervisor outside the container, or "
            "give Docker --cap-add SYS_ADMIN --cap-add NET_ADMIN --security-opt "
            "apparmor=unconfined --security-opt seccomp=unconfined --security-opt "
            "systempaths=unconfined, which weakens the container."
        )
    return (
        f"The kernel forbids it ({said}). It needs user namespaces: the sysctls "
        "user.max_user_namespaces and, if there is one, kernel.unprivileged_userns_clone above 0."
    )
