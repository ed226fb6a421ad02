"""`ipuopts trace`, as a user runs it."""

import json
import os
import re
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest
import systems

import ipuopts
from ipuopts.processes.command import Script
from ipuopts.processes.confinement import Confinement
from ipuopts.standin.records import Limits
from ipuopts.standin.watching import ScriptTrace, trace_script

pytest.importorskip("torch")

ROOT = Path(ipuopts.__file__).parent.parent
MODEL = """\
import sys, poptorch, torch
model = torch.nn.Sequential(torch.nn.Linear(4, 4), poptorch.BeginBlock(torch.nn.Linear(4, 4), ipu_id=1))
class WithLoss(torch.nn.Sequential):
    def forward(self, x):
        return torch.nn.functional.mse_loss(super().forward(x), x)
options = poptorch.Options()
options.Training.gradientAccumulation(int(sys.argv[1]))
training = poptorch.trainingModel(WithLoss(model), options, poptorch.optim.AdamW(model.parameters(), lr=0.5))
step = torch.ones(24, 4)
"""
VALIDATION = "poptorch.inferenceModel(model, poptorch.Options().deviceIterations(2))(step)\n"


@pytest.fixture
def cold_trace(write, capfd):
    """Return the status, the standard output and the standard error, with what the script wrote to it."""
    from ipuopts.cli import main

    def trace(source, *argv):
        write(source, "train.py")
        try:
            status = main(["trace", *argv])
        except SystemExit as stop:
            status = stop.code
        return (status, *capfd.readouterr())

    return trace


@pytest.fixture
def trace(cold_trace, warm_workers):
    return cold_trace


def test_it_stops_at_the_first_compile_even_beside_an_sdk(cold_trace, write, monkeypatch):
    write("raise SystemExit('the SDK was imported')", "sdk/poptorch.py")
    monkeypatch.setenv("PYTHONPATH", "sdk")
    start = "import sys; sys.path.insert(0, 'sdk'); print('hello'); notes = open('notes', 'w'); notes.write('kept')\n"
    end = (
        "torch.ops.load_library('./absent.so')\ntry:\n    training(step)\nfinally:\n    torch.save(model, 'model.pt')\n"
    )
    status, out, err = cold_trace(
        start + MODEL + end, "--write", ".", "--format", "json", "train.py", "4", "--s", "--strict"
    )
    (one,) = json.loads(out)["compiles"]
    assert (status, one["options"]["gradient_accumulation"]) == (0, 4)
    assert one.pop("memory")["verdict"] == "not-ruled-out"
    assert {**one, "options": None} == {"mode": "train", "stage_ipus": [0, 1], "micro_batch_size": 6, "options": None}
    lines = [line for line in err.splitlines() if line]  # where torch imports tqdm, an empty line ends any bar
    assert lines[:2] == ["hello", "Compile 1, at train.py:13: train, micro batch 6, 2 stages on IPUs 0 1."]
    assert (Path("model.pt").exists(), Path("notes").read_text()) == (False, "kept")


def test_a_refusal_is_annotated_at_its_setter_from_any_folder(trace):
    status, out, err = trace(MODEL + "import os; os.chdir('/'); training(step)", "--format", "github", "train.py", "2")
    assert status == 1 and "Traceback" not in err
    assert out.startswith("::error file=train.py,line=7,title=pipeline-accumulation-too-small::")


def test_all_compiles_are_reached_and_saved_and_checkpoints_survive(trace, write):
    write("trained", "model.pt")
    between = "torch.save(model.state_dict(), 'model.pt'); model.load_state_dict(torch.load('model.pt'))\n"
    source = MODEL + "training(step)\n" + between + VALIDATION * 2 + "torch.save(step, 'new.pt')"
    status, out, _ = trace(source, "--compiles", "all", "--save", "out", "python", "-m", "train", "3")
    assert (status, Path("model.pt").read_text()) == (0, "trained")
    assert "Traced 3 compiles" in out and not Path("new.pt").exists()
    assert sorted(os.listdir("out")) == ["inference-2.yaml", "inference.yaml", "train.yaml"]
    train = ipuopts.load("out/train.yaml")
    assert (train.stage_ipus, train.micro_batch_size, train.optimizer, train.lr) == ((0, 1), 8, "adamw", 0.5)
    assert ipuopts.build_train_options(train, backend="offline").Training.gradient_accumulation == 3
    assert [found for found in ipuopts.check("out") if found.severity != "note"] == []


