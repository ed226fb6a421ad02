import json
import os

import pytest
from records import build, differences, rules

import ipuopts
from ipuopts import load, offline

CALLS = """\
# for the pod
deviceIterations(16).randomSeed(3)  # a comment
replication_factor = 2
Training.gradientAccumulation(gradient_accumulation=4)
outputMode(poptorch.OutputMode.EveryN, 2)
setExecutionStrategy(poptorch.ShardedExecution(poptorch.Stage("a").ipu(0), poptorch.Stage("b").ipu(1)))
TensorLocations.setWeightLocation(poptorch.TensorLocationSettings().useOnChipStorage(False))
_Popart.set("subgraphCopyingStrategy", int(popart.SubgraphCopyingStrategy.JustInTime))
"""


def test_call_per_line(write):
    config = load(write(CALLS, "ipu.config"))
    assert (config.tuning, config.replicas, config.ipus_per_replica, config.seed) == ("none", 2, 2, 3)
    assert [config.origin(key).line for key in ("seed", "replicas", "weight_location.on_chip")] == [2, 3, 7]
    assert differences(offline.Options().loadFromFile("ipu.config"), build(config)) == []
    assert build(config, "inference").Training.gradient_accumulation == 1


def test_a_written_default_overrides_what_came_before(write):
    write("replicationFactor(1)\n", "ipu.config")
    assert load({"extends": ["resnet50", "ipu.config"]}).replicas == 1


@pytest.mark.parametrize(
    "line",
    [
        "deviceIterations(__import__('os').mkdir('ran'))",
        "deviceIterations(open('ran', 'w'))",
        "deviceIterations(1); open('ran', 'w')",
        "deviceIterations(1).__class__.__init__.__globals__.clear()",
        "deviceIterations(poptorch.os.mkdir('ran'))",
        "deviceIterations([x for x in (1,)])",
        "deviceIterations(f'{1}')",
        "deviceIterations(*[1])",
        "deviceIterations(**{'device_iterations': 1})",
        "deviceIterations(poptorch.OutputMode.All.__class__)",
        "deviceIterations(poptorch.Stage('a').__init__())",
        "loadFromFile('ipu.config')",
        "_is_frozen = True",
        "Training.set(gradient_accumulation=2)",
        "deviceIterations(",
        "deviceIterations()",
        "deviceIterations('4')",
        "deviceIterations(" + "-" * 4000 + "1)",
        "deviceIterations(" + "(" * 999 + ")" * 1000,
        "deviceIterations({[1]: 2})",
        "deviceIterations(1\0)",
        "setAvailableMemoryProportion(3)",
        "_Popart.set('engineOptions', 3)",
        "_Popart.set(3, 3)",
        "_Popart.set('outlineThreshold', 1j)",
        "inputReplicaGrouping(0, poptorch.CommGroupType.Consecutive)",
    ],
)
def test_anything_else_is_refused_with_its_line(line, write):
    errors = [one for one in ipuopts.check(write(f"randomSeed(1)\n{line}\n", "ipu.config")) if one.severity == "error"]
    assert [one.line for one in errors] == [2]
    assert os.listdir() == ["ipu.config"]


def test_old_setters_are_named(write):
    found = ipuopts.check(write("Jit.traceModel(True)\nanchorMode(1)\ngradientAccumulation(2)", "ipu.config"))
    assert [one.message.split("; ")[-1] for one in found] == [
        "Jit.traceModel(True) is gone since SDK 3.1, where models are no longer traced",
        "anchorMode is now outputMode",
        "did you mean Training.gradientAccumulation?",
    ]


def test_json_of_setter_names(write):
    setters = {"replicationFactor": 2, "outputMode": "OutputMode.All", "_Popart.set": ["outlineThreshold", 5.0]}
    file = write(json.dumps(setters, indent=1), "options.json")
    assert differences(offline.Options().from_json(json.dumps(setters)), build(file)) == []
    assert load(file).origin("output_mode").line == 3
    assert rules({"deviceIterations": 2, "__class__.__init__": 1}) == ["missing-setter"]


GRAPHIUM = """\
accelerator:
  ipu_config:
    - deviceIterations(30)  # a comment
    - replicationFactor(4)
    - Precision.enableStochasticRounding(True)
  ipu_inference_config:
    - replicationFactor(1)
  accelerator_kwargs:
    gnn_layers_per_ipu: [4, 4, 4, 4]
"""


def test_graphium(write):
    file = write(GRAPHIUM)
    inference = load(file).for_mode("inference")
    assert (inference.replicas, inference.device_iterations, inference.enable_stochastic_rounding) == (1, 30, True)
    assert (load(file).replicas, load(file).ipus_per_replica, load(file).origin("replicas").line) == (4, 4, 4)
    assert rules(file) == []
    assert rules(file, gradient_accumulation=2) == ["pipeline-accumulation-too-small"]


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
