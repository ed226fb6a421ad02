"""The migrations in docs/adopting.md, on small stand-ins for the applications' arguments and builders."""

import copy
import json
import sys
import warnings
from argparse import Namespace

import pytest
from records import build, canonical, differences, rules

import ipuopts
from ipuopts import offline
from ipuopts.offline import popart

pytestmark = pytest.mark.filterwarnings("error::ipuopts.ConfigWarning")


def cnn_args(**changes):
    """A parser gives every flag a value, also those that are off, and adds keys of its own."""
    off = """profile compile_only enable_fast_groupnorm disable_stable_batchnorm enable_fp_exceptions offload_optimizer
    enable_optimizer_rts enable_stochastic_rounding auto_loss_scaling use_popdist""".split()
    values = {
        **dict.fromkeys(off, False),
        "micro_batch_size": 4,
        "replicas": 2,
        "device_iterations": 1,
        "gradient_accumulation": 8,
        "pipeline_splits": [],
        "available_memory_proportion": [0.25],
        "half_partial": True,
        "recompute_mode": "none",
        "exchange_memory_target": "cycles",
        "num_io_tiles": 0,
        "model_cache_path": None,
        "offline_target_ipu_version": 2,
        "seed": 5,
        "data": "cifar10",
        "config": "small",
        "iterations": 100,
        "validation_mode": "after",
        "checkpoint_output_dir": "",
    }
    return Namespace(**{**values, **changes})


def bert_args(**changes):
    values = {
        "micro_batch_size": 2,
        "replication_factor": 2,
        "gradient_accumulation": 8,
        "global_batch_size": 32,
        "device_iterations": 4,
        "ipus_per_replica": 2,
        "layers_per_ipu": [1, 3],
        "matmul_proportion": [0.2, 0.3],
        "enable_half_partials": True,
        "optimizer_state_offchip": True,
        "replicated_tensor_sharding": False,
        "random_seed": 7,
        "optimizer": "LAMBNoBiasCorrection",
        "executable_cache_dir": "",
        "profile_dir": None,
        "checkpoint_output_dir": "checkpoints",
    }
    return Namespace(**{**values, **changes})


def optimum_dict(**changes):
    values = {
        "optimum_version": "1.6.1",
        "model_type": "",
        "seed": None,
        "executable_cache_dir": "",
        "parallelize_kwargs": {},
        "layers_per_ipu": [2, 2],
        "gradient_accumulation_steps": 4,
        "replication_factor": 2,
        "replicated_tensor_sharding": True,
        "inference_device_iterations": 3,
    }
    return {**values, **changes}


def seen(options):
    return {key: json.loads(value) for key, value in canonical(options).items()}


def changed_keys(before, after):
    return [line.partition(":")[0] for line in differences(before, after)]


@pytest.mark.parametrize(
    "flags",
    [
        {},
        {"seed": 0},
        {"data": "synthetic"},
        {"compile_only": True, "offline_target_ipu_version": 21},
        {"num_io_tiles": 32},
        {"recompute_mode": "auto"},
        {"offload_optimizer": True, "enable_optimizer_rts": True},
        {"pipeline_splits": ["a", "b", "c"]},
    ],
    ids=str,
)
def test_the_training_builder_equals_the_drop_in_and_the_scripts_own_calls(flags):
    args = cnn_args(**flags)
    before = copy.deepcopy(args)
    by_hand = ipuopts.train_settings(args, offline.Options().replicationFactor(2))
    by_hand.randomSeed(args.seed).Training.gradientAccumulation(8)
    assert differences(by_hand, build(args, tuning="reference")) == []
    assert args == before


def test_the_inference_builder_keeps_what_the_drop_in_omits():
    args = cnn_args(enable_fp_exceptions=True)
    drop_in = ipuopts.inference_settings(args, offline.Options().replicationFactor(2))
    drop_in.outputMode(offline.OutputMode.All)
    kept = ["available_memory_proportion", "enableFloatingPointChecks", "enableStableNorm", "random_seed"]
    assert changed_keys(drop_in, build(args, "inference")) == kept
    unset = ["seed", "available_memory_proportion", "enable_fp_exceptions", "disable_stable_batchnorm"]
    assert differences(drop_in, build(args, "inference", unset=unset)) == []


def test_a_benchmarks_iterations_are_not_raised_behind_its_back():
    args = Namespace(replicas=1, pipeline_splits=["a"], device_iterations=1)
    assert build(args, "inference").device_iterations == 2
    with pytest.raises(ipuopts.ConfigError, match="device_iterations"):
        ipuopts.build_inference_options(args, backend="offline", mode="inference")


@pytest.mark.parametrize("settings", [ipuopts.train_settings, ipuopts.inference_settings])
def test_the_drop_ins_two_differences(settings):
    args = cnn_args(profile=True, profile_dir="logs/run", num_io_tiles=32)
    options = settings(args, offline.Options()).outputMode(offline.OutputMode.All).toDict()
    assert options["engineOptions"]["autoReport.directory"] == "logs/run"
    assert options["engineOptions"]["target.deterministicWorkers"] == "portable"
    assert options["defaultBufferingDepth"] == 3
    assert "defaultPrefetchBufferingDepth" not in options


def test_a_log_folder_alone_does_not_turn_profiling_on():
    assert differences(build(cnn_args()), build(cnn_args(profile_dir="logs/run"))) == []


def test_the_drop_in_only_warns_of_what_the_script_sets():
    args = cnn_args(pipeline_splits=["a"], gradient_accumulation=1)
    with pytest.warns(ipuopts.ConfigWarning, match="pipeline-accumulation-too-small"):
        ipuopts.train_settings(args, offline.Options())
    with pytest.raises(ipuopts.ConfigError, match="pipeline-accumulation-too-small"):
        build(args)


