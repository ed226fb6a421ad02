"""Configs in the shape of each application's own, read with its base."""

import json
from argparse import Namespace
from enum import Enum

import pytest
from records import build, rules

import ipuopts
from ipuopts import load
from ipuopts.config.documents import shipped
from ipuopts.options.meta import APPLICATIONS

pytestmark = pytest.mark.filterwarnings("ignore::ipuopts.ConfigWarning")

DINO = """\
small:
  pipeline: [2, 2, 2, 0]
  replica: 2
  precision: float16
  ga: 20
"""
SWIN = """\
SMALL:
  DATA: {BATCH_SIZE: 3}
  TRAIN: {OPTIMIZER: {RTS: false}}
  IPU:
    NUM_LOCALREPLICA: 2
    IPUS: 1
    LAYERS_PER_IPU: [1, 2, 2, 1]
    GRADIENT_ACCUMULATION_STEPS: 20
"""
CONFORMER = """\
train_iterator: {batch_size: 3}
val_iterator: {batch_size: 2}
trainer: {dtype: FLOAT16, random_seed: 9}
optimizer: {lr: 0.5}
ipu_options:
  num_replicas: 2
  pipeline: [[enc.layers__1., 1], [enc.layers__3., 2], [dec., 3]]
  gradient_accumulation: 20
"""
YOLO = """\
system: {num_ipus: 8}
model: {mode: train, precision: mixed, pipeline_splits: [a, b, c], micro_batch_size: 3}
inference: {iou_threshold: 0.5}
training: {stochastic_rounding: true}
ipuopts:
  gradient_accumulation: 20
"""
MAE = """\
pretrain:
  model: mae_vit_small
  pipeline: [2, 2, 1, 1]
  ipus: 2
  replica: 2
  half: true
  gradient_accumulation_count: 20
"""
NBFNET = """\
model: {hidden_dims: [8, 8]}
execution:
  batch_size_train: 2
  replicas: 2
  pipeline: {preprocessing: 0, layer0: 1, layer1: 2, prediction: 3}
  gradient_accumulation: 20
"""
FROZEN = """\
data_loader: {training: {batch_size: 3}, inference: {batch_size: 2}}
IPU_options:
  replication_factor: 2
  batches_per_step: 99
  pipelined_layers: {txt_transformer: [0, 1], txt_proj: 1, vid_patch_embed: 2, vid_blocks: [2, 3], vid_proj: 3}
  inference: {batches_per_step: 5}
  training:
    gradientAccumulation: 20
"""
# Each has 4 stages and 2 replicas, and its accumulation on its last line.
PIPELINES = {
    "dino": DINO,
    "swin": SWIN,
    "conformer": CONFORMER,
    "yolo-v4": YOLO,
    "mae": MAE,
    "nbfnet": NBFNET,
    "frozen-in-time": FROZEN,
}


@pytest.fixture
def options(write):
    def options(text, base, mode="train", **overrides):
        return build(write(text), mode, extends=f"app:{base}", **overrides).toDict()

    return options


def test_each_derivation_belongs_to_a_base():
    maps = [entry.get("key_map", {}) for entry in shipped("app").entries.values()]
    assert {key_map["derive"] for key_map in maps if "derive" in key_map} == set(APPLICATIONS)


@pytest.mark.parametrize("base", PIPELINES)
def test_a_file_is_read_whole(base, write, cli):
    file = write(PIPELINES[base])
    config = load(file, extends=f"app:{base}")
    assert (config.stages, config.replicas, config.gradient_accumulation) == (4, 2, 20)
    assert cli("check", file, "--set", f"extends=app:{base}", "--strict").status == 0
    assert load(file, extends=f"app:{base}", replicas=1).replicas == 1


@pytest.mark.parametrize("base", PIPELINES)
def test_too_little_accumulation_is_found_at_its_line(base, write, cli):
    text = PIPELINES[base].replace(": 20\n", ": 6\n")
    (error,) = [found for found in ipuopts.check(write(text), extends=f"app:{base}") if found.severity == "error"]
    assert (error.rule, error.file, error.line) == ("pipeline-accumulation-too-small", "config.yaml", text.count("\n"))
    assert cli("check", "config.yaml").status == 1  # without the base, it is not passed unread


