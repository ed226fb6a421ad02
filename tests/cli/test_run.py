"""`ipuopts run` and `use_stand_in`, as a user runs them. What the executors compute is tested in standin/."""

import importlib.util
import json
import sys

import pytest

pytest.importorskip("torch")

TRAINING = """\
import poptorch, torch
class Net(torch.nn.Linear):
    def forward(self, x):
        return torch.nn.functional.mse_loss(super().forward(x), x)
def losses():
    model = Net(4, 4)
    training = poptorch.trainingModel(model, optimizer=poptorch.optim.SGD(model.parameters(), lr=0.1))
    return [float(training(torch.ones(2, 4))) for _ in range(3)]
"""


@pytest.fixture
def run(write, python):
    return lambda *words: python("-m", "ipuopts", "run", *words)


@pytest.fixture
def warm_run(write, warm_python):
    return lambda *words: warm_python("-m", "ipuopts", "run", *words)


@pytest.mark.parametrize(
    "ending", ["", "sys.exit(7)", "sys.exit('no data')", "open('absent')", "os.kill(os.getpid(), 9)", "def f(:"]
)
def test_streams_files_and_status_are_those_of_python(ending, run, write, python, tmp_path):
    script = write(
        "import atexit, os, sys\n"
        "atexit.register(lambda: print('at exit', sys.modules['__main__'].sys is sys))\n"
        "print(sys.argv, __name__, sys.path[0], flush=True); print('err', file=sys.stderr)\n"
        f"print('real', file=open('made', 'a'))\n{ending}\n",
        "folder/s.py",
    )
    words = tmp_path / script, "--device", "-m", "--", "-h"
    expected = python(*words)
    (tmp_path / "made").write_text("")
    assert run(*words) == expected
    assert (tmp_path / "made").read_text() == ("" if ending == "def f(:" else "real\n")


def test_pytest_gives_its_own_status_and_a_spawned_process_computes_too(warm_run, write):
    write(TRAINING, "net.py")
    tests = """\
import multiprocessing, net
def test_the_loss_falls_in_a_spawned_process():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        first, _, last = pool.apply(net.losses)
    assert last < first
def test_that_fails():
    assert False
"""
    write(tests, "test_net.py")
    done = warm_run("-m", "pytest", "-q")
    assert done.status == 1 and "1 failed, 1 passed" in done.out and "::test_that_fails" in done.out


def test_a_compile_does_not_repeat_a_builders_warning(warm_run, write):
    source = "import ipuopts, poptorch, torch\noptions = ipuopts.build_inference_options({'cache_dir': 'x'})\n"
    done = warm_run(write(source + "poptorch.inferenceModel(torch.nn.ReLU(), options)(torch.ones(1))", "s.py"))
    assert (done.status, done.err.count("[other-spelling]")) == (0, 1)


def test_a_notebook_learns(warm_run, write):
    sources = "import ipuopts; assert ipuopts.use_stand_in()", TRAINING, "a, _, b = losses(); print(0 < b < a)\n1 / 0"
    done = warm_run(write(json.dumps({"cells": [{"cell_type": "code", "source": one} for one in sources]}), "n.ipynb"))
    assert (done.status, done.out) == (1, "True\n")
    assert 'n.ipynb:cell 3", line 2, in <module>\n    1 / 0' in done.err and "notebook.py" not in done.err


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("", "name a script"),
        ("absent.py", "there is no script"),
        ("--device gpu s.py", "cannot compute on --device gpu"),
        ("--device meta s.py", "cannot compute on --device meta"),
        ("poprun --num-instances 2 --num-replicas 2 python s.py", "mpirun -n 2 ipuopts run"),
    ],
)
def test_wrong_usage(words, said, cli, write):
    write("", "s.py")
    done = cli("run", *words.split())
    assert done.status == 2 and said in done.err


def test_a_compile_that_the_script_starts_does_not_take_the_stand_in_for_the_sdk(run, write):
    if importlib.util.find_spec("poptorch"):
        pytest.skip("the SDK is installed")
    write("import torch\ndef build(config): return torch.nn.ReLU(), (torch.ones(1, 2),)", "m.py")
    command = [sys.executable, "-m", "ipuopts", "compile", write("mode: inference"), "--model", "m:build"]
    assert run(write(f"import subprocess, sys; sys.exit(subprocess.call({command}))", "s.py")).status == 3


def test_without_torch_nothing_runs(cli, write, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert cli("run", write("", "s.py")).status == 3


def test_use_stand_in_leaves_an_sdk_alone_unless_forced_and_speaks_once(write, warm_python):
    write("is_real = True", "poptorch.py")
    source = (
        "import ipuopts; print(ipuopts.use_stand_in()); import poptorch; print(poptorch.is_real)\n"
        "print(ipuopts.use_stand_in(force=True), ipuopts.use_stand_in())\n"
    )
    done = warm_python("-c", source + TRAINING + "a, _, b = losses(); print(b < a)")
    assert (done.status, done.out) == (0, "False\nTrue\nTrue True\nTrue\n")
    assert done.err.count("no IPU is in use") == 1
