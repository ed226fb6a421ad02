"""Start Python as a copy of one process that has imported torch, which is most of what a child of the tests costs.

A copy cannot show what a command imports, nor take the interpreter's flags. Such tests start a real interpreter,
and so does at least one for each command.
"""

import array
import atexit
import fcntl
import gc
import importlib
import importlib.util
import json
import os
import pkgutil
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
import types
from contextlib import ExitStack, suppress

ROOT = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_OUT_OF_THE_WAY = 200  # above any descriptor that a copy is to get
_server = None


def _connection():
    global _server
    if _server is None:
        _server, theirs = socket.socketpair()
        with theirs:  # -E keeps the first test's PYTHONPATH from all the later ones
            process = subprocess.Popen([sys.executable, "-EBu", __file__], stdin=theirs, start_new_session=True)
        atexit.register(lambda: (process.kill(), process.wait()))
        _server.recv(1)  # it is ready, so that its start counts against no timeout
    return _server


class Copy:
    """As much of `Popen` as the tests and `Supervised` use. It always has a session of its own."""

    def __init__(self, argv, stdout, stderr, env, cwd=".", stdin=None, pass_fds=(), **_):
        self.returncode = None
        self._captured = []
        with ExitStack() as ours:
            (answers, answering), (reading, writing) = os.pipe(), os.pipe()
            ours.callback(os.close, answering)
            ours.callback(os.close, reading)
            self._answers, self.stdin = os.fdopen(answers, "rb", 0), os.fdopen(writing, "wb")
            if stdin != subprocess.PIPE:
                self.stdin.close()
            request = ours.enter_context(tempfile.TemporaryFile("w+"))
            json.dump([list(map(str, argv[1:])), os.path.abspath(cwd), dict(env), [0, 1, 2, *pass_fds]], request)
            request.seek(0)
            sent = answering, request.fileno(), reading, self._descriptor(stdout), self._descriptor(stderr), *pass_fds
            _connection().sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", sent))])
        self.pid = int(self._answers.readline())

    def _descriptor(self, stream):
        if stream == subprocess.PIPE:
            stream = tempfile.TemporaryFile("a+")  # noqa: SIM115
            self._captured.append(stream)
        return stream if isinstance(stream, int) else stream.fileno()

    def wait(self, timeout=None):
        if self.returncode is None:
            if not select.select([self._answers], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired("python", timeout)
            with self._answers:
                self.returncode = int(self._answers.readline())
        return self.returncode

    def poll(self):
        try:
            return self.wait(0)
        except subprocess.TimeoutExpired:
            return None

    def communicate(self, timeout=None):
        self.wait(timeout)
        with self._captured[0] as out, self._captured[1] as err:
            out.seek(0)
            err.seek(0)
            return out.read(), err.read()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


SUBPROCESS = types.SimpleNamespace(**{**vars(subprocess), "Popen": Copy})  # for `supervised`, whose workers are copies


def _import_the_slow_modules():
    from ipuopts.processes import supervised

    supervised.subprocess = SUBPROCESS
    names = ["ipuopts.cli.compile", "ipuopts.cli.trace", "ipuopts.compile.script", "ipuopts.processes.guard"]
    if importlib.util.find_spec("torch"):
        names.append("torch._dynamo")  # every optimizer imports it
        for part in ("model", "rules", "trace", "fit", "optim"):
            folder = os.path.join(ROOT, "ipuopts", part)
            names += [module.name for module in pkgutil.walk_packages([folder], f"ipuopts.{part}.")]
    gc.disable()
    for name in names:
        importlib.import_module(name)
    gc.freeze()
    gc.enable()


def _serve():
    """Answer each request with a process id, and later with its status. Only a copy returns, with its request."""
    global _server
    # A copy asks for its own workers. Whoever started the server holds the only other end of its standard input.
    _server, from_copies = socket.socketpair()
    from_tests = socket.socket(fileno=os.dup(0))
    from_tests.send(b".")
    answers = {}
    while True:
        for asking in select.select([from_tests, from_copies], [], [], 0.005 if answers else None)[0]:
            message, rights, *_ = asking.recvmsg(1, socket.CMSG_SPACE(64))
            if not message:
                sys.exit()
            answering, *descriptors = array.array("i", rights[0][2])
            pid = os.fork()
            if pid == 0:
                for end in (from_tests, from_copies):
                    end.close()
                for descriptor in (answering, *answers.values()):
                    os.close(descriptor)
                return descriptors
            for descriptor in descriptors:
                os.close(descriptor)
            answers[pid] = answering
            os.write(answering, b"%d\n" % pid)
        for pid in list(answers):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
                with suppress(BrokenPipeError), open(answers.pop(pid), "wb", 0) as answer:
                    answer.write(b"%d\n" % code)


def _moved(descriptor):
    moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _OUT_OF_THE_WAY)
    os.close(descriptor)
    return moved


def _become_a_new_interpreter(request, *descriptors):
    """Take on the files and the surroundings of a request, and return its arguments."""
    global _server
    os.setsid()
    with open(request) as file:
        argv, folder, environment, numbers = json.load(file)
    _server = socket.socket(fileno=_moved(_server.detach()))
    for descriptor, number in zip(list(map(_moved, descriptors)), numbers):
        os.dup2(descriptor, number)
        os.close(descriptor)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    sys.path[:2] = map(os.path.abspath, filter(None, environment.get("PYTHONPATH", "").split(os.pathsep)))
    sys.path_importer_cache.clear()
    sys.modules["ipuopts.compile.attempt"]._STARTED = time.time()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()
    return argv[argv[0] == "-u" :]


def _run(first, *rest):
    if first == "-m":
        sys.argv[:], sys.path[:0] = rest, [os.getcwd()]
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    elif first == "-c":
        sys.argv[:], sys.path[:0] = [first, *rest[1:]], [""]
        exec(rest[0], {"__name__": "__main__"})
    else:
        sys.argv[:], sys.path[:0] = [first, *rest], [os.path.dirname(os.path.abspath(first))]
        runpy.run_path(first, run_name="__main__")


if __name__ == "__main__":
    sys.path.insert(0, ROOT)
    _import_the_slow_modules()
    _run(*_become_a_new_interpreter(*_serve()))
