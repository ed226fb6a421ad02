"""Runs `ipuopts compile` as a user would, with the scripted PopTorch on the path."""

import atexit
import functools
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

SCRIPTED = Path(__file__).resolve().parent
ROOT = SCRIPTED.parent.parent


def start(folder, config, *argv, model="scripted_models:build", **keywords):
    (folder / "c.yml").write_text(config)
    return start_command(folder, "c.yml", "--model", model, "--format", "json", *argv, **keywords)


def start_command(folder, *argv, path=(), warm=False, **variables):
    """A warm command and its workers skip the start of Python and the import of torch."""
    (folder / "record").mkdir(exist_ok=True)
    variables["SCRIPTED_LOG"] = str(folder / "record" / "compiles")
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [*path, SCRIPTED, ROOT])), **variables}
    if warm:
        return WarmCommand(["compile", *argv], str(folder), environment)
    command = [sys.executable, "-m", "ipuopts", "compile", *argv]
    return subprocess.Popen(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


@functools.lru_cache(maxsize=None)
def warm_server():
    command, environment = [sys.executable, "-u", SCRIPTED / "warm.py"], {**os.environ, "PYTHONPATH": str(ROOT)}
    server = subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    atexit.register(server.communicate)
    return server


class WarmCommand:
    """As much of `Popen` as the tests use. One runs at a time."""

    def __init__(self, *request):
        self._streams = [tempfile.NamedTemporaryFile("r") for _ in ("out", "err")]  # noqa: SIM115
        print(json.dumps([*request, *(one.name for one in self._streams)]), file=warm_server().stdin, flush=True)
        self.pid, self.returncode = int(warm_server().stdout.readline()), None

    def communicate(self, timeout):
        self.returncode = int(warm_server().stdout.readline())
        with self._streams[0] as out, self._streams[1] as err:
            return out.read(), err.read()

    def kill(self):
        if self.returncode is None:
            os.kill(self.pid, signal.SIGKILL)


class Run:
    """A finished command. Indexing gives an entry's result, as in `run["big"]` or `run["big", "train"]`."""

    def __init__(self, folder, process):
        self.folder = folder
        try:
            self.out, self.err = process.communicate(timeout=900)
        finally:
            process.kill()
        self.status = process.returncode

    @property
    def data(self):
        return json.loads(self.out)

    def __getitem__(self, key):
        entry, mode = key if isinstance(key, tuple) else (key, None)
        name = f"c.yml:{entry}" if entry else "c.yml"
        (found,) = [one for one in self.data["results"] if one["config"] == name and mode in (None, one["mode"])]
        return found

    @property
    def compiles(self):
        """All that the scripted compiler was given in this folder, in order. A script needs `--write record`."""
        log = self.folder / "record" / "compiles"
        return list(map(json.loads, log.read_text().splitlines())) if log.exists() else []

    def call(self, name):
        """What the scripted compiler was given."""
        return json.loads((self.folder / "calls" / name).read_text())


def run(folder, config, *argv, warm=True, **keywords):
    return Run(folder, start(folder, config, *argv, warm=warm, **keywords))


def run_script(folder, script, *flags, arguments=(), warm=True, **variables):
    (folder / "train.py").write_text(script)
    argv = "--format", "json", "--write", "record", *flags, "train.py", *arguments
    return Run(folder, start_command(folder, *argv, warm=warm, **variables))
