"""Make paths in a running sandbox read-only again: reprotect.py PID PATH...

When the user's own git replaces .git/config, the kernel drops the mount that was on the old file.
This is run as a script, outside, since only a process with one thread can enter a user namespace.
"""

import ctypes
import fcntl
import os
import sys

_NS_GET_USERNS = 0xB701
_READ_ONLY, _REMOUNT, _BIND, _RELATIME = 1, 32, 4096, 1 << 21
# A mount that came from outside must keep these. statvfs and mount have the same bits for them.
_LOCKED = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC | os.ST_NOATIME | os.ST_NODIRATIME


def main(pid: str, *paths: str) -> None:
    libc = ctypes.CDLL(None, use_errno=True)

    def check(result: int) -> None:
        if result:
            sys.exit(os.strerror(ctypes.get_errno()))

    mounts = os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY)
    owner = fcntl.ioctl(mounts, _NS_GET_USERNS)
    if not os.path.samestat(os.fstat(owner), os.stat("/proc/self/ns/user")):  # noqa: PTH116
        check(libc.setns(owner, 0))
    check(libc.setns(mounts, 0))
    for path in map(os.fsencode, paths):
        check(libc.mount(path, path, None, ctypes.c_ulong(_BIND), None))
        flags = os.statvfs(path).f_flag
        kept = flags & _LOCKED | (_RELATIME if flags & os.ST_RELATIME else 0)
        again = ctypes.c_ulong(_BIND | _REMOUNT | _READ_ONLY | kept)
        check(libc.mount(None, path, None, again, None))


if __name__ == "__main__":
    main(*sys.argv[1:])
