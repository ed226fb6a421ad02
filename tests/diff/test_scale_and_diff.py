import json
from pathlib import Path

import pytest

import ipuopts

# Graphcore's own pairs: the source, the other system's IPUs, and its replicas and accumulation.
PAIRS = [
    ("resnet50:pod16", 4, 4, 228),
    ("resnet50:pod4", 16, 16, 57),
    ("efficientnet-b4:pod16", 64, 32, 16),
    ("bert-large:128-pod16", 4, 1, 8192),
    ("bert-large:128-pod16", 64, 16, 512),
    ("bert-large:512-pod4", 64, 16, 512),
    ("bert-large:512-pod64", 16, 4, 2048),
    ("gpt2-small:pod16", 64, 16, 512),
    ("gpt2-medium:pod16", 64, 8, 1024),
    ("gpt2-large:512-pod16", 64, 8, 1024),
    ("vit-b16:pretrain-lamb", 64, 16, 512),
    ("mae:pod16", 64, 16, 43),
]


def scaled(cli, *argv):
    result = cli("scale", *argv, "--format", "json")
    assert result.status == 0, result.err
    config = json.loads(result.out)["config"]
    return config["replicas"], config["gradient_accumulation"]


@pytest.mark.parametrize("source, ipus, replicas, accumulation", PAIRS)
def test_published_pod_pairs(source, ipus, replicas, accumulation, cli):
    assert scaled(cli, source, "--ipus", ipus) == (replicas, accumulation)


def test_a_batch_that_cannot_be_kept(cli):
    refused = cli("scale", "resnet50:pod16", "--ipus", 64)
    assert (refused.status, refused.out) == (1, "")
    assert "replicas 64 x accumulation 14 x micro batch 18 = global batch 16128 (1.75% smaller)" in refused.err
    assert scaled(cli, "resnet50:pod16", "--ipus", 64, "--nearest") == (64, 14)
    assert "learning rate" in cli("scale", "resnet50:pod16", "--ipus", 64, "--nearest").err


def test_the_pipeline_minimum(cli):
    refused = cli("scale", "mobilenet-v3-large:pod16", "--ipus", 64)
    assert (refused.status, "at least 7" in refused.err) == (1, True)
    assert "accumulation 8 x micro batch 8 = global batch 1024 (the same)" in refused.err
    assert scaled(cli, "mobilenet-v3-large:pod16", "--ipus", 64, "--nearest") == (16, 7)


def test_scale_follows_the_system_and_the_global_batch(cli, write):
    file = write("system: pod16\nreplicas: 16\nmicro_batch_size: 2\nglobal_batch_size: 1024")
    config = ipuopts.load(write(cli("scale", file, "--ipus", 256, "--format", "yaml").out, "large.yaml"))
    assert (config.system, config.replicas, config.given["global_batch_size"]) == ("pod256", 256, 1024)
    assert scaled(cli, "gpt2-xl", "--ipus", 64) == (8, 1)


def changes(cli, write, text):
    result = cli("diff", "resnet50", write(f"extends: resnet50\n{text}"), "--format", "json")
    found = {one["key"]: (one["recompiles"], one["stale_cache"]) for one in json.loads(result.out)["changes"]}
    assert result.status == bool(found)
    return found


@pytest.mark.parametrize(
    "text, expected",
    [
        ("replicas: 16\ncompile_only: false\npopart: {enableOutlining: true}", {}),
        ("micro_batch_size: 2", {"micro_batch_size": (True, False)}),
        ("global_batch_size: 288", {"global_batch_size": (True, False), "gradient_accumulation": (True, False)}),
        ("available_memory_proportion: 0.2", {"available_memory_proportion": (True, False)}),
        ("profile_dir: p", {"profile_dir": (True, False)}),
        ("optimizer: adamw", {"optimizer": (True, False)}),
        ("seed: 1\nlr: 1", {"seed": (False, False), "lr": (False, False)}),
        # The preset's combined SGD stores the scaled decay in its executable.
        ("weight_decay: 0.5\nbetas: [0.1, 0.2]", {"weight_decay": (True, False), "betas": (False, False)}),
        ("loss_scaling: 2\nmax_grad_norm: 1", {"loss_scaling": (True, False), "max_grad_norm": (True, False)}),
        ("system: c600\nbroadcast_buffers: false", {"system": (True, False), "broadcast_buffers": (True, False)}),
        ("model_cache_path: c", {"model_cache_path": (False, False)}),
        ("compile_only: true", {"compile_only": (False, False)}),
        ("buffering_depth: 4", {"buffering_depth": (True, False)}),
        ("popart: {enableMergeExchange: false}", {"popart.enableMergeExchange": (True, False)}),
        ("inference: {device_iterations: 9}", {"inference.device_iterations": (True, False)}),
        ("pinned_modules: {head: 0}", {"pinned_modules.head": (True, False)}),
        ("checkpoint_modules: [layer1]", {"checkpoint_modules": (True, False)}),
        ("hidden_size: 3", {"hidden_size": (None, False)}),
    ],
)
def test_what_recompiles(text, expected, cli, write):
    assert changes(cli, write, text) == expected


@pytest.fixture
def run(write, monkeypatch):
    with monkeypatch.context() as launched:
        launched.setenv("WORLD_SIZE", "4")
        for rank, own in enumerate([{}, {}, {"lr": 2, "seed": 1}, {}]):
            launched.setenv("RANK", str(rank))
            if rank == 3:
                launched.setenv("POPTORCH_DEFAULT_OPTIONS", '{"deviceIterations": 2}')
            ipuopts.setup({"run_dir": "run", "lr": 1, "local_rank": rank, **own})
    return "run"


def test_ranks(run, cli):
    def differing(*flags):
        return [
            (one["rank"], one["key"]) for one in json.loads(cli("diff", run, *flags, "--format", "json").out)["changes"]
        ]

    assert differing() == [(2, "lr"), (2, "seed"), (3, "device_iterations")]
    assert differing("--selected-ranks", "0,1", "3") == [(3, "device_iterations")]
    assert differing("--mismatch-cap", "1") == [(2, "lr")]
    assert cli("diff", run, "--selected-ranks", "0", "1").status == 0
    Path(run, "rank-2.train.json").unlink()
    assert (cli("diff", run).status, differing("--allow-incomplete-ranks")) == (3, [(3, "device_iterations")])
    Path(run, "rank-1.train.json").write_text("{")
    assert "rank-1.train.json" in cli("diff", run).err


def test_scale_keeps_inference_and_turns_optimums_sharding_on(cli, write):
    file = write('{"replicated_tensor_sharding": true, "gradient_accumulation_steps": 8}', "ipu_config.json")
    config = ipuopts.load(write(cli("scale", file, "--ipus", 8, "--format", "yaml").out))
    assert (config.replicas, config.enable_optimizer_rts, config.inference["replicas"]) == (8, True, 1)
