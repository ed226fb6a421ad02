"""Slurm by its variables, and launchers that start launchers."""

import contextlib
import os
import shlex
import subprocess

import pytest
from records import build

import ipuopts

SLURM = {"distributed_env_vars": ["SLURM_NTASKS", "SLURM_PROCID"]}


@pytest.fixture
def environment(monkeypatch):
    def environment(text):
        for assignment in text.split():
            monkeypatch.setenv(*assignment.split("="))

    return environment


@pytest.mark.parametrize(
    "variables, source, expected",
    [
        ("OMPI_COMM_WORLD_SIZE=2 WORLD_SIZE=8 RANK=5", {}, (5, 8)),
        ("OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_RANK=1 WORLD_SIZE=1 RANK=0 TORCHELASTIC_RUN_ID=x", {}, (0, 1)),
        ("OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_RANK=1 WORLD_SIZE=1 RANK=0", {}, (1, 2)),
        ("SLURM_NTASKS=2 SLURM_PROCID=1 WORLD_SIZE=8 RANK=5", {}, (5, 8)),
        ("SLURM_NTASKS=2 SLURM_PROCID=1 WORLD_SIZE=8 RANK=5", SLURM, (5, 8)),
        ("SLURM_NTASKS=4 SLURM_PROCID=0 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_RANK=3", SLURM, (3, 4)),
        ("SLURM_NTASKS=4 SLURM_PROCID=3", SLURM, (3, 4)),
        ("SLURM_NTASKS=4 SLURM_PROCID=0 SLURM_JOB_ID=7", SLURM, (0, 1)),
        ("PMI_SIZE=4 PMI_RANK=3", {}, (3, 4)),
        ("HOROVOD_SIZE=2 HOROVOD_RANK=1", {}, (1, 2)),
        ("N=4 I=3 WORLD_SIZE=8 RANK=5", {"distributed_env_vars": ["N", "I"]}, (3, 4)),
    ],
)
@pytest.mark.parametrize("backend", ["offline", pytest.param("poptorch", marks=pytest.mark.sdk)])
def test_the_inner_launcher_counts(variables, source, expected, backend, environment):
    environment(variables)
    opts = build(source, backend=backend, replicas=8)
    assert (opts.Distributed.processId, opts.Distributed.numProcesses) == expected
    assert opts.replication_factor == 8 // expected[1]


@pytest.mark.parametrize(
    "variables, source, is_refused",
    [
        ("SLURM_NTASKS=4 SLURM_PROCID=0 SLURM_JOB_ID=7 SLURM_STEP_ID=0", {}, True),
        ("SLURM_NTASKS=4 SLURM_PROCID=3", SLURM, False),
        ("SLURM_NTASKS=4 SLURM_PROCID=3", {"distributed_processes": 1}, False),
        ("SLURM_NTASKS=4 SLURM_PROCID=0 SLURM_JOB_ID=7", {}, False),
        ("SLURM_NTASKS=4 SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0 SLURM_STEP_ID=0", {}, False),
        ("SLURM_NTASKS=2 SLURM_PROCID=1 WORLD_SIZE=4 RANK=3", {}, False),
    ],
)
def test_tasks_that_would_each_take_all_replicas(variables, source, is_refused, environment):
    environment(variables)
    with pytest.raises(ipuopts.ConfigError, match="slurm-tasks-not-shared") if is_refused else contextlib.nullcontext():
        assert build(source, replicas=4).replication_factor in (1, 4)


def test_each_task_gets_its_own_seed(environment):
    torch = pytest.importorskip("torch")
    environment("SLURM_NTASKS=4 SLURM_PROCID=3")
    assert (ipuopts.set_seed(10), torch.initial_seed()) == (10, 13)
    assert (ipuopts.set_seed(10, source={"distributed_processes": 1}), torch.initial_seed()) == (10, 10)


def test_only_its_source_tells_set_seed_of_other_variables(environment):
    torch = pytest.importorskip("torch")
    environment("N=4 I=3")
    config = ipuopts.load({"distributed_env_vars": ["N", "I"], "model_cache_path": "."})
    assert (ipuopts.set_seed(10), torch.initial_seed()) == (10, 10)
    with pytest.raises(ipuopts.ConfigError, match="source=args"):
        ipuopts.setup(config)
    assert (ipuopts.set_seed(10, source=config), torch.initial_seed()) == (10, 13)
    assert ipuopts.setup(config).replicas == 4


def test_tasks_agree_on_a_drawn_seed(environment, monkeypatch):
    pytest.importorskip("torch")
    seeds = []
    for job, rank in ((7, 0), (7, 1), (8, 0)):
        monkeypatch.setattr("ipuopts.training.seeding._draws", 0)
        environment(f"SLURM_NTASKS=2 SLURM_PROCID={rank} SLURM_JOB_ID={job} SLURM_STEP_ID=0")
        seeds.append(ipuopts.set_seed(source=SLURM))
    assert seeds[0] == seeds[1] != seeds[2]


@pytest.mark.parametrize("replicas, racks", [(32, "2"), (64, "4")])
def test_the_launch_line_for_several_racks(replicas, racks, cli):
    line = cli("show", "bert-large", "--set", f"replicas={replicas}", "--format", "poprun").out
    shell = ["sh", "-c", "poprun() { printf '%s\\0' \"$@\"; }; " + line]
    site = {"HOSTS": "a,b", "VIPU_SERVER": "v", "PARTITION": "p", "TCP_IF_INCLUDE": "eno1"}
    words = subprocess.check_output(shell, env={"PATH": os.defpath, **site}).decode().split("\0")
    value = dict(zip(words, words[1:]))
    flags = ("--num-ilds", "--num-instances", "--host", "--vipu-server-host", "--vipu-partition")
    assert [value[flag] for flag in flags] == [racks, racks, "a,b", "v", "p"]
    assert "--mpi-global-args=--mca oob_tcp_if_include eno1 --mca btl_tcp_if_include eno1" in words
    unfilled = subprocess.run(shell, env={"PATH": os.defpath}, capture_output=True)
    assert (unfilled.stdout, b"HOSTS" in unfilled.stderr) == (b"", True)
    assert "--host" not in shlex.split(cli("show", "bert-large:128-pod64", "--format", "poprun").out)
