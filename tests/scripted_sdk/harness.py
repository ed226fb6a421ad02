"""Runs `ipuopts compile` as a user would, with the scripted PopTorch on the path."""

import json
import os
import subprocess
import sys
from pathlib import Path

from warm import Copy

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
    command = [sys.executable, "-m", "ipuopts", "compile", *argv]
    return (Copy if warm else subprocess.Popen)(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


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
