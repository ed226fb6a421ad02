"""Runs commands in copies of one process that has imported torch, which is most of what a scripted compile costs.

Each line of standard input is a command, and is answered with its process id and then its exit status.
Its workers are copies too.
"""

import importlib
import json
import os
import signal
import subprocess
import sys
import time
import traceback
import types

from ipuopts import cli
from ipuopts.compile import attempt
from ipuopts.processes import guard, supervised

OWN_PATH = sys.path[1:]


def in_a_copy(function, environment, streams, keep=()):
    """Return the id of a process that calls the function as a new interpreter would."""
    pid = os.fork()
    if pid:
        return pid
    status = 1
    try:
        os.setsid()
        for number, descriptor in enumerate(streams):
            os.dup2(descriptor, number)
        for first, last in zip([2, *sorted(keep)], [*sorted(keep), 1024]):
            os.closerange(first + 1, last)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        os.environ.clear()
        os.environ.update(environment)
        sys.path[:] = [*environment["PYTHONPATH"].split(os.pathsep), *OWN_PATH]
        attempt._STARTED = time.time()
        signal.alarm(900)  # a command that hangs must not hang the tests
        status = function() or 0
    except SystemExit as stop:
        status = stop.code
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


class Guard:
    """As much of `Popen` as `Supervised` uses."""

    def __init__(self, argv, stdout, pass_fds, env, **_):
        reading, writing = os.pipe()
        streams = reading, stdout.fileno(), stdout.fileno()
        self.pid = in_a_copy(lambda: guard.main(*pass_fds), env, streams, pass_fds)
        os.close(reading)
        self.stdin, self.returncode = os.fdopen(writing, "wb"), None

    def poll(self):
        if self.returncode is None:
            ended, status = os.waitpid(self.pid, os.WNOHANG)
            self.returncode = exit_code(status) if ended else None
        return self.returncode

    def wait(self, timeout=None):
        while self.poll() is None:
            time.sleep(0.01)


def exit_code(status):
    return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def serve(argv, folder, environment, out, err):
    os.chdir(folder)
    with open(os.devnull) as nothing, open(out, "w") as output, open(err, "w") as errors:
        pid = in_a_copy(lambda: cli.main(argv), environment, [one.fileno() for one in (nothing, output, errors)])
    print(pid)
    print(exit_code(os.waitpid(pid, 0)[1]))


if __name__ == "__main__":
    for name in ("torch._dynamo", "ipuopts.cli.compile", "ipuopts.compile.script"):  # a trace needs the first
        importlib.import_module(name)
    supervised.subprocess = types.SimpleNamespace(**{**vars(subprocess), "Popen": Guard})
    for line in sys.stdin:
        serve(*json.loads(line))
