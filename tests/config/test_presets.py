from argparse import Namespace
from pathlib import Path

import pytest
import yaml
from records import PRESETS, build, differences, label, records, rules

import ipuopts
from ipuopts.sources.presets import FOLDER

FILES = {path.stem: path.read_text() for path in sorted(Path(FOLDER).glob("*.yaml"))}
ENTRIES = {f"{file}:{name}": entry for file, text in FILES.items() for name, entry in yaml.safe_load(text).items()}
ROWS = {row["preset"]: row for row in PRESETS}
BASES = [name for name in ENTRIES if name.startswith("app:")]
TRAINING = [name for name, row in ROWS.items() if row["mode"] == "train"]
LAYOUT = {"pipeline_splits", "layers_per_ipu", "stage_ipus", "ipus_per_replica"}
BATCH = {"micro_batch_size", "device_iterations", "gradient_accumulation", "replicas", "global_batch_size"}

# The applications' spellings, apart from the library's aliases so that a wrong alias cannot hide a wrong preset.
MICRO_BATCH = (
    "micro_batch_size",
    "batch_size",
    "DATA.BATCH_SIZE",
    "train_iterator.batch_size",
    "model.micro_batch_size",
)
LAYERS = ("layers_per_ipu", "pipeline", "IPU.LAYERS_PER_IPU")
SPLITS = ("pipeline_splits", "model.pipeline_splits")
OPTIMIZER = ("optimizer", "TRAIN.OPTIMIZER.NAME")
LOSS_SCALE = ("loss_scaling", "loss_scale", "TRAIN.LOSS_SCALING", "optimizer.loss_scaling")


def record_of(name):
    row = ROWS[name]
    (record,) = [one for one in records(row["file"]) if (one["config"], one["mode"]) == (row["config"], row["mode"])]
    return record


def argument(name, spellings):
    args = record_of(name)["args"]
    return next((args[key] for key in spellings if key in args), None)


def parent_of(name):
    parent = ENTRIES[name]["extends"]
    return parent if ":" in parent else f"{name.partition(':')[0]}:{parent}"


def test_the_files_hold_the_listed_presets_in_order():
    shipped = [name for name in ENTRIES if name not in BASES]
    assert shipped == sorted(ROWS, key=lambda name: name.partition(":")[0] + ".yaml")


@pytest.mark.parametrize("model", sorted(FILES.keys() - {"app"}))
def test_a_model_name_means_its_first_entry(model):
    assert ipuopts.load(model) == ipuopts.load(next(name for name in ROWS if name.startswith(model + ":")))


@pytest.mark.parametrize("file", FILES)
def test_a_file_names_its_source(file):
    header = FILES[file].partition("\n\n")[0]
    assert "github.com/graphcore/examples (commit 3cc8f81f)" in header
    assert "Graphcore's, and were not re-run" in header


@pytest.mark.parametrize("name", ROWS)
def test_a_preset_equals_its_record(name):
    exact = {"tuning": "reference"} if ROWS[name]["file"].startswith("cnns") else {}
    assert differences(record_of(name)["options"], build(name, ROWS[name]["mode"], **exact)) == []


@pytest.mark.parametrize("name", TRAINING)
def test_a_preset_keeps_optimizer_state_and_holds_to_a_global_batch(name):
    assert not build(name).toDict().get("disableOptimizerStateTensorStreams")
    config = ipuopts.load(name)
    if config.micro_batch_size * config.replicas > 1:
        assert rules(name, "error", global_batch_size=config.global_batch_size + 1) == ["global-batch-mismatch"]


def test_a_preset_leaves_what_an_earlier_parent_ignores(write):
    parents = [write("ignore: [global-batch-mismatch]\nseed: 1"), "resnet50"]
    assert rules({"extends": parents, "global_batch_size": 1000}) == []


@pytest.mark.parametrize("name", BASES)
def test_a_base_rounds_a_global_batch_down(name):
    assert build(name, global_batch_size=100, micro_batch_size=8, replicas=2).Training.gradient_accumulation == 6


@pytest.mark.parametrize("name", ENTRIES)
def test_an_entry_passes_a_strict_check_in_the_modes_it_serves(name):
    config = ipuopts.load(name)
    assert config.modes == (("train", "inference") if name in TRAINING or name in BASES else ("inference",))
    assert not config.extra
    for mode in config.modes:
        assert rules(name, mode=mode) == []


def test_the_folder_passes_a_strict_check(cli):
    assert cli("check", FOLDER, "--strict").status == 0


@pytest.mark.parametrize("name", ROWS)
def test_a_rule_is_ignored_only_by_the_entry_that_trips_it(name):
    config = ipuopts.load(name)
    unsilenced = {key: value for key, value in config.to_dict().items() if key != "ignore"}
    assert rules(unsilenced) == list(config.ignore)


@pytest.mark.parametrize("name", ROWS)
def test_a_preset_holds_only_differences_from_its_base(name):
    config, inherited = ipuopts.load(name), ipuopts.load(parent_of(name)).to_dict()
    own = config.to_dict()
    assert [key for key in ENTRIES[name] if key in inherited and own.get(key) == inherited[key]] == []
    assert [key for key in ENTRIES[name].get("unset", ()) if key not in inherited] == []


