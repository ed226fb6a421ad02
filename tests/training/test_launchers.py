"""PopRun by its variables and a scripted PopDist; mpirun and torchrun for real, on loopback."""

import json
import os
import shutil
import socket
import sys
import types
from pathlib import Path

import pytest
from records import build

import ipuopts
from ipuopts import offline


def poprun(monkeypatch, total, local, ipus=1, rank=0):
    variables = {"NUM_TOTAL_REPLICAS": total, "NUM_LOCAL_REPLICAS": local, "NUM_IPUS_PER_REPLICA": ipus}
    for name, value in variables.items():
        monkeypatch.setenv(f"POPDIST_{name}", str(value))
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", str(total // local))
    monkeypatch.setenv("OMPI_COMM_WORLD_RANK", str(rank))


def test_the_launchers_replicas_win(monkeypatch):
    poprun(monkeypatch, 128, 64, rank=1)
    with pytest.warns(ipuopts.ConfigWarning, match="global batch goes from 16416 to 131328"):
        opts = build("resnet50")
    assert (opts.replication_factor, opts.Training.gradient_accumulation, opts.Distributed.processId) == (64, 57, 1)
    config = ipuopts.setup({"extends": "resnet50", "global_batch_size": 18 * 256})
    assert (config.replicas, config.local_replicas, config.gradient_accumulation) == (128, 64, 2)
    assert build(config).toDict() == build("resnet50", global_batch_size=18 * 256).toDict()


def test_a_config_from_a_launch_works_alone_later(monkeypatch):
    with monkeypatch.context() as launched:
        poprun(launched, 4, 2, rank=1)
        config = ipuopts.setup({})
    assert (build(config).replication_factor, build(config).Distributed.numProcesses) == (4, 1)


def test_a_layout_that_is_not_the_launchers(monkeypatch):
    poprun(monkeypatch, 4, 2, ipus=2)
    with pytest.raises(ipuopts.ConfigError, match="PopRun gives a replica 2 IPUs"):
        build({"pipeline_splits": []})
    assert build({}).replication_factor == 2


@pytest.fixture
def popdist(monkeypatch):
    """PopDist is closed source; this refuses what PopTorch's own tests say that it refuses."""

    def refuse(*args):
        raise RuntimeError("Cannot call this with popdist.poptorch.Options")

    class Options(offline.Options):
        __module__ = "popdist.poptorch"
        replicationFactor = useIpuId = refuse

        def __init__(self, ipus_per_replica):
            super().__init__()
            self.set(replication_factor=2)
            self._ipus_per_replica = ipus_per_replica
            vars(self.Distributed).update(disable=refuse, setEnvVarNames=refuse, configureProcessId=refuse)

    poptorch = types.ModuleType("poptorch")
    vars(poptorch).update({name: getattr(offline, name) for name in offline.__all__})
    monkeypatch.setitem(sys.modules, "poptorch", poptorch)
    monkeypatch.setitem(sys.modules, "popdist.poptorch", types.SimpleNamespace(Options=Options))
    poprun(monkeypatch, 8, 2, ipus=2, rank=3)
    return Options


def test_under_poprun_nothing_refused_is_called(popdist):
    source = {"replicas": 8, "ipus_per_replica": 2, "global_batch_size": 64, "ipu_id": 1}
    opts = ipuopts.build_train_options(source)
    assert (type(opts), opts._ipus_per_replica, opts.replication_factor) == (popdist, 2, 2)
    assert (opts.Training.gradient_accumulation, opts.Distributed.processId) == (8, 3)
    alone = ipuopts.build_inference_options(source, distributed_processes=1)
    assert (type(alone), alone.replication_factor, alone.Distributed.numProcesses) == (offline.Options, 8, 1)
    assert ipuopts.build_inference_options(source, popdist(2)).device_iterations == 2


