"""`setup` loses nothing, and `diff` compares one launch."""

import json
import logging
import os
import shutil
from pathlib import Path

import pytest
from conftest import ROOT

import ipuopts

RELEASED = ROOT / "tests" / "saved" / "version-1-two-ranks"


def contents(folder="."):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def run(*argv):
    return ipuopts.setup(ipuopts.parse_args(argv=list(argv)))


@pytest.fixture
def launch(write, monkeypatch):
    """Start some ranks of a job, one after another."""

    def launch(*ranks, processes=2, job=None, **values):
        with monkeypatch.context() as launched:
            launched.setenv("WORLD_SIZE", str(processes))
            if job:
                launched.setenv("PMIX_NAMESPACE", job)
            for rank in ranks:
                launched.setenv("RANK", str(rank))
                ipuopts.setup({"run_dir": "run", **values})

    return launch


def test_the_users_own_file_is_kept(write, caplog, cli):
    text = "small: {replicas: 1}  # mine\nlarge: {replicas: 4}\n"
    run("--config", write(text) + ":small", "--run-dir", ".")
    assert Path("config.yaml").read_text() == text
    assert ipuopts.load("config.2.yaml").given["replicas"] == 1
    assert "config.yaml holds something else, and is kept; this run's config is saved in ./config.2.yaml" in caplog.text
    assert cli("diff", ".", "config.2.yaml").out == "No differences.\n"


@pytest.mark.parametrize("name", ["config.yaml", "config.2.yaml", "config.inference.yaml", "rank-0.train.json"])
@pytest.mark.parametrize("kind", ["file", "link", "dangling link", "folder"])
def test_nothing_that_setup_did_not_write_is_changed(name, kind, write, cli):
    write("mine", "target")
    os.mkdir("run")
    path = Path("run", name)
    if kind == "file":
        path.write_text("mine")
    elif kind == "folder":
        path.mkdir()
    else:
        path.symlink_to("../target" if kind == "link" else "../nowhere")
    for lr in (1, 2):
        for evaluation in (False, True):
            ipuopts.setup({"run_dir": "run", "lr": lr}, evaluation)
    assert (sorted(os.listdir()), Path("target").read_text()) == (["run", "target"], "mine")
    assert kind != "file" or path.read_text() == "mine"
    assert (cli("diff", "run").status, cli("diff", "run", write("lr: 2\nreplicas: 1")).status) == (0, 0)


def test_a_rerun_with_another_value_keeps_the_first_record(write, cli):
    run("--run-dir", "runs/first", "lr=0.1")
    first = contents("runs/first")
    run("--config", "runs/first/config.yaml", "lr=0.5")
    after = contents("runs/first")
    assert first.items() <= after.items()
    assert sorted(after.keys() - first.keys()) == ["config.2.yaml", "rank-0.train.2.json"]
    assert cli("diff", "runs/first/config.yaml", "runs/first").out.startswith("lr  0.1 -> 0.5")
    run("--config", "runs/first/config.yaml")
    assert contents("runs/first").keys() == after.keys()
    assert cli("diff", "runs/first/config.yaml", "runs/first").status == 0


def test_resuming_changes_nothing(write, caplog):
    run("--config", "gpt2-small", "--run-dir", "run")
    first = contents("run")
    with caplog.at_level(logging.INFO, "ipuopts"):
        run("--config", "gpt2-small", "--run-dir", "run")
        run("--config", "run/config.yaml")
    assert contents("run") == first
    assert "saved in run/config.yaml, and its options in run/rank-0.train.json" in caplog.text


def test_a_file_system_without_hard_links(write, monkeypatch):
    def refuse(*paths):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    run("--run-dir", "run", "lr=1")
    run("--run-dir", "run", "lr=2")
    assert [ipuopts.load(f"run/{name}").lr for name in ("config.yaml", "config.2.yaml")] == [1, 2]


