"""How `ipuopts compile` starts, stops and loses processes. None of these needs torch."""

import json
import os
import signal
import sys
import time
from xml.etree import ElementTree

import pytest
from scripted_sdk.harness import SCRIPTED, Run, start

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="processes are looked up in /proc")

ONE = "{mode: inference, replicas: 1}"


def run(folder, *arguments, **keywords):
    return Run(folder, start(folder, *arguments, **keywords))


def acting(folder, *actions):
    """Write a model file whose import does the next of these things each time."""
    (folder / "acts.py").write_text(
        f"import glob, scripted_models\nscripted_models.act({actions!r}[len(glob.glob('*.started'))])\n"
    )
    return "acts.py:build"


def fake_poptorch(folder, source):
    (folder / "sdk").mkdir()
    (folder / "sdk" / "poptorch.py").write_text(source)
    return [folder / "sdk"]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_alive(pid):
    try:
        with open(f"/proc/{pid}/stat") as file:
            return file.read().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def leftovers(folder, action):
    started = json.loads((folder / f"{action}.started").read_text())
    return [*filter(is_alive, started["pids"]), *filter(os.path.exists, [started["file"]])]


def test_deaths_are_crashes_that_leave_nothing_behind(tmp_path):
    done = run(tmp_path, f"a: {ONE}\nb: {ONE}", model=acting(tmp_path, "kill", "exit"))
    assert (done.status, done["a"]["outcome"], done["b"]["outcome"]) == (1, "crashed", "crashed")
    assert done["a"]["signal"] == "SIGKILL" and "host may be out of memory" in done["a"]["message"]
    assert done["b"]["exit_status"] == 0 and "last words" in done["b"]["error"]
    assert leftovers(tmp_path, "kill") == leftovers(tmp_path, "exit") == []


def test_a_timeout_says_where_it_stalled(tmp_path):
    done = run(tmp_path, ONE, "--timeout", "6", model=acting(tmp_path, "hang"))
    assert (done.status, done[""]["outcome"]) == (3, "timeout")
    if not (tmp_path / "hang.started").exists():
        pytest.skip("the machine is too busy to reach the stall within the timeout")
    assert "84/100" in done[""]["message"]
    assert leftovers(tmp_path, "hang") == []


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_stopped_command_keeps_its_results_and_leaves_nothing_behind(tmp_path, name):
    process = start(tmp_path, f"a: {ONE}\nb: {ONE}\nc: {ONE}", model=acting(tmp_path, "exit", "hang"))
    try:
        wait_until((tmp_path / "hang.started").exists)
        assert len(leftovers(tmp_path, "hang")) == 5
    finally:
        process.send_signal(getattr(signal, name))
    done = Run(tmp_path, process)
    saved = json.loads((tmp_path / "ipuopts-logs" / "compile-results.json").read_text())
    assert [one["config"] for one in saved["results"]] == ["c.yml:a"]
    assert [one["config"] for one in saved["unfinished"]] == ["c.yml:b", "c.yml:c"]
    if name == "SIGKILL":
        wait_until(lambda: not leftovers(tmp_path, "hang"))
    else:
        assert (done.status, done.data["results"]) == (128 + getattr(signal, name), saved["results"])
        assert leftovers(tmp_path, "hang") == []


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("raise ImportError('enable the SDK') from OSError('libpoplar.so is missing')", "libpoplar.so is missing"),
        ("assert False, 'needs another torch'", "fails to import: needs another torch"),
        ("import os; os.kill(os.getpid(), 4)", "fails to import: the process was killed by SIGILL"),
        ("from ipuopts.offline import *", "has no compiler"),
    ],
)
def test_a_poptorch_that_cannot_compile_is_no_sdk(tmp_path, source, said):
    done = run(tmp_path, ONE, path=fake_poptorch(tmp_path, source))
    assert (done.status, done[""]["outcome"]) == (3, "no-sdk")
    assert said in done[""]["message"] + done[""]["error"]


def test_without_an_sdk_the_static_check_still_fails_the_run(tmp_path):
    path = fake_poptorch(tmp_path, "")
    (path[0] / "sitecustomize.py").write_text("import sys; sys.modules['poptorch'] = None")
    done = run(tmp_path, f"fine: {ONE}\nodd: {{mode: train, replicas: 3}}", path=path)
    assert (done["fine"]["outcome"], done["odd"]["outcome"], done.status) == ("no-sdk", "invalid-options", 1)
    assert "not installed" in done["fine"]["message"]
    assert [(found["rule"], found["line"]) for found in done["odd"]["diagnostics"]] == [("ipus-not-power-of-two", 2)]
    assert done["odd"]["log"] is None


def test_options_that_would_attach_are_never_compiled(tmp_path):
    (tmp_path / "meddles.py").write_text(
        "import poptorch\npoptorch.Options.useOfflineIpuTarget = lambda self, version: self\nbuild = print\n"
    )
    done = run(tmp_path, ONE, model="meddles:build")
    assert done[""]["outcome"] == "invalid-options"
    assert "not for an offline target" in done[""]["message"]
    assert not (tmp_path / "calls").exists()


@pytest.mark.parametrize(
    ("model", "said"),
    [
        ("nowhere:build", "there is no module nowhere"),
        ("scripted_models:biuld", "has no function biuld; did you mean build?"),
        ("scripted_models", "expected MODULE:FUNCTION"),
    ],
)
def test_a_bad_model_is_wrong_usage(tmp_path, model, said):
    done = run(tmp_path, "replicas: 1", model=model)
    assert (done.status, done.out) == (2, "")
    assert said in done.err and done.err.count("started") <= 1


def test_names_stay_text_in_every_output(tmp_path):
    names = ["../../up", "a/b", "a:b", "A b", "\x1b[2J\n<x>&", "long" * 100]
    config = "".join(f"{json.dumps(name)}: {ONE}\n" for name in names)
    path = fake_poptorch(tmp_path, "raise ImportError('no')")
    done = run(tmp_path, config, "--format", "junit", "--jobs", "2", "--log-dir", "my/logs", path=path)
    assert [case[0].tag for case in ElementTree.fromstring(done.out).iter("testcase")] == ["error"] * len(names)
    assert "\x1b" not in done.err
    logs = list(tmp_path.rglob("*.log"))
    assert {log.parent for log in logs} == {tmp_path / "my" / "logs"}
    assert len({log.name.lower() for log in logs}) == len(names)


def test_the_command_itself_imports_neither_torch_nor_poptorch(python, write, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(SCRIPTED))
    script = (
        "import sys; from ipuopts.cli import main; main(sys.argv[1:]); print({'torch', 'poptorch'} & {*sys.modules})"
    )
    done = python("-c", script, "compile", write("{compiled_model_name: refused}"), "--model", "scripted_models:build")
    assert done.out.endswith("2 invalid-options. Nothing was compiled.\nset()\n")
