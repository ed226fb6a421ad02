import logging
import pickle
import sys
import warnings
from argparse import Namespace
from collections import namedtuple
from dataclasses import dataclass
from pathlib import Path

import pytest
from records import build, differences, rules

import ipuopts
from ipuopts import offline
from ipuopts.sdk.popart_keys import ENUMS, KEYS, LARGEST


def test_tuning_none_sets_only_what_is_said():
    expected = offline.Options().replicationFactor(2).outputMode(offline.OutputMode.Final)
    assert build({"replicas": 2, "tuning": "none"}).toDict() == expected.toDict()
    assert build({"tuning": "none"}, "inference").output_mode == offline.OutputMode.All


@pytest.mark.parametrize(
    "overrides, key, value",
    [
        ({"output_mode": "All"}, "output_mode", 2),
        ({"unset": "output_mode"}, "output_mode", 0),
        ({"save_optimizer_state": True}, "disableOptimizerStateTensorStreams", False),
        ({"merge_collectives": False}, "replicatedCollectivesSettings.mergeAllReduceCollectives", False),
        ({"popart": {"enableStableNorm": False}}, "enableStableNorm", False),
        ({"unset": ["popart.disableGradAccumulationTensorStreams"]}, "disableGradAccumulationTensorStreams", None),
        ({"unset": ["engine_options"]}, "engineOptions", None),
        ({"execution": "pipelined"}, "execution_mode", 0),
        ({"popart": {"defaultBufferingDepth": 8}}, "defaultBufferingDepth", 8),
    ],
)
def test_each_part_of_tuning_can_be_overridden(overrides, key, value):
    config = {"num_io_tiles": 32, "tuning": "reference"}
    assert build(config).toDict()[key] != value
    assert build(config, **overrides).toDict().get(key) == value


def test_options_under_another_keyword_are_not_passed_over():
    with pytest.raises(TypeError, match="opts"):
        build({"replicas": 2}, options=offline.Options().deviceIterations(4))


def test_maps_merge_with_the_callers_options():
    engine = {"opt.useAutoloader": "true"}
    opts = offline.Options()
    opts._Popart.setEngineOptions(engine).setPatterns({"TiedGather": True}, 1)
    opts.Training.setConvolutionDithering(True)
    opts.TensorLocations.setOptimizerLocation(offline.TensorLocationSettings().minElementsForOffChip(4))
    source = {"half_partial": True, "patterns": {"LSTMOp": True}, "profile_dir": Path("p"), "offload_optimizer": True}
    assert ipuopts.build_train_options(source, opts) is opts
    built = opts.toDict()
    assert built["convolutionOptions"] == {"enableConvDithering": True, "partialsType": "half"}
    assert (built["patterns"], built["patterns_level"]) == ({"TiedGather": True, "LSTMOp": True}, 1)
    assert built["location_optimizer"] == {"minElementsForOffChip": 4, "onChip": 0}
    assert built["engineOptions"].items() >= {**engine, "autoReport.directory": "p"}.items()
    assert built["engineOptions"]["target.deterministicWorkers"] == "portable"
    assert engine == {"opt.useAutoloader": "true"}


def test_the_callers_settings_feed_the_rules_and_survive_an_error():
    opts = offline.Options().replicationFactor(3)
    with pytest.raises(ipuopts.ConfigError, match="power of two"):
        ipuopts.build_train_options({"device_iterations": 4}, opts)
    assert opts.device_iterations == 1
    opts.replicationFactor(4).Training.gradientAccumulation(7)
    assert ipuopts.build_train_options({"ipus_per_replica": 4}, opts).replication_factor == 4


def test_tuning_says_when_it_replaces_the_callers_output_mode():
    with pytest.warns(ipuopts.ConfigWarning, match="tuning sets output_mode: sum"):
        ipuopts.train_settings(Namespace(), offline.Options().outputMode(offline.OutputMode.All))
    opts = offline.Options().outputMode(offline.OutputMode.Final)
    assert ipuopts.build_inference_options({}, opts).output_mode == offline.OutputMode.Final


def test_frozen_options_are_cloned():
    opts = offline.Options()
    opts._freeze()
    assert (ipuopts.build_train_options({"replicas": 2}, opts).replication_factor, opts.replication_factor) == (2, 1)


def test_a_stage_carries_its_own_ipu():
    phases = [[{"blocks": "a", "ipu": 0}, {"blocks": ["b", "c"], "ipu": 2}], {"blocks": "d", "ipu": 3}]
    strategy = build({"execution": "parallel_phased", "execution_phases": phases})._execution_strategy
    assert [strategy.stage(block)._ipu for block in "abcd"] == [0, 2, 2, 3]


