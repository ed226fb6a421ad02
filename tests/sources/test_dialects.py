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


@pytest.mark.parametrize(
    "argument",
    ["dict(TiedGather=True)", "dict({'TiedGather': False}, TiedGather=True)", "dict([('TiedGather', True)])"],
)
def test_a_dict_call_is_a_literal(argument, write):
    assert build(write(f"_Popart.setPatterns({argument})", "ipu.config")).toDict()["patterns"] == {"TiedGather": True}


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
        "_Popart.setPatterns(dict(3))",
        "_Popart.setPatterns(dict(a=open('ran', 'w')))",
        "_Popart.setPatterns(dict(a=True).copy())",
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