@pytest.mark.parametrize(
    "size, rank", [("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"), ("WORLD_SIZE", "RANK"), ("N", "I")]
)
def test_plain_launchers_share_the_replicas(size, rank, monkeypatch):
    monkeypatch.setenv(size, "4")
    monkeypatch.setenv(rank, "3")
    source = {"distributed_env_vars": ["N", "I"], "micro_batch_size": 2, "global_batch_size": 64}
    for replicas, local, accumulation in ((None, 1, 8), (8, 2, 4)):
        opts = build(source, replicas=replicas)
        assert (opts.replication_factor, opts.Training.gradient_accumulation) == (local, accumulation)
        assert (opts.Distributed.numProcesses, opts.Distributed.processId) == (4, 3)
    with pytest.raises(ipuopts.ConfigError, match="4 processes cannot share 2 replicas"):
        build(source, replicas=2)
    alone = build(source, replicas=2, distributed_processes=1)
    assert (alone.replication_factor, alone.Distributed.numProcesses, alone.Distributed.processId) == (2, 1, 0)
    monkeypatch.setenv(size, "four")
    with pytest.raises(ipuopts.ConfigError, match=f"{size} must be"):
        build(source)


WORKER = """
import json, os, pathlib, torch, ipuopts
rank = int(os.environ.get("RANK") or os.environ["OMPI_COMM_WORLD_RANK"])
args = ipuopts.parse_args()
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
args.seed = ipuopts.set_seed(args.seed)
config = ipuopts.setup(args)
opts = ipuopts.build_train_options(config, backend="offline")
report = [config.seed, opts.random_seed, config.global_batch_size, opts.replication_factor, torch.rand(1).item()]
pathlib.Path(f"report-{rank}").write_text(json.dumps(report))
args.run_dir, args.device_iterations = "odd", 1 + rank
ipuopts.setup(args)
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.mark.parametrize("launcher", ["mpirun", "torchrun"])
def test_two_real_processes(launcher, python, warm_python, write, cli):
    pytest.importorskip("torch")
    argv = [
        write(WORKER, "worker.py"),
        "--run-dir",
        "run",
        "--profile",
        "replicas=4",
        "micro_batch_size=2",
        "global_batch_size=64",
    ]
    if launcher == "mpirun":
        if not shutil.which("mpirun"):
            pytest.skip("mpirun is not installed")
        flags = "--oversubscribe --host localhost:2 --mca oob_tcp_if_include lo -n 2".split()
        result = python(*argv, launcher=["mpirun", *flags, *["--allow-run-as-root"] * (os.geteuid() == 0)])
    else:
        flags = ["--nproc_per_node=2", "--master_addr=127.0.0.1", f"--master_port={free_port()}"]
        result = warm_python("-m", "torch.distributed.run", *flags, *argv, GLOO_SOCKET_IFNAME="lo")
    assert result.status == 0, result.err
    first, second = (json.loads(Path(f"report-{rank}").read_text()) for rank in (0, 1))
    assert first[:4] == second[:4] == [first[0], first[0], 64, 2]
    assert first[4] != second[4]
    assert sorted(os.listdir("run")) == ["config.yaml", "rank-0.train.json", "rank-1.train.json"]
    assert (ipuopts.load("run/config.yaml").seed, cli("diff", "run").status) == (first[0], 0)
    odd = cli("diff", "odd", "--format", "json")
    assert (odd.status, [(one["rank"], one["key"]) for one in json.loads(odd.out)["changes"]]) == (
        1,
        [(1, "device_iterations")],
    )


def test_an_application_that_keeps_its_local_share_is_not_warned(monkeypatch, recwarn):
    poprun(monkeypatch, 8, 2)
    assert build({"replicas": 2, "popdist_size": 4, "model_cache_path": "c"}).replication_factor == 2
    assert list(recwarn) == []


POPDIST = """
isPopdistEnvSet = lambda: True
getNumInstances, getNumTotalReplicas, getNumIpusPerReplica, getInstanceIndex = (n.__int__ for n in (4, 8, 1, 3))
"""


@pytest.mark.parametrize("module, expected", [(POPDIST, "2 4 3"), ("", "1 1 0"), ("import no_sdk_here", "1 1 0")])
def test_popdist_is_asked_before_the_script_imports_it(module, expected, write, python):
    write(module, "popdist.py")
    code = "import ipuopts; o = ipuopts.build_train_options({}, backend='offline'); d = o.Distributed"
    assert python("-c", code + "; print(o.replication_factor, d.numProcesses, d.processId)").out.strip() == expected


def test_popdist_is_found_once_the_script_adds_its_folder(write, python):
    write(POPDIST, "sdk/popdist.py")
    show = "print(ipuopts.setup({}).local_replicas)"
    assert python("-c", f"import ipuopts, sys; {show}; sys.path.insert(0, 'sdk'); {show}").out.split() == ["1", "2"]
