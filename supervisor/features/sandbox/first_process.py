"""A sandbox's first process. It starts programs there, and hands out sockets of its network.

It is run as a script, with the control socket's descriptor as its argument. When that closes, it
exits, and the kernel ends all else in the sandbox. It has no right that the agent lacks, unless the
agent has a user of its own, who then cannot touch it.
"""

import contextlib
import marshal
import os
import resource
import select
import signal
import socket
import sys

IPV4, IPV6, START = b"4", b"6", b"s"
# START comes with a file that holds the request, a socket for the new process to report on, a pipe
# for its exit status, and its stdin, stdout and stderr.
_DESCRIPTORS = 6
_RLIMIT_LOCKS = 10


def main(control: socket.socket) -> None:
    control.set_inheritable(False)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # A first process hears only what it handles.
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda number, frame: None)
    status_pipes: dict[int, int] = {}
    control.send(b"ready")  # The kernel adds our pid as the supervisor sees it.
    waiting = select.poll()
    for descriptor in (control.fileno(), woken):
        waiting.register(descriptor, select.POLLIN)
    while True:
        readable = dict(waiting.poll())
        if woken in readable:
            os.read(woken, 4096)
            _reap(status_pipes)
        if control.fileno() in readable:
            kind, descriptors, _, _ = socket.recv_fds(control, 1, _DESCRIPTORS)
            if not kind:
                return
            if kind == START:
                status_pipes |= _start(descriptors)
            else:
                _send_socket(control, socket.AF_INET if kind == IPV4 else socket.AF_INET6)


def _send_socket(control: socket.socket, family: int) -> None:
    try:
        made = socket.socket(family)
    except OSError as error:
        control.send(b"%d" % (error.errno or 0))
    else:
        with made:
            socket.send_fds(control, [b"0"], [made.fileno()])


def _start(descriptors: list[int]) -> dict[int, int]:
    """The new process's pid, with the pipe for its status."""
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    try:
        request, report, status, *streams = descriptors
        if (pid := os.fork()) == 0:
            _become(request, report, streams)
        descriptors.remove(status)
        return {pid: status}
    except (OSError, ValueError):  # The supervisor sees the socket close with no report.
        return {}
    finally:
        for descriptor in descriptors:
            os.close(descriptor)


def _become(request: int, report: int, streams: list[int]) -> None:
    step = b"folder"
    try:
        os.setsid()
        os.write(report, b"started")
        command, cwd, env, identity, marker = marshal.loads(os.pread(request, 1 << 30, 0))
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored, signal.SIG_DFL)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(_RLIMIT_LOCKS, (marker, resource.getrlimit(_RLIMIT_LOCKS)[1]))
        if identity:
            os.setgroups(identity["extra_groups"])
            os.setgid(identity["group"])
            os.setuid(identity["user"])
        os.chdir(cwd)
        step = b"program"
        os.execvpe(command[0], command, env)
    except OSError as error:
        os.write(report, b"%b %d" % (step, error.errno or 0))
    finally:
        os._exit(127)


def _reap(status_pipes: dict[int, int]) -> None:
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if (pipe := status_pipes.pop(ended[0], None)) is not None:
                with contextlib.suppress(OSError):
                    os.write(pipe, b"%d" % os.waitstatus_to_exitcode(ended[1]))
                os.close(pipe)


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])))
