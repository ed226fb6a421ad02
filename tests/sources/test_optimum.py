import json
from argparse import Namespace

import pytest
from records import build, rules

import ipuopts
from ipuopts import load


def errors(source):
    return [found for found in ipuopts.check(source) if found.severity != "note"]


def optimum(write, **content):
    return write(json.dumps(content, indent=1), "ipu_config.json")


def test_optimum_per_pod_maps(write):
    pods = {"pod4": 1, "pod16": 4, "default": 2}
    file = optimum(write, replication_factor=pods, replicated_tensor_sharding=True, seed=0)
    assert [load(file, system=system).replicas for system in (None, "pod4", "pod16", "pod64")] == [2, 1, 4, 2]
    assert [load(file, system=system).enable_optimizer_rts for system in ("pod4", "pod16")] == [False, True]
    assert load(write("extends: ipu_config.json\nsystem: pod16")).replicas == 4
    assert build(file).random_seed == 0
    (error,) = ipuopts.check(optimum(write, device_iterations={"pod4": 1}))
    assert (error.line, error.fixes) == (2, ("set system to pod4",))


def test_optimum_inference_twins(write):
    file = optimum(
        write,
        layers_per_ipu=[0, -1, -1, -1],
        inference_layers_per_ipu=[6, 6],
        matmul_proportion=[0.1, 0.2, 0.3, 0.4],
        inference_matmul_proportion=None,
        replication_factor=4,
        gradient_accumulation_steps=8,
        explicit_ir_inference=True,
        executable_cache_dir="disabled",
        optimum_version="1.6.1",
    )
    train, inference = build(file).toDict(), build(file, "inference").toDict()
    assert (train["available_memory_proportion"][3], "cachePath" in train, "enableExplicitIR" in train) == (
        0.4,
        False,
        False,
    )
    assert inference["available_memory_proportion"] == {0: 0.2, 1: 0.2}
    assert (inference["replication_factor"], inference["execution_mode"], inference["enableExplicitIR"]) == (1, 1, True)
    assert train["saveInitializersToFile"] != inference["saveInitializersToFile"]
    assert rules(file) == []


def test_optimum_first_generation_is_known_by_its_content(write):
    content = {"inference_device_iterations": 4, "ipus_per_replica": 2, "matmul_proportion": [0.25], "ignore": "all"}
    assert build(write(json.dumps(content), "old.json")).available_memory_proportion == {0: 0.25, 1: 0.25}
    assert load("old.json").auto_round_ipus
    assert not load("old.json", dialect="native").auto_round_ipus


@pytest.mark.parametrize(
    "content, proportions",
    [
        ({"matmul_proportion": [0.4], "inference_layers_per_ipu": [6, 6]}, [0.2, 0.2]),
        ({"matmul_proportion": 0.4, "inference_layers_per_ipu": [6, 6]}, [0.4, 0.4]),
        ({"matmul_proportion": [0.1, 0.4], "layers_per_ipu": [6, 6]}, [0.1, 0.4]),
        ({"matmul_proportion": [0.1, 0.4], "layers_per_ipu": [6, 6], "inference_layers_per_ipu": [12]}, [0.2]),
    ],
)
def test_a_list_of_proportions_that_does_not_suit_inference_gives_way(content, proportions, write):
    options = build(optimum(write, **content), "inference")
    assert list(options.available_memory_proportion.values()) == proportions


@pytest.mark.parametrize("key", ["inference_device_iterations", "inference_replication_factor", "pod_type"])
def test_a_typo_of_one_of_its_own_keys(key, write):
    (error,) = errors(optimum(write, device_iterations=2, **{key[:-3] + key[-2:]: 4}))
    assert (error.rule, error.severity, error.line) == ("unknown-key-typo", "error", 3)
    assert key in error.message