@pytest.mark.parametrize(
    "base, key",
    [
        ("dino", "pipeline"),
        ("swin", "LAYERS_PER_IPU"),
        ("swin", "BATCH_SIZE"),
        ("conformer", "pipeline"),
        ("yolo-v4", "pipeline_splits"),
        ("yolo-v4", "num_ipus"),
        ("nbfnet", "gradient_accumulation"),
    ],
)
def test_a_slip_in_one_of_its_keys_fails_the_check(base, key, write):
    file = write(PIPELINES[base].replace(key, key[:3] + key[4:]))
    (typo,) = [found for found in ipuopts.check(file, extends=f"app:{base}") if found.rule == "unknown-key-typo"]
    assert (typo.severity, typo.fixes[0]) == ("error", f"rename it to {key}")


def test_a_precision_that_decides_options_must_be_readable(write):
    assert rules(write(DINO.replace("float16", "float64")), "error", extends="app:dino") == ["invalid-value"]
    assert rules(write(YOLO.replace("mixed", "double")), "error", extends="app:yolo-v4") == ["invalid-value"]


@pytest.mark.parametrize("base", APPLICATIONS)
def test_nothing_is_derived_from_ipuopts_own_keys(base, write):
    own = {"precision": "16.16", "layers_per_ipu": (1, 1), "inference.replicas": 2}
    config = load(write(json.dumps({"extends": f"app:{base}", **own})))
    assert config == load(f"app:{base}", **own)
    assert "half_partial" not in config.given


@pytest.mark.parametrize(
    "precision, partials, rounding",
    [("float16", "half", True), ("masterweight", None, True), ("float32", None, None)],
)
def test_dino_precisions(precision, partials, rounding, options):
    found = options(DINO.replace("float16", precision), "dino")
    assert (found.get("partialsTypeMatMuls"), found.get("enableStochasticRounding")) == (partials, rounding)
    assert found["location_optimizer"]["minElementsForReplicatedTensorSharding"] == 4


def test_dino_arguments():
    precision = Enum("Precision", {"FP16": "float16"}).FP16
    config = load(Namespace(pipeline=[1, 1], precision=precision, rts=False), extends="app:dino")
    assert (config.stages, config.half_partial, config.gradient_accumulation) == (2, True, 16)
    assert "optimizer_location" not in config.given


def test_the_applications_defaults_hide_no_stated_value(write):
    file = write(DINO)
    child = write(f"extends: [app:dino, {file}]\npipeline: [3, 3]", "child.yaml")
    for config in (load(file, extends="app:dino", pipeline=[3, 3]), load(child)):
        assert (config.stages, config.gradient_accumulation, config.half_partial) == (2, 20, True)
    assert load(write(DINO + "  extends: app:dino")).half_partial


def test_a_default_of_the_application_is_checked_too(write):
    file = write(SWIN.replace("[1, 2, 2, 1]", "[1, 1, 1, 1, 1, 1, 1, 1]").replace("GRADIENT_ACC", "# "))
    (error,) = [found for found in ipuopts.check(file, extends="app:swin") if found.severity == "error"]
    assert (error.rule, error.line, error.message[-5:]) == ("pipeline-accumulation-too-small", 7, "not 8")


def test_swin(options, write):
    half = options(SWIN.replace("RTS: false", "RTS: true"), "swin")
    assert (half["partialsTypeMatMuls"], half["available_memory_proportion"][3]) == ("half", 0.12)
    assert half["location_optimizer"]["minElementsForReplicatedTensorSharding"] == 1024
    assert "partialsTypeMatMuls" not in options(SWIN + "  PRECISION: [float, float]", "swin")
    assert "invalid-value" in rules(write(SWIN + "  PRECISION: [half, double]"), extends="app:swin")