def test_berts_arguments_over_its_base():
    options = seen(build(bert_args(), extends="app:bert"))
    assert (options["replication_factor"], options["gradient_accumulation"], options["random_seed"]) == (2, 8, 7)
    assert options["available_memory_proportion"] == {"0": 0.2, "1": 0.3}
    assert options["output_mode"] == offline.OutputMode.Sum
    assert options["location_optimizer"]["onChip"] == 0
    assert options["enableStochasticRounding"] is True
    # An empty folder name means no cache, and the CNN trainer's tuning stays out.
    assert not {"cachePath", "enableStableNorm", "disableOptimizerStateTensorStreams"} & set(options)


def test_squads_validation_reuses_the_training_arguments():
    # The script changes the accumulation after parsing, and leaves global_batch_size stale.
    args = bert_args(gradient_accumulation=1)
    assert rules(args, "error", "train", extends="app:bert") == ["pipeline-accumulation-too-small"]
    as_written = ipuopts.build_inference_options(
        args, backend="offline", extends="app:bert", mode="inference", output_mode="all"
    )
    assert (as_written.Training.gradient_accumulation, as_written.output_mode) == (1, offline.OutputMode.All)
    dropped = changed_keys(as_written, build(args, "inference", extends="app:bert"))
    assert dropped == ["enableStochasticRounding", "location_optimizer"]


@pytest.mark.parametrize("mode", ["train", "inference"])
def test_an_ipu_config_reads_the_same_as_object_dict_and_file(mode, write):
    class StandIn:
        mode = "training"

        def __init__(self):
            vars(self).update(optimum_dict(), _mode="training")

    expected = build(optimum_dict(), mode)
    assert differences(expected, build(StandIn(), mode)) == []
    assert differences(expected, build(write(json.dumps(optimum_dict()), "ipu_config.json"), mode)) == []
    counts = expected.replication_factor, expected.device_iterations, expected.Training.gradient_accumulation
    assert counts == {"train": (2, 1, 4), "inference": (1, 3, 1)}[mode]
    assert seen(expected)["available_memory_proportion"] == {"0": 0.2, "1": 0.2}


def test_an_ipu_config_for_inference_is_refused_only_for_training():
    source = optimum_dict(gradient_accumulation_steps=1)
    assert rules(source, mode="inference") == []
    assert rules(source, mode="train") == ["pipeline-accumulation-too-small"]


def raw_keys(options):
    options._Popart.set("partialsTypeMatMuls", "half")
    options._Popart.set("convolutionOptions", {"partialsType": "half"})
    options._Popart.set("enableStochasticRounding", True)
    options._Popart.set("autoRecomputation", int(popart.RecomputationType.Pipeline))
    options._Popart.set("engineOptions", {"opt.maxComputeSetsPerLoweredCopy": "5"})


def sharded_optimizer(options):
    location = offline.TensorLocationSettings().useReplicatedTensorSharding(True)
    options.TensorLocations.setOptimizerLocation(location.minElementsForReplicatedTensorSharding(16))
    options.Training.setMeanAccumulationAndReplicationReductionStrategy(offline.MeanReductionStrategy.Running)


def deprecated_depth(options):
    options._Popart.set("defaultPrefetchBufferingDepth", 5)


def proportion_for_every_ipu_of_the_system(options):
    options.setAvailableMemoryProportion({f"IPU{ipu}": 0.3 for ipu in range(4)})


@pytest.mark.parametrize(
    "habit, expected",
    [
        (raw_keys, []),
        (sharded_optimizer, []),
        (deprecated_depth, ["buffering-depth-deprecated"]),
        (proportion_for_every_ipu_of_the_system, ["memory-proportion-unused-ipu"]),
    ],
)
def test_another_builder_is_checked_saved_and_exported(habit, expected, write, cli, monkeypatch):
    options = offline.Options().replicationFactor(2).outputMode(offline.OutputMode.Final)
    options.Training.gradientAccumulation(4)
    options.setExecutionStrategy(offline.PipelinedExecution(offline.AutoStage.AutoIncrement))
    habit(options)
    assert rules(options, mode="train", ipus_per_replica=2) == expected

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ipuopts.ConfigWarning)
        file = write(ipuopts.dump(ipuopts.from_options(options, "train", ipus_per_replica=2)))
        assert differences(options, build(file)) == []
        source = cli("show", file, "--format", "python").out

    monkeypatch.setitem(sys.modules, "poptorch", offline)
    monkeypatch.setitem(sys.modules, "torch", offline)  # for the dtypes
    scope = {}
    exec(source, scope)
    assert differences(options, scope["build_options"]()) == []


def test_an_ambiguous_layout_is_not_guessed_at():
    args = Namespace(replica=2, ga=16, di=3, pipeline=[2, 2], ipus=2)
    assert rules(args, mode="train") == ["other-spelling", "other-spelling"]
    with pytest.warns(ipuopts.ConfigWarning, match="went unread"):
        config = ipuopts.load(args)
    assert (config.replicas, config.gradient_accumulation, config.device_iterations) == (2, 16, 3)
    assert config.extra["pipeline"] is not None
    assert "ipus_per_replica" not in config.given


def test_a_files_nested_options_are_reported(write):
    file = write("seed: 1\nname: small\nhardware:\n  num_replicas: 2\n  device_iterations: 4\n")
    assert "nested-options" in rules(file, mode="train")