PIPELINE = {"layers_per_ipu": [3, 3, 3, 3], "inference_layers_per_ipu": [6, 6], "gradient_accumulation_steps": 8}
PER_POD = {"replication_factor": {"pod4": 1, "pod16": 4, "default": 1}, "replicated_tensor_sharding": True}


def trainer(write, **arguments):
    write(json.dumps({**PIPELINE, **PER_POD}, indent=1), "configs/ipu_config.json")
    content = {"ipu_config_name": "configs/ipu_config.json", **arguments}
    return write(json.dumps(content, indent=1), "configs/run.json")


def both(config, key):
    return tuple(getattr(config.for_mode(mode), key) for mode in ("train", "inference"))


def test_a_trainer_goes_over_the_config_that_it_names(write):
    config = load(trainer(write, pod_type="pod16", per_device_train_batch_size=2, lamb=True, output_dir="out"))
    assert (config.replicas, config.enable_optimizer_rts, config.system) == (4, True, "pod16")
    assert (config.seed, config.optimizer, both(config, "micro_batch_size")) == (42, "lamb", (2, 1))
    assert config.extra == {"output_dir": "out"}
    (error,) = errors(trainer(write, gradient_accumulation_steps=4))
    assert (error.rule, error.file, error.line) == ("pipeline-accumulation-too-small", "configs/run.json", 3)


def test_n_ipu_is_filled_with_replicas(write):
    assert both(load(trainer(write, n_ipu=16)), "replicas") == (4, 8)
    assert rules(trainer(write, n_ipu=2)) == ["count-not-positive"]
    assert rules(trainer(write, n_ipu="many")) == ["invalid-value"]


def test_a_trainers_overrides(write):
    text = "replication_factor=2,layers_per_ipu=[0 4 4 -1],device_iterations=5,gradient_accumulation_steps=9"
    config = load(trainer(write, n_ipu=16, ipu_config_overrides=text, gradient_accumulation_steps=12))
    assert (both(config, "replicas"), both(config, "device_iterations")) == ((2, 8), (5, 1))
    assert (config.layers_per_ipu, config.gradient_accumulation) == ((0, 4, 4, "auto"), 12)
    assert rules(trainer(write, ipu_config_overrides="epochs=3")) == ["invalid-value"]


def test_a_config_on_the_hub_is_not_passed_unread(write):
    (error,) = errors(trainer(write, ipu_config_name="Someone/bert-ipu"))
    assert (error.rule, error.severity, error.line) == ("source-not-found", "error", 2)
    assert rules(Namespace(ipu_config_name="Someone/bert-ipu"), "error") == ["source-not-found"]


def test_a_trainers_namespace(write):
    trainer(write)
    arguments = Namespace(ipu_config_name="configs", gradient_accumulation_steps=1, ipu_config_overrides=None, n_ipu=8)
    assert (load(arguments).gradient_accumulation, load(arguments).replicas) == (8, 2)


def shown(cli, file, mode, *overrides):
    result = cli("show", file, "--format", "json", "--mode", mode, *(f"--set={text}" for text in overrides))
    assert result.status == 0, result.err
    return json.loads(result.out)["config"]


def test_overrides_may_be_joined_with_commas(write, cli):
    joined = "projection_serialization_factor=2,device_iterations=9"
    config = shown(cli, optimum(write, **PIPELINE), "train", joined, "profile_dir=runs/lr=1,seed=2")
    assert (config["device_iterations"], config["profile_dir"]) == (9, "runs/lr=1,seed=2")


def test_overrides_may_use_its_own_keys(write, cli):
    file = optimum(write, **PIPELINE, **PER_POD, executable_cache_dir="cache")
    config = shown(cli, file, "train", "layers_per_ipu=[0 4 4 -1],matmul_proportion=[0.1 0.2 0.3 0.4],pod_type=pod16")
    assert config["layers_per_ipu"] == [0, 4, 4, "auto"]
    assert config["available_memory_proportion"] == [0.1, 0.2, 0.3, 0.4]
    assert (config["replicas"], config["enable_optimizer_rts"]) == (4, True)
    assert both(load(file, inference_device_iterations=7), "device_iterations") == (1, 7)
    assert both(load(file, n_ipu=16), "replicas") == (4, 8)
    assert both(load(file, n_ipu=16), "enable_optimizer_rts") == (True, True)
    assert load(file, ipu_config_overrides="seed=3,device_iterations=2").seed == 3
    assert "cachePath" not in build(file, executable_cache_dir="disabled").toDict()
    assert rules(file, inference_device_iteratons=7) == ["unknown-key-typo"]


