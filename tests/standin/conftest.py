import multiprocessing
import sys
import textwrap
from typing import NamedTuple

import pytest

from ipuopts.processes.command import Script
from ipuopts.standin import importing, session
from ipuopts.standin.records import Ending, Limits
from ipuopts.standin.script import run_to_its_end

STAND_INS = ("poptorch", "popart", "popdist", "libpvti", "gcipuinfo", "horovod", "examples_utils")
# One line, so that line N of a test's script is line N + 1 of its file.
PRELUDE = (
    "import poptorch, torch; import torch.nn.functional as F; "
    "model = torch.nn.Sequential(); model.first, model.second = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4); "
    "options, inputs = poptorch.Options(), torch.ones(2, 4)\n"
)


class Stopped(BaseException):
    pass


class Traced(NamedTuple):
    compiles: list
    diagnostics: list
    ending: Ending

    @property
    def findings(self):
        """The rule, file and line of each error and warning."""
        found = dict.fromkeys(one for one in self.diagnostics if one.severity != "note")
        return [(one.rule, one.file.rpartition("/")[2], one.line) for one in found]


def stand_in_modules():
    return [name for name in sys.modules if name.partition(".")[0] in STAND_INS]


@pytest.fixture
def stand_ins(monkeypatch):
    """Put the stand-ins on this process's path, in place of any real SDK."""
    pytest.importorskip("torch")
    for name in stand_in_modules():
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setattr(sys, "path", [importing.PACKAGES, importing.FALLBACKS, *sys.path])
    yield
    for name in stand_in_modules():
        del sys.modules[name]


@pytest.fixture
def traced(stand_ins, write, monkeypatch):
    """Run a script in this process, which is quicker than the command. It has no file guard, and must end well."""

    def traced(source, may_fail=False, **limits):
        compiles, diagnostics, endings = [], [], []

        def send(**event):
            diagnostics.extend(event.get("diagnostics", ()))
            if "compile" in event:
                compiles.append(event["compile"][0])
                diagnostics.extend(event["compile"][1])

        def stop(ending):
            endings.append(ending)
            raise Stopped

        current = session.Session(Limits(**{"compiles": None, **limits}), send, stop, lambda: None)
        monkeypatch.setattr(session, "_current", current)
        monkeypatch.setattr(sys, "argv", [])
        monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
        script = Script(write(PRELUDE + textwrap.dedent(source).lstrip("\n"), "script.py"))
        endings.append(run_to_its_end(script, current) or Ending("finished"))
        assert may_fail or endings[0].kind in ("finished", "refused", "enough"), endings[0]
        return Traced(compiles, diagnostics, endings[0])

    yield traced
    # The command would end a loader's workers. Left to the collector, each holds up some later test for five seconds.
    for worker in multiprocessing.active_children():
        worker.terminate()
        worker.join()


@pytest.fixture(params=["cpu", "cuda"])
def poptorch(request, stand_ins, monkeypatch):
    """The stand-in as `ipuopts run --device` gives it."""
    import torch

    if request.param == "cuda":
        if not torch.cuda.is_available():
            pytest.skip("torch has no CUDA device")
        monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
        monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    monkeypatch.setattr(session, "_current", None)
    session.compute_on(request.param)
    torch.manual_seed(0)
    return __import__("poptorch")