@pytest.mark.parametrize("jobs", [(None, None, None), "abc"])
@pytest.mark.parametrize("survivor", [0, 1])
@pytest.mark.parametrize("values", [{}, {"lr": 2}])
def test_a_rank_of_an_earlier_launch_is_not_current(jobs, survivor, values, launch, cli):
    launch(0, 1, job=jobs[0])
    launch(survivor, job=jobs[1], **values)
    result = cli("diff", "run")
    assert (result.status, result.out) == (3, "")
    assert f"of rank {1 - survivor} is from an earlier launch" in result.err
    launch(survivor, 1 - survivor, job=jobs[2], **values)
    assert cli("diff", "run").out == "Compared 2 ranks: no differences.\n"


def test_ranks_of_two_jobs_never_make_one_launch(launch, cli):
    launch(0, job="a")
    launch(1, job="b")
    assert cli("diff", "run").status == 3
    launch(0, 1, processes=4)
    launch(0)
    assert cli("diff", "run").status == 3


@pytest.mark.parametrize("second", [1, 2])
def test_one_rank_may_call_setup_twice_before_the_other_starts(second, launch, cli):
    for rank in (0, 1):
        launch(rank, job="a", lr=1)
        launch(rank, job="a", lr=second)
    assert cli("diff", "run").out == "Compared 2 ranks: no differences.\n"


def test_a_folder_of_release_1_opens_compares_and_resumes(launch, cli):
    """Four ranks wrote it, and then two."""
    shutil.copytree(RELEASED, "run")
    before = contents("run")
    for mode in ("train", "inference"):
        assert cli("diff", "run", "--mode", mode).out == "Compared 2 ranks: no differences.\n"
    assert cli("diff", "run", "--selected-ranks", "0", "3").status == 3
    launch(1, extends="run/config.yaml", lr=0.5)
    assert cli("diff", "run").status == 3
    launch(0, extends="run/config.yaml", lr=0.5)
    assert cli("diff", "run").status == 0
    assert before.items() <= contents("run").items()
    assert [one["key"] for one in json.loads(cli("diff", RELEASED, "run", "--format", "json").out)["changes"]] == ["lr"]


# Each rank runs `setup` once for each folder, in a copy of itself that is killed at one more file operation each time.
KILLED = """
import os, signal, sys, ipuopts
OPERATIONS = {"open", "write", "flush", "fsync", "chmod", "link", "replace", "remove", "__exit__"}
ipuopts.setup({})
for point in range(int(sys.argv[1])):
    if os.fork() == 0:
        left = [point]
        def count(frame, event, function):
            if event == "c_call" and function.__name__ in OPERATIONS and frame.f_code.co_filename.endswith("files.py"):
                left[0] -= 1
                if left[0] < 0:
                    os.kill(os.getpid(), signal.SIGKILL)
        sys.setprofile(count)
        ipuopts.setup(ipuopts.load(f"{point}/config.yaml", run_dir=str(point), lr=0.5))
        os._exit(0)
    status = os.wait()[1]
sys.exit(status)
"""


def test_killing_setup_at_any_point_leaves_earlier_files_whole(python, write, cli, launch):
    if not shutil.which("mpirun"):
        pytest.skip("mpirun is not installed")
    points = 20
    for point in range(points):
        shutil.copytree(RELEASED, str(point))
    flags = "--oversubscribe --host localhost:2 --mca oob_tcp_if_include lo -n 2 --allow-run-as-root".split()
    result = python("-W", "ignore", write(KILLED, "worker.py"), points, launcher=["mpirun", *flags])
    assert result.status == 0, "the last point must lie beyond the end of setup\n" + result.err
    statuses = set()
    for point in map(str, range(points)):
        assert contents(RELEASED).items() <= contents(point).items()
        assert {ipuopts.load(path).lr for path in Path(point).glob("config*.yaml")} <= {0.1, 0.5}
        statuses.add(cli("diff", point).status)
        launch(0, 1, job="next", extends=f"{point}/config.yaml", run_dir=point, lr=0.5)
        assert cli("diff", point).status == 0
    assert statuses == {0, 3}