@pytest.mark.parametrize(
    ("flags", "before", "status", "rule"),
    [
        (["--compiles", "all"], "", 0, "script-ended-early"),
        (["--compiles", "all", "--strict"], "", 1, "script-ended-early"),
        (["--compiles", "all"], "validation = poptorch.inferenceModel(model)\n", 3, "script-not-traced"),
        (["--compiles", "2"], "", 3, "script-not-traced"),
    ],
)
def test_a_run_that_breaks_off_after_a_compile(flags, before, status, rule, trace):
    done = trace(MODEL + before + "assert training(step) > 0", *flags, "--format", "sarif", "train.py", "4")
    assert (done[0], [one["ruleId"] for one in json.loads(done[1])["runs"][0]["results"]]) == (status, [rule])
    assert "assert training(step) > 0\n" in done[2]


def test_fewer_compiles_than_were_asked_for_is_no_pass(trace):
    status, out, _ = trace(MODEL + "training(step)", "--compiles", "2", "train.py", "4")
    assert status == 3 and "after 1 compile, the script ended [script-not-traced]" in out
    assert "give --compiles 1\n" in out


def test_an_executor_that_a_whole_run_never_compiles_is_warned_of(trace):
    source = MODEL + "training(step)\nunused = [poptorch.inferenceModel(model) for _ in range(3)]"
    status, out, _ = trace(source, "--compiles", "all", "train.py", "4")
    assert status == 0 and "warning: after 1 compile, the script ended [script-ended-early]" in out
    assert out.count("not compiled: 3 executors made at train.py:11\n") == 1 and "give --compiles 1\n" in out


def test_many_new_files_are_counted_by_folder_and_named_in_json(trace):
    writes = "import os; os.mkdir('out')\nfor n in range(7): open(f'out/{n}.pt', 'w')\nopen('log', 'w')"
    status, out, err = trace(
        MODEL + "training(step)\n" + writes, "--write", ".", "--compiles", "all", "--format", "json", "train.py", "4"
    )
    assert status == 0 and "the script wrote 1 file in ./ and 7 files in out/;" in err
    assert json.loads(out)["new_files"] == ["log", *(f"out/{n}.pt" for n in range(7))]