def test_drop_ins_refuse_what_they_set_and_warn_of_the_rest():
    with pytest.raises(ipuopts.ConfigError, match="num_io_tiles"):
        ipuopts.inference_settings(Namespace(num_io_tiles=3), offline.Options())
    with pytest.warns(ipuopts.ConfigWarning, match="at least 3, not 2"):
        ipuopts.train_settings(Namespace(pipeline_splits=["a"], gradient_accumulation=2), offline.Options())
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        opts = ipuopts.train_settings(Namespace(pipeline_splits=["a"], mode="inference", ipu_id=3), offline.Options())
    assert not opts.exists("ipu_id")


def test_values_reach_poptorch_in_the_type_that_cpp_wants():
    numpy = pytest.importorskip("numpy")
    args = Namespace(
        replicas=numpy.int64(2),
        model_cache_path=Path("cache"),
        enable_stochastic_rounding=1,
        enable_fp_exceptions=numpy.bool_(True),
        available_memory_proportion=numpy.array([0.15], dtype="float32"),
        popart={"outlineThreshold": 10, "autoRecomputation": offline.popart.RecomputationType.NoRecompute},
        engine_options={"opt.enableInlining": False, "streamCallbacks.maxLookahead": numpy.int32(3)},
        convolution_options={"enableConvDithering": "false", "availableMemoryProportion": 0.3},
    )
    built = build(args).toDict()
    expected = {
        "replication_factor": 2,
        "enableStochasticRounding": True,
        "enableFloatingPointChecks": True,
        "available_memory_proportion": {0: 0.15},
        "outlineThreshold": 10.0,
        "autoRecomputation": 0,
        "convolutionOptions": {"enableConvDithering": False, "availableMemoryProportion": "0.3"},
    }
    assert built["cachePath"].startswith("cache/")
    assert repr({key: built[key] for key in expected}) == repr(expected)
    assert (built["engineOptions"]["opt.enableInlining"], built["engineOptions"]["streamCallbacks.maxLookahead"]) == (
        "false",
        "3",
    )


def test_text_from_a_file_is_a_plain_str(write):
    built = build(write("model_cache_path: c\nengine_options: {a.b: x}\npatterns: {LSTMOp: on}")).toDict()
    texts = [built["cachePath"], *built["engineOptions"], *built["engineOptions"].values(), *built["patterns"]]
    assert {type(text) for text in texts} == {str}


@pytest.mark.parametrize("key", [key for key in KEYS if not key.startswith("meanAccumulation")])
def test_every_public_popart_key(key):
    kind = KEYS[key].type
    given, wanted = {"bool": ("yes", True), "double": (1, 1.0), "string": ("half", "half")}.get(kind, (None, None))
    if kind in ENUMS:
        given, wanted = ENUMS[kind][1].lower(), 1
    elif kind in LARGEST:
        given, wanted = "64", 64
    elif kind == "list":
        given, wanted = "1", [1] if key == "hardwareInstrumentations" else ["1"]
    elif kind == "map":
        given, wanted = {"x": True}, {"x": True if key == "patterns" else "true"}
    assert repr(build({"popart": {key: given}, "tuning": "none", "ignore": "all"}).toDict()[key]) == repr(wanted)


def test_popart_keys_that_poptorch_owns_point_to_the_option():
    assert len(KEYS) == 103
    for key, option in [
        ("accumulationFactor", "gradient_accumulation"),
        ("meanAccumulationAndReplicationReductionStrategy", "mean_reduction_strategy"),
        ("outlineTreshold", "outlineThreshold"),
    ]:
        assert any(option in found.message for found in ipuopts.check({"popart": {key: 1}}))


def test_inference_drops_raises_and_keeps():
    source = {
        "pipeline_splits": ["a", "b", "c"],
        "global_batch_size": 64,
        "micro_batch_size": 8,
        "enable_stochastic_rounding": True,
        "auto_loss_scaling": True,
        "offload_optimizer": True,
        "output_mode": "sum",
        "popart": {"enableGradientAccumulation": True, "outlineThreshold": 2},
        "available_memory_proportion": 0.2,
        "seed": 3,
    }
    expected = offline.Options().deviceIterations(4).randomSeed(3).outputMode(offline.OutputMode.All)
    expected.setAvailableMemoryProportion({f"IPU{ipu}": 0.2 for ipu in range(4)})
    expected._Popart.set("outlineThreshold", 2.0).setEngineOptions({"target.deterministicWorkers": "portable"})
    assert differences(expected.enableStableNorm(True), build(source, "inference")) == []
    assert build(source, "inference", output_mode="final").output_mode == 0
    assert build(source, "inference", inference={"enable_stochastic_rounding": True}).toDict()[
        "enableStochasticRounding"
    ]
    assert rules(source, mode="inference", inference={"device_iterations": 2}) == ["pipeline-iterations-too-small"]
    assert "inference-with-accumulation" in rules({**source, "mode": "inference"})