@pytest.mark.parametrize("name", ROWS)
def test_a_preset_states_the_facts_that_checks_need(name):
    given = ipuopts.load(name).given.keys()
    assert {"micro_batch_size", "precision"} <= given
    assert LAYOUT & given
    assert {"optimizer", "lr"} <= given or name not in TRAINING
    assert "system" not in given, "it would make an override of replicas an error"


@pytest.mark.parametrize("name", ROWS)
def test_the_batch_is_as_published(name):
    config, record = ipuopts.load(name), record_of(name)
    micro_batch, options = argument(name, MICRO_BATCH), record["options"]
    global_batch = micro_batch * options["gradient_accumulation"] * options["replication_factor"]
    assert config.micro_batch_size == micro_batch
    assert config.global_batch_size == record["args"].get("global_batch_size", global_batch)


@pytest.mark.parametrize("name", ROWS)
def test_the_layout_is_as_published(name):
    config, splits = ipuopts.load(name), argument(name, SPLITS)
    assert list(config.layers_per_ipu) == (argument(name, LAYERS) or [])
    if splits is None:
        assert config.ipus_per_replica == len(record_of(name)["options"]["available_memory_proportion"])
    else:
        assert list(config.pipeline_splits) == splits


@pytest.mark.parametrize("name", ROWS)
def test_models_that_revisit_an_ipu_say_so(name):
    config = ipuopts.load(name)
    once = tuple(range(config.ipus_per_replica))
    if ROWS[name]["file"].startswith(("bert_pretraining", "gpt2")):
        to_positions = (0, 1) if name.startswith("gpt2") and config.layers_per_ipu[0] else ()
        assert config.stage_ipus == (*to_positions, *once, 0)
    elif name.startswith("dino"):  # the last IPU holds only the heads, which the student's first pass does not reach
        assert config.stage_ipus == once[:-1] + once * 3
    else:
        assert config.stage_ipus == (once * 2 if name.startswith("mae:pod") else ())


@pytest.mark.parametrize("name", TRAINING)
def test_the_optimizer_is_as_published(name):
    config, optimizer, scale = ipuopts.load(name), argument(name, OPTIMIZER), argument(name, LOSS_SCALE)
    if optimizer is not None:
        assert config.optimizer.replace("_", "") == optimizer.lower().replace("_", "")
    if scale is not None:
        # DINO's config names a loss scale that it does not use in float32.
        assert config.loss_scaling == (None if name == "dino:small-pod16" else scale)


@pytest.mark.parametrize("name", BASES)
def test_a_base_holds_no_layout_or_batch(name):
    assert not (LAYOUT | BATCH) & ipuopts.load(name).given.keys()


def recorded(base, app, mode, **overrides):
    found = [one for one in records(app) if one["mode"] == mode]
    return [pytest.param(base, one, overrides, id=f"{app}-{label(one)}") for one in found]


@pytest.mark.filterwarnings("ignore::ipuopts.ConfigWarning")
@pytest.mark.parametrize(
    ("base", "record", "overrides"),
    [
        *recorded("app:cnns", "cnns", "train"),
        *recorded("app:cnns", "cnns", "inference"),
        *recorded("app:bert", "bert_pretraining", "train"),
        *recorded("app:bert", "bert_squad", "train", output_mode="all"),
        *recorded("app:gpt2", "gpt2", "train"),
        *recorded("app:vit", "vit", "train"),
        *recorded("app:clip", "clip", "train"),
    ],
)
def test_a_base_gives_the_recorded_options_from_the_recorded_arguments(base, record, overrides):
    options = build(Namespace(**record["args"]), record["mode"], extends=base, **overrides)
    assert differences(record["options"], options) == []


@pytest.mark.filterwarnings("ignore::ipuopts.ConfigWarning")
@pytest.mark.parametrize(
    ("base", "record", "overrides"),
    [
        *recorded("app:bert", "bert_squad", "validation", output_mode="all"),
        *recorded("app:gpt2", "gpt2", "inference", execution="sharded"),
    ],
)
def test_a_base_serves_applications_that_keep_their_training_options_for_inference(base, record, overrides):
    config = ipuopts.load(Namespace(**record["args"]), extends=base, mode="inference", **overrides)
    assert differences(record["options"], build(config, "inference")) == []


@pytest.mark.parametrize(
    "preset, overrides, ipus, stages",
    [
        ("dino:base-pod16", {"layers_per_ipu": [3, 3, 3, 3]}, 4, 4),
        ("dino:base-pod16", {"layers_per_ipu": [2, 1, 2, 2, 2, 2, 1, 0]}, 8, 31),
        ("gpt2-small", {"layers_per_ipu": [12], "unset": "stage_ipus"}, 1, 1),
        ("gpt2-small", {"layers_per_ipu": [12], "unset": "stage_ipus", "pinned_modules.wpe": 1}, 2, 2),
        ("bert-large", {"layers_per_ipu": [6, 6, 6, 6]}, 4, 5),
    ],
)
def test_a_presets_traced_layout_holds_only_for_its_own_ipus(preset, overrides, ipus, stages):
    config = ipuopts.load(preset, **overrides)
    assert (config.ipus_per_replica, config.stages) == (ipus, stages)