CARELESS = """\
import os, shutil, subprocess
print("resumes" if os.path.exists("new.pt") else "starts")
shutil.rmtree("out"); os.makedirs("out")
try:
    training(step)
    torch.save(model.state_dict(), "new.pt"); subprocess.run("cp new.pt out/a.pt; rm last.pt", shell=True, check=True)
    model.load_state_dict(torch.load("out/a.pt"))
    if os.system(f"{sys.executable} -c '{sys.argv[2]}' 2> errors"):
        print("not sent")
    next(iter(torch.utils.data.DataLoader(step, num_workers=1)))
    poptorch.inferenceModel(model, poptorch.Options().deviceIterations(1))(step)
finally:
    torch.save(model.state_dict(), "last.pt")
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the systems are arranged with Linux's own means")


@on_linux
@pytest.mark.parametrize("system", ["user", "docker"])
def test_a_careless_script_harms_nothing(system, write, python, tmp_path):
    files = {"last.pt": "trained", "out/90.pt": "trained", "train.py": MODEL + CARELESS}
    for name, text in files.items():
        write(text, name)
    with socket.create_server(("127.0.0.1", 0)) as server, tempfile.TemporaryDirectory() as temporary:
        os.chmod(temporary, 0o777)
        send = f'import socket; socket.create_connection(("127.0.0.1", {server.getsockname()[1]}))'
        words = "-m", "ipuopts", "trace", "--compiles", "2", "train.py", "4", send
        done = python(*words, launcher=systems.launcher(system, tmp_path), TMPDIR=temporary, HOME=temporary)
        if done.status == systems.CANNOT_ARRANGE:
            pytest.skip("this test may mount nothing here")
        assert select.select([server], [], [], 0)[0] == []
    assert done.status == 1 and "starts\nnot sent\n" in done.err, done.err
    assert done.out.startswith("train.py:20: error: 2 pipeline stages need device_iterations")
    assert "the script was refused a network connection. --allow-network" in done.out
    assert {str(path): path.read_text() for path in Path().rglob("*") if path.is_file()} == files


@on_linux
@pytest.mark.parametrize(
    ("source", "offered"),
    [
        ("open('../results/scores', 'w')", "results"),
        ("import os; os.makedirs('../.tool/logs')", ".tool"),
        ("import pathlib; pathlib.Path('../.tool').mkdir()", ".tool"),
        ("open('../scores', 'w')", None),  # its folder holds the project, whose files would all be at risk
    ],
)
def test_a_denied_write_names_the_narrowest_folder_that_allows_it(source, offered, write, python, tmp_path):
    write(source.replace("..", str(tmp_path)), "project/train.py")
    os.mkdir("results")
    os.chdir("project")
    done = python("-m", "ipuopts", "trace", "train.py", launcher=systems.launcher("docker", tmp_path))
    assert done.status == 3 and "use a new folder in the working folder" in done.out
    assert f"--write {tmp_path / offered}\n" in done.out if offered else "--write" not in done.out
    assert f'File "{tmp_path}/project/train.py"' in done.err  # and not its copy


def test_a_flag_of_ours_after_the_script_is_pointed_out(trace):
    _, out, err = trace("", "train.py", "--compiles=all", "--strict")
    assert "was given --compiles and --strict. Flags for ipuopts go before train.py." in err
    assert "fix: give it the arguments that make it call a poptorch.trainingModel" in out


def test_a_finding_in_the_scripts_arguments_is_at_the_builder(trace):
    source = "import ipuopts, poptorch, torch\noptions = ipuopts.build_inference_options({'cache_dir': 'x'})\n"
    _, out, _ = trace(source + "poptorch.inferenceModel(torch.nn.ReLU(), options)(torch.ones(1))", "train.py")
    assert out.startswith("train.py:2: warning: cache_dir") and out.count("[other-spelling]") == 1


def test_no_traceback_buries_the_scripts_own_usage_error(cold_trace):
    status, out, err = cold_trace("import argparse\nargparse.ArgumentParser().parse_args()", "train.py", "--bad")
    assert status == 3 and out.startswith("train.py:2: error: before any compile, the script exited with 2")
    assert err.endswith("error: unrecognized arguments: --bad\n")


def test_a_count_of_ipus_with_no_split_is_one_finding_that_names_the_split(trace):
    status, out, _ = trace(
        "import ipuopts, poptorch, torch\n"
        "config = {'ipus_per_replica': 2, 'device_iterations': 2}\n"
        "model = ipuopts.prepare_model(torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)), config)\n"
        "poptorch.inferenceModel(model, ipuopts.build_inference_options(config))(torch.ones(2, 2))\n",
        "train.py",
    )
    assert status == 1 and out.count("[layout-differs-from-model]") == 1
    assert "layers_per_ipu: [auto, auto]" in out


def test_a_finding_in_a_notebook_names_its_cell_and_line_in_each_format(trace, write, monkeypatch):
    sources = ["%pip install nothing", MODEL, "x = 1\n" + VALIDATION.replace("2", "1")]
    cells = [{"cell_type": "code", "source": source.splitlines(keepends=True)} for source in sources]
    path = write(json.dumps({"cells": cells}, indent=1), "work/n.ipynb")
    line = next(n for n, text in enumerate(Path(path).read_text().split("\n"), 1) if "inferenceModel" in text)
    traced = trace_script(Script(path, ("4",)), Limits(), Confinement())
    monkeypatch.setattr("ipuopts.cli.trace.trace_script", lambda *args: traced)

    def report(kind):
        status, out, _ = trace("", "--format", kind, path)
        assert status == 1
        return out

    assert report("text").startswith("work/n.ipynb:cell 3:2: error: ") and "2 | poptorch.inf" in report("text")
    found = json.loads(report("json"))["diagnostics"][0]
    assert (found["file"], found["cell"], found["line"]) == (path, 3, 2)
    assert report("github").startswith(f"::error file={path},line={line},title=pipeline-iterations-too-small::cell 3,")
    result = json.loads(report("sarif"))["runs"][0]["results"][0]
    place = result["locations"][0]["physicalLocation"]
    assert (place["artifactLocation"]["uri"], place["region"]["startLine"]) == (path, line)
    assert result["message"]["text"].startswith("cell 3, line 2: ") and "n.ipynb:cell 3:2" in report("junit")


def test_what_each_builder_says_of_a_config_is_said_once(trace, write):
    write("epochs: 3\nprecision: '16.16'\nlr: 0.00005\n", "run.yaml")
    source = """\