def test_conformer(options, write):
    config = load(write(CONFORMER), extends="app:conformer")
    assert (config.pipeline_splits, config.lr) == (("enc.layers.1", "enc.layers.3", "dec"), 0.5)
    assert (config.micro_batch_size, config.for_mode("inference").micro_batch_size) == (3, 2)
    assert options(CONFORMER, "conformer")["random_seed"] == 9
    assert "random_seed" not in options(CONFORMER, "conformer", "inference")
    assert load(write(CONFORMER.replace("dec., 3", "dec., 0")), extends="app:conformer").stage_ipus == (0, 1, 2, 0)
    assert rules(write(CONFORMER.replace("dec., 3", "dec.")), extends="app:conformer") == ["invalid-value"]


def test_yolo(options, write):
    train = options(YOLO, "yolo-v4")
    assert (train["output_mode"], train["partialsTypeMatMuls"], train["enableStochasticRounding"]) == (3, "half", True)
    test = options(YOLO.replace("mode: train", "mode: test").replace("a, b, c", ""), "yolo-v4", "inference")
    assert (test["replication_factor"], test["output_mode"], test["gradient_accumulation"]) == (8, 2, 1)
    assert "enableStochasticRounding" not in test
    assert rules(write(YOLO.replace("ipus: 8", "ipus: 2")), extends="app:yolo-v4") == ["invalid-value"]


@pytest.mark.parametrize("base", ["mae", "mae-finetune"])
def test_mae_entries_are_known_by_their_model(base, write):
    config = load(write(MAE), extends=f"app:{base}")
    assert (config.stage_ipus, config.auto_stage, config.half_partial) == ((0, 1, 0, 1), "auto_increment", True)
    config = load(write(MAE.replace("mae_vit", "vit").replace("ipus: 2", "ipus: 4")), extends=f"app:{base}")
    assert (config.layers_per_ipu, config.auto_stage, config.enable_optimizer_rts) == ((3,) * 4, "same_as_ipu", True)
    assert config.available_memory_proportion == (0.12,)


def test_each_mode_of_frozen_in_time_has_its_own_iterations(options):
    assert [options(FROZEN, "frozen-in-time", mode)["device_iterations"] for mode in ("train", "inference")] == [8, 5]


def test_hydronet(options):
    text = "combined_batch: {model_batch_size: 3, replication_factor: 4}\nseed: 1\n"
    found = options(text, "hydronet")
    assert (found["replication_factor"], found["defaultBufferingDepth"], "random_seed" in found) == (4, 3, False)
    assert found["replicatedCollectivesSettings.mergeAllReduceCollectives"]
    found = options(text + "num_io_tiles: 32\nprefetch_depth: 0", "hydronet")
    assert (found["execution_mode"], "defaultBufferingDepth" in found) == (1, False)


@pytest.mark.parametrize(
    "base, text, key, value",
    [
        ("bert", "hidden_size: 8", "offload_optimizer", True),
        ("bert", "hidden_size: 8\noptimizer_state_offchip: false", "offload_optimizer", False),
        ("bert", "hidden_size: 8\ndataset: squad", "output_mode", "all"),
        ("vit", "hidden_size: 8", "half_partial", True),
        ("mini-dalle", "hidden_size: 8", "seed", 42),
        ("vit", "max_norm: 9", "max_weight_norm", 9),
        ("clip", "beta1: 0.5\nbeta2: 0.75", "betas", (0.5, 0.75)),
        ("hydronet", "use_packing: true\nprefetch_depth: 5", "buffering_depth", 5),
        ("cnns", "norm_type: group", "exchange_memory_target", "cycles"),
    ],
)
def test_a_flat_file_is_completed_as_its_parser_does(base, text, key, value, write):
    assert getattr(load(write(f"{text}\ndevice_iterations: 2"), extends=f"app:{base}"), key) == value


def test_a_file_that_names_its_base_does_not(write):
    assert "offload_optimizer" not in load(write("extends: app:bert\nhidden_size: 8")).given
