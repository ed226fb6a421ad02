import warnings

import pytest
from records import build, differences

import ipuopts
from ipuopts import offline

pytestmark = pytest.mark.filterwarnings("error::ipuopts.ConfigWarning")
PIPELINED, SHARDED = 0, 1
SCHEDULE = "accumulateOuterFragmentSettings.schedule"


def test_the_default_is_the_reference_but_keeps_optimizer_state_and_sums_nothing():
    default, reference = build({"replicas": 2}).toDict(), build({"replicas": 2, "tuning": "reference"}).toDict()
    assert (reference.pop("disableOptimizerStateTensorStreams"), reference.pop("output_mode")) == (True, 3)
    assert default.pop("output_mode") == offline.OutputMode.Final
    assert default == reference


def test_validation_computes_norms_as_its_training_did():
    assert build({"replicas": 2}, "inference").toDict()["enableStableNorm"] is True
    assert "enableStableNorm" not in build({"mode": "inference"}, "inference").toDict()
    assert "enableStableNorm" not in build({"tuning": "reference"}, "inference").toDict()


@pytest.mark.parametrize(
    "config",
    [
        {"replicas": 2},
        {"recompute_mode": "auto", "pipeline_splits": []},
        {"optimizer": "adamw", "lr": 0.1, "max_grad_norm": 1},
        {"num_io_tiles": 32, "overlap_io": True},
        {"num_io_tiles": 32, "layers_per_ipu": [2, 2], "gradient_accumulation": 4},
        {"popart": {SCHEDULE: "Serial"}},
        {"unset": [f"popart.{SCHEDULE}"]},
    ],
    ids=str,
)
def test_the_defaults_cause_no_finding(config):
    unavoidable = {found.rule for found in ipuopts.check(config, tuning="none") if found.severity != "error"}
    assert {found.rule for found in ipuopts.check(config)} <= unavoidable


def held_options():
    options = offline.Options().outputMode(offline.OutputMode.All).enableStableNorm(False)
    options.setExecutionStrategy(offline.PipelinedExecution(offline.AutoStage.AutoIncrement))
    options._Popart.set("engineOptions", {"target.deterministicWorkers": "false"})
    options._Popart.set("disableOptimizerStateTensorStreams", False)
    options._Popart.set("disableGradAccumulationTensorStreams", False)
    options._Popart.set("scheduleNonWeightUpdateGradientConsumersEarly", False)
    options._Popart.set("defaultBufferingDepth", 8)
    options._Popart.set(SCHEDULE, 1)
    return options


@pytest.mark.parametrize("tuning", ["standard", "reference"])
def test_tuning_replaces_nothing_that_the_options_hold(tuning):
    config = {"tuning": tuning, "num_io_tiles": 32, "pipeline_splits": []}
    expected = held_options()
    expected.TensorLocations.numIOTiles(32)
    for source in (config, ipuopts.load(config).for_mode("train")):
        assert differences(expected, ipuopts.build_train_options(source, held_options())) == []


def test_a_stated_value_replaces_what_the_options_hold():
    assert ipuopts.build_train_options({"output_mode": "sum"}, held_options()).output_mode == offline.OutputMode.Sum


def test_a_drop_in_replaces_them_as_the_original_does_and_says_so():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        options = ipuopts.train_settings({"replicas": 1}, offline.Options().outputMode(offline.OutputMode.All))
    assert (options.output_mode, options.toDict()["disableOptimizerStateTensorStreams"]) == (3, True)
    assert [one.message.diagnostic.rule for one in caught] == ["tuning-replaces-setting"]


@pytest.mark.parametrize(
    "config, execution",
    [
        ({}, PIPELINED),  # the model's own blocks may make a pipeline
        ({"layers_per_ipu": [2, 2], "gradient_accumulation": 4}, PIPELINED),
        ({"ipus_per_replica": 1}, SHARDED),
        ({"overlap_io": True}, SHARDED),
    ],
)
def test_io_tiles_shard_only_where_that_ends_no_pipeline(config, execution):
    assert build({"num_io_tiles": 32, **config}).toDict()["execution_mode"] == execution


def test_overlapped_io_in_a_pipeline_is_refused_and_not_sharded():
    with pytest.raises(ipuopts.ConfigError, match="execution: sharded"):
        build({"num_io_tiles": 32, "overlap_io": True, "layers_per_ipu": [2, 2], "gradient_accumulation": 4})