import logging, ipuopts, poptorch, torch
logging.basicConfig(level=logging.INFO)
class Net(torch.nn.Linear):
    def forward(self, x):
        return poptorch.identity_loss(super().forward(x), "sum")
config, model = ipuopts.setup(ipuopts.load("run.yaml")), Net(4, 4).half()
options = [ipuopts.build_train_options(config), ipuopts.build_inference_options(config)]
options.append(ipuopts.build_train_options(config))
poptorch.trainingModel(model, options[0], ipuopts.build_optimizer(model, config))(torch.ones(1, 4).half())
"""
    _, out, err = trace(source, "train.py")
    rules = re.findall(r"(note|warning): .* \[([\w-]+)\]$", out + err, re.MULTILINE)
    assert {severity for severity, _ in rules} == {"note", "warning"} and len(set(rules)) == len(rules), out + err


def test_a_misspelt_import_is_a_finding(trace):
    status, out, _ = trace("from poptorch import Dataloader", "train.py")
    assert status == 1 and out.startswith("train.py:1: error: ") and "write DataLoader" in out


def test_a_saved_config_outlives_the_temporary_file_of_its_trace(trace):
    setter = "import tempfile; options._Popart.set('saveInitializersToFile', tempfile.NamedTemporaryFile().name)\n"
    source = MODEL.replace("training =", setter + "training =") + "training(step)"
    assert trace(source, "--save", "out", "train.py", "4")[0] == 0
    assert ipuopts.load("out/train.yaml").popart["saveInitializersToFile"] == "<tempfile>"


def test_the_report_does_not_follow_a_progress_bar_on_its_line(cold_trace, write):
    write("import sys; sys.stderr.write('Epoch 0: 0%')", "tqdm.py")
    err = cold_trace("import tqdm\n" + MODEL + "training(step)", "--format", "github", "train.py", "4")[2]
    assert err.startswith("Epoch 0: 0%\nCompile 1")


@pytest.mark.parametrize(
    ("message", "is_advised"),
    [
        ("Cannot find extension library custom_ops.so - tried build/", True),
        ("libGL.so.1: cannot open shared object file", False),
        ("no module torch.socket", False),
    ],
)
def test_a_script_that_misses_its_custom_ops_is_told_what_will_do(message, is_advised, trace):
    status, out, _ = trace(f"raise ImportError({message!r})", "train.py")
    assert (status, "make an empty file" in out) == (3, is_advised)


def test_a_job_under_poprun_with_workers_and_a_builder(trace, write):
    write("micro_batch_size: 2\nreplicas: 4\n", "run.yaml")
    source = """\
import ipuopts, poptorch, torch
torch.ops.load_library("./absent.so")
if __name__ == "__main__":
    options = ipuopts.build_inference_options(ipuopts.setup(ipuopts.parse_args(), evaluation=True))
    for batch in torch.utils.data.DataLoader(torch.ones(8, 4), 8, num_workers=1, multiprocessing_context="spawn"):
        poptorch.inferenceModel(torch.nn.ReLU(), options)(batch)