def test_overrides_of_a_trainer(write):
    file = trainer(write, per_device_eval_batch_size=6, ipu_config_name="Someone/bert-ipu")
    config = load(file, per_device_train_batch_size=2, ipu_config_name="configs/ipu_config.json")
    assert (both(config, "micro_batch_size"), config.gradient_accumulation) == ((2, 6), 8)


def test_a_trainer_has_the_optimizer_of_its_code(write):
    config = load(trainer(write))
    assert (config.optimizer, config.lr, config.weight_decay, config.optimizer_eps) == ("adamw", 5e-5, 0, 1e-8)
    types = ("accum_type", "first_order_momentum_accum_type", "second_order_momentum_accum_type")
    assert [getattr(config, key) for key in types] == ["float16", "float16", "float32"]
    config = load(trainer(write, fp32=True, learning_rate=0.1, adam_beta2=0.5, adam_epsilon=1e-3))
    assert (config.accum_type, config.lr, config.betas, config.optimizer_eps) == ("float32", 0.1, (0.9, 0.5), 1e-3)


@pytest.mark.parametrize(
    "key, value",
    [
        ("matmul_proportion", [0.2]),
        ("matmul_proportion", [0.2] * 5),
        ("inference_matmul_proportion", [0.2] * 3),
        ("layers_per_ipu", [8]),
        ("layers_per_ipu", [2, -1]),
        ("serialized_embedding_splits_per_ipu", [1, 1]),
    ],
)
def test_a_list_must_have_an_item_for_each_ipu(key, value, write):
    content = {key: value, "ipus_per_replica": 4, "gradient_accumulation_steps": 8}
    (error,) = [found for found in errors(optimum(write, **content)) if found.severity == "error"]
    assert (error.rule, error.key, error.line) == ("optimum-list-length", key, 2)


def test_the_lists_that_optimum_takes(write):
    four = {"ipus_per_replica": 4, "gradient_accumulation_steps": 8}
    assert errors(optimum(write, **four, layers_per_ipu=[-1], matmul_proportion=0.2)) == []
    assert errors(optimum(write, **four, matmul_proportion=[0.2], sharded_execution_for_inference=True)) == []


def test_the_last_wildcard_takes_the_layers_that_are_left_over(write):
    torch = pytest.importorskip("torch")
    from ipuopts.model.ops.blocks import block_of

    def layers_on_each_ipu(source):
        model = torch.nn.Sequential(*(torch.nn.Sequential(torch.nn.Linear(2, 2)) for _ in range(10)))
        ipuopts.prepare_model(model, source)
        return [[block_of(layer).ipu_id for layer in model].count(ipu) for ipu in range(4)]

    file = optimum(write, layers_per_ipu=[-1], ipus_per_replica=4, gradient_accumulation_steps=16)
    assert layers_on_each_ipu(file) == layers_on_each_ipu(write(ipuopts.dump(file), "saved.yaml")) == [2, 2, 2, 4]
    assert layers_on_each_ipu({"layers_per_ipu": ["auto"] * 4, "gradient_accumulation": 16}) == [2, 2, 3, 3]


def test_sharding_follows_the_replicas_of_the_last_layer(write):
    file = optimum(write, replicated_tensor_sharding=True)
    write("replicas: 4", "four.yaml")
    assert not load(file).enable_optimizer_rts
    assert load({"extends": [file, "four.yaml"]}).enable_optimizer_rts