def test_a_restricted_config_refuses_the_other_mode():
    with pytest.raises(ipuopts.ConfigError, match="does not serve train"):
        build({"mode": "inference"})


def test_profiling_is_for_rank_0_and_logged(caplog, monkeypatch):
    def is_profiled(**source):
        return "autoReport.all" in build(source).toDict()["engineOptions"]

    with caplog.at_level(logging.INFO, "ipuopts"):
        assert is_profiled(profile=True)
    assert "The profile will be in profile" in caplog.text
    assert not is_profiled(profile=False, profile_dir="p")
    assert not is_profiled(profile=True, popdist_rank=1)
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    monkeypatch.setenv("OMPI_COMM_WORLD_RANK", "1")
    assert not is_profiled(profile_dir="p")


def test_compile_only_wins_over_the_connection_type():
    assert build({"compile_only": True, "connection_type": "on_demand"}).connection_type == 2


def test_auto_falls_back_with_one_warning_at_the_caller(no_sdk):
    with pytest.warns(ipuopts.ConfigWarning, match="not installed") as caught:
        assert isinstance(ipuopts.build_train_options({"replicas": 2}), offline.Options)
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.raises(ImportError, match="Poplar SDK"):
        build({}, backend="poptorch")
    with pytest.raises(ValueError, match="backend must be"):
        build({}, backend="ipu")


def test_a_broken_poptorch_raises_with_the_cause(write, monkeypatch):
    monkeypatch.syspath_prepend(
        Path(write("import poptorch_core_missing", "poptorch/__init__.py")).resolve().parents[1]
    )
    monkeypatch.delitem(sys.modules, "poptorch", raising=False)
    with pytest.raises(ImportError, match="poptorch_core_missing") as caught:
        build({}, backend="auto")
    assert isinstance(caught.value.__cause__, ModuleNotFoundError)


def test_other_kinds_of_object():
    @dataclass
    class Arguments:
        replicas: int = 2

    class Slotted:
        __slots__ = ("replicas",)

        def __init__(self):
            self.replicas = 2

    class Computed:
        replicas = property(lambda self: 2)
        costly = property(lambda self: 1 / 0)

    sources = [Arguments(), Slotted(), Computed(), namedtuple("Pair", "replicas other")(2, 3)]
    assert [build(source).replication_factor for source in sources] == [2] * 4
    assert rules(None) == rules(4) == ["source-not-found"]


def test_a_namespace_with_a_hundred_other_things():
    others = {f"setting_{number}": object() for number in range(100)}
    foreign = {"mode": "finetune", "execution": 3.5, "inference": True, "system": {}, "data": [], "version": "2.1"}
    args = Namespace(replicas=2, micro_batch_size=2, batch_size=64, log_dir="logs", lr="auto", **others, **foreign)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert differences(build({"replicas": 2}), build(args)) == []
    assert ipuopts.load(args).extra.items() >= foreign.items()


def test_the_error_lists_everything_and_pickles():
    with pytest.raises(ValueError) as caught:
        build({"replicas": 3, "device_iterations": "x", "num_io_tiles": 7})
    twin = pickle.loads(pickle.dumps(caught.value))
    assert {found.key for found in twin.diagnostics} == {"replicas", "device_iterations", "num_io_tiles"}
    assert str(twin) == str(caught.value)


def test_built_options_are_no_source():
    for source in (offline.Options(), build({}).toDict()):
        with pytest.raises(ipuopts.ConfigError, match="from_options"):
            build(source)
    with pytest.raises(ValueError, match="opts are offline options"):
        ipuopts.build_train_options({}, offline.Options(), backend="poptorch")


def test_a_keyword_that_is_no_option_warns():
    with pytest.warns(ipuopts.ConfigWarning, match="did you mean seed") as caught:
        build({}, sed=3)
    assert caught[0].message.diagnostic.key == "sed"


def test_a_fix_for_hand_built_options_is_a_valid_key():
    opts = offline.Options()
    opts.TensorLocations.setOptimizerLocation(offline.TensorLocationSettings().useReplicatedTensorSharding(True))
    (found,) = ipuopts.check(opts, "train")
    assert rules(opts, mode="train", **dict([found.fixes[0].split(": ")])) == []


def test_counts_that_the_callers_options_hold():
    held = offline.Options().deviceIterations(128)
    assert ipuopts.build_inference_options({"layers_per_ipu": [1, 1]}, held).device_iterations == 128
    opts = ipuopts.build_train_options(
        {"micro_batch_size": 4, "global_batch_size": 64}, offline.Options().replicationFactor(4)
    )
    assert (opts.replication_factor, opts.Training.gradient_accumulation) == (4, 4)
    with pytest.raises(ipuopts.ConfigError, match="gradient_accumulation: 4 comes from the options"):
        ipuopts.build_inference_options("resnet50", opts)
