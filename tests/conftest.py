import compileall
import gc
import importlib.util
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
import warm

from ipuopts import backends
from ipuopts.cli import main

ROOT = Path(__file__).resolve().parent.parent
SDK_VARIABLES = (
    "POPTORCH_",
    "POPART_",
    "POPXL_",
    "POPLAR_ENGINE",
    "POPDIST_",
    "OMPI_COMM_",
    "WORLD_SIZE",
    "RANK",
    "SLURM_",
    "PMI_",
    "HOROVOD_",
)


def pytest_configure(config):
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # the models are tiny, and other tests have the other cores
    gc.set_threshold(50_000)  # or the collector goes through torch's modules again and again
    if not hasattr(config, "workerinput"):  # with PYTHONDONTWRITEBYTECODE, every child would compile the package anew
        compileall.compile_dir(ROOT / "ipuopts", quiet=1)


def pytest_collection_finish():
    gc.freeze()


def pytest_runtest_setup(item):
    if importlib.util.find_spec("poptorch") is not None:
        importlib.import_module("poptorch")  # its first import fails under capsys, whose stderr is no real file
    elif item.get_closest_marker("sdk"):
        pytest.skip("poptorch is not importable: it comes with the Poplar SDK")


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith(SDK_VARIABLES)]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(backends, "is_seeded_by_rank", False)
    monkeypatch.setattr("ipuopts.training.seeding._seeded_rank", None)


@pytest.fixture
def no_sdk(monkeypatch):
    monkeypatch.setitem(sys.modules, "poptorch", None)


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Write a file into a fresh working folder, and return its relative name."""
    monkeypatch.chdir(tmp_path)

    def write(text, name="config.yaml"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return name

    return write


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Run the command in this process."""

    def cli(*argv):
        try:
            status = main([str(word) for word in argv])
        except SystemExit as stop:
            status = stop.code
        return Result(status, *capsys.readouterr())

    return cli


@pytest.fixture
def python():
    """Run a child interpreter that imports this checkout."""

    def python(*argv, launcher=(), **variables):
        command = [*launcher, sys.executable, *map(str, argv)]
        done = subprocess.run(command, env=_environment(variables), capture_output=True, text=True, timeout=300)
        return Result(done.returncode, done.stdout, done.stderr)

    return python


@pytest.fixture
def warm_python():
    """As `python`, but with torch imported already."""

    def warm_python(*argv, **variables):
        process = warm.Copy([sys.executable, *argv], subprocess.PIPE, subprocess.PIPE, _environment(variables))
        try:
            out, err = process.communicate(timeout=300)
        finally:
            process.kill()
        return Result(process.returncode, out, err)

    return warm_python


@pytest.fixture
def warm_workers(monkeypatch):
    """The workers of a `trace` or a `compile` in this process have torch imported already."""
    monkeypatch.setattr("ipuopts.processes.supervised.subprocess", warm.SUBPROCESS)


def _environment(variables):
    path = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
    return {**os.environ, "PYTHONPATH": path, **variables}