"""
    words = "--format json poprun --num-instances 2 --num-replicas 8 python3 train.py --config run.yaml"
    status, out, err = trace(source, *words.split())
    assert status == 0, err
    (one,) = json.loads(out)["compiles"]
    assert (one["micro_batch_size"], one["options"]["num_distributed_processes"]) == (2, 2)
    assert [found["rule"] for found in json.loads(out)["diagnostics"]].count("launcher-replicas") == 1


def test_a_slow_loop_ends_with_its_budget_and_a_warning_can_be_ignored(trace):
    source = MODEL + "import time\nwhile True:\n    training(step), time.sleep(0.1)"
    flags = "--compiles", "all", "--budget-seconds", "0.5", "--strict", "--ignore", "script-ended-early"
    status, out, err = trace(source, *flags, "train.py", "4")
    assert (status, "0 warnings" in out, 'train.py", line 12' in err) == (0, True, True)


def test_a_model_that_cannot_be_traced_is_an_error_in_junit(trace):
    source = MODEL + "model.forward = lambda x: 1 / 0\ntraining(step)"
    status, out, err = trace(source, "--format", "junit", "train.py", "4")
    (case,) = ElementTree.fromstring(out).iter("testcase")
    assert (status, case.get("name"), case[0].tag) == (3, "compile 1: train", "error")
    assert "ZeroDivisionError" in err


@pytest.mark.parametrize(
    ("source", "said", "line", "in_traceback"),
    [
        ("x = 1\nraise KeyError('lr')", "raised KeyError: 'lr'", 2, "raise KeyError('lr')"),
        ("import sys\nsys.exit(0)", "exited with 0", 2, ""),
        ("\nraise SystemExit('no data')", "exited with 'no data'", 2, "no data\n"),
        ("\nx = (1 2)", "raised SyntaxError", 2, "x = (1 2)"),
        ("\neval('1 / 0')", "raised ZeroDivisionError", 2, "eval("),
        ("input()", "raised EOFError", 1, "input()"),
        ("import popart\npopart.Builder()", "needs the SDK itself", 2, "popart.Builder()"),
        ("import os; os.abort()", "was killed by SIGABRT", None, 'train.py", line 1'),
        ("import os; os._exit(0)", "ended", None, ""),
        ("", "ended", None, ""),
    ],
)
def test_no_compile_is_never_a_pass(source, said, line, in_traceback, trace):
    status, out, err = trace(source, "--format", "json", "train.py")
    (found,) = json.loads(out)["diagnostics"]
    assert (status, found["rule"], found["file"], found["line"]) == (3, "script-not-traced", "train.py", line)
    assert found["message"].startswith(f"before any compile, the script {said}")
    assert in_traceback in err and ("runpy" not in err or "abort" in source)


@pytest.mark.parametrize("wait", ["time.sleep(600)", "ctypes.PyDLL(None).system(b'sleep 600')"], ids=["python", "C"])
def test_a_script_that_hangs_shows_where(wait, trace):
    status, out, err = trace(f"import ctypes, time\n\n{wait}", "--timeout", "2", "train.py")
    assert status == 3 and "was still running after 2 s" in out and "give it longer: --timeout 8\n" in out
    assert 'train.py", line 3' in err


def test_a_process_that_the_script_starts_gets_the_stand_in(trace):
    source = "import subprocess, sys; subprocess.run([sys.executable, '-c', 'import libpvti; print(libpvti.__doc__)'])"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT))
        assert "Stands in for" in trace(source, "train.py")[2]


def test_an_installed_builder_of_custom_ops_builds_nothing(trace, write):
    write("from .load_lib_utils.load_lib_utils import load_lib\nreal = True", "examples_utils/__init__.py")
    write("def load_lib(path): raise OSError", "examples_utils/load_lib_utils/load_lib_utils.py")
    source = "import examples_utils as utils; print(utils.load_lib('op.cpp'), utils.real)"
    assert trace(source, "train.py")[2] == "None True\n"


@pytest.mark.parametrize(
    "argv",
    ["", "-m", "--compiles 0 train.py", "--timeout nan train.py", "--x train.py", "--ignore model-not-traced train.py"],
)
def test_wrong_usage(argv, trace):
    assert trace("", *argv.split())[:2] == (2, "")


def test_without_torch_nothing_is_checked(trace, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    status, out, err = trace("", "train.py")
    assert (status, out, "needs torch" in err) == (3, "", True)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.skipif(sys.platform != "linux", reason="processes are looked up in /proc")
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_signal_leaves_no_process_behind(number, status, write):
    write(
        "import os, signal, subprocess, time\n"
        "signal.signal(signal.SIGINT, signal.SIG_IGN); signal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
        "daemon = subprocess.Popen(['sleep', '600'], start_new_session=True)\n"
        "print(os.getpid(), daemon.pid, file=open('pids.new', 'w')); os.rename('pids.new', 'pids'); time.sleep(600)",
        "train.py",
    )
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    with subprocess.Popen(
        [sys.executable, "-m", "ipuopts", "trace", "--write", ".", "train.py"], env=environment
    ) as command:
        wait_until(Path("pids").exists)
        command.send_signal(number)
        assert command.wait(60) == status
    wait_until(lambda: not any(os.path.exists(f"/proc/{pid}") for pid in Path("pids").read_text().split()))


def test_a_finding_of_both_modes_is_given_once():
    from ipuopts.diagnostics import Diagnostic, Origin

    both, one = (Diagnostic.at(Origin("script", "a.py", line), "no-loss", "error", "none") for line in (1, 2))
    train, inference = [both.replace(mode="train"), one.replace(mode="train")], [both.replace(mode="inference")]
    trace = ScriptTrace([(None, train), (None, train), (None, inference)])
    assert [(found.line, found.mode) for found in trace.diagnostics] == [(1, None), (2, "train")]
