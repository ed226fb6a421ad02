"""Real applications' option sets, reproduced. Each runs offline, and on PopTorch where that imports."""

import copy
import importlib
import json
from argparse import Namespace

import pytest
from records import build, differences, label, records

import ipuopts

CNNS = records("cnns", "cnns_flags")


@pytest.fixture(params=["offline", pytest.param("poptorch", marks=pytest.mark.sdk)])
def backend(request):
    return request.param


@pytest.fixture
def poptorch(backend):
    return ipuopts.offline if backend == "offline" else importlib.import_module("poptorch")


def expected(record):
    """Unlike the reference builder, profiling keeps the deterministic workers."""
    options = copy.deepcopy(record["options"])
    if record["args"]["profile"]:
        options["engineOptions"].update({"target.deterministicWorkers": "portable", "autoReport.directory": "profile"})
    return options


def test_there_are_180_records():
    assert len(records()) == 180


@pytest.mark.parametrize("record", [record for record in CNNS if record["mode"] == "train"], ids=label)
def test_training_records(record, backend, poptorch):
    args = Namespace(**record["args"])
    assert differences(expected(record), build(args, backend=backend, tuning="reference")) == []

    opts = ipuopts.train_settings(args, poptorch.Options().replicationFactor(args.replicas))
    assert (opts.device_iterations, opts.Training.gradient_accumulation, opts.exists("random_seed")) == (1, 1, False)
    opts.deviceIterations(args.device_iterations).randomSeed(args.seed)
    opts.Training.gradientAccumulation(args.gradient_accumulation)
    assert differences(expected(record), opts) == []
    assert set(opts.toDict()) ^ set(record["options"]) <= {
        "auto_stage",
        "compilation_progress_bar_fn",
        "defaultBufferingDepth",
        "defaultPrefetchBufferingDepth",
    }
    assert vars(args) == record["args"]


@pytest.mark.parametrize("record", [record for record in CNNS if record["mode"] != "train"], ids=label)
def test_inference_records_through_the_drop_in(record, poptorch):
    args = Namespace(**record["args"])
    opts = poptorch.Options().replicationFactor(args.replicas)
    assert ipuopts.inference_settings(args, opts) is opts
    assert opts.defaultOutputMode()
    opts.deviceIterations(max(args.device_iterations, 1 + len(args.pipeline_splits)))
    assert differences(expected(record), opts.outputMode(poptorch.OutputMode.All)) == []


@pytest.mark.parametrize("record", records(), ids=label)
def test_round_trip_through_yaml(record, backend, write):
    config = ipuopts.from_options(record["options"], record["mode"])
    reloaded = ipuopts.load(write(ipuopts.dump(config)))
    assert differences(record["options"], build(reloaded, config.mode, backend)) == []


@pytest.mark.parametrize("record", records("optimum"), ids=label)
def test_optimum_inputs(record, backend, write):
    from_mapping = build(record["input"], record["mode"], backend, dialect="optimum", ignore="all")
    from_file = build(write(json.dumps(record["input"]), "ipu_config.json"), record["mode"], backend, ignore="all")
    assert differences(record["options"], from_mapping) == differences(record["options"], from_file) == []
