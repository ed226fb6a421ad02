"""Real architectures under Graphcore's published configs."""

import functools
import json
from pathlib import Path

import pytest

import ipuopts
from ipuopts.fit import report
from ipuopts.fit.placing import lower_bound
from ipuopts.fit.suggest import suggest
from ipuopts.rules.assembling import job_of

pytest.importorskip("torch")

import fit_models

from ipuopts.fit.following import follow
from ipuopts.model.skeleton import build_on_meta
from ipuopts.sdk.settings import Settings

MIB = 2**20
ENTRIES = json.loads((Path(__file__).parent.parent / "recorded" / "known-fit.json").read_text())["entries"]
FUNCTIONS = {
    ("bert_pretraining", "bert-base"): "bert_base_pretraining",
    ("bert_pretraining", "bert-large"): "bert_large_pretraining",
    ("bert_squad", "bert-base"): "bert_base_squad",
    ("bert_squad", "bert-large"): "bert_large_squad",
    ("vit", "vit-b16"): "vit_b16",
    ("cnns", "resnet50"): "resnet50",
}
PRESETS = {
    ("pretrain_base_128", "train"): "bert-base:128-pod16",
    ("pretrain_base_128_pod4", "train"): "bert-base:128-pod4",
    ("pretrain_base_512", "train"): "bert-base:512-pod16",
    ("pretrain_large_128", "train"): "bert-large:128-pod16",
    ("pretrain_large_128_pod4", "train"): "bert-large:128-pod4",
    ("pretrain_large_128_POD64", "train"): "bert-large:128-pod64",
    ("pretrain_large_512", "train"): "bert-large:512-pod16",
    ("pretrain_large_512_pod4", "train"): "bert-large:512-pod4",
    ("pretrain_large_512_POD64", "train"): "bert-large:512-pod64",
    ("squad_base_384", "train"): "bert-base:squad",
    ("squad_base_384", "validation"): "bert-base:squad-infer",
    ("squad_large_384", "train"): "bert-large:squad",
    ("squad_large_384", "validation"): "bert-large:squad-infer",
    ("b16_cifar10", "train"): "vit-b16:cifar10",
    ("resnet50", "train"): "resnet50:pod16",
    ("resnet50", "inference"): "resnet50:infer",
}
OPTIMIZER_BY_STATE_BYTES = {
    8: {"optimizer": "lamb"},
    6: {"optimizer": "adamw", "first_order_momentum_accum_type": "float16"},
    2: {"optimizer": "sgd", "momentum": 0.9, "velocity_accum_type": "float16"},
    0: {"optimizer": "sgd_combined", "momentum": 0.9},
}
ADAMW = {"optimizer": "adamw", "precision": "16.16", "gradient_accumulation": 16}
BERT_LARGE = {
    "layers_per_ipu": [3, 7, 7, 7],
    "stage_ipus": [0, 1, 2, 3, 0],
    "replicas": 4,
    "gradient_accumulation": 2048,
    "optimizer": "adam",
    "precision": "16.16",
}


@functools.lru_cache(maxsize=None)
def subject(function, micro_batch_size, sequence):
    if not function.startswith("resnet"):
        pytest.importorskip("transformers")
    config = ipuopts.load({"micro_batch_size": micro_batch_size, "sequence": sequence})
    traced = follow(*build_on_meta(getattr(fit_models, function), config), Settings())
    assert traced.is_traced, traced.failure
    return traced


def bound_of(function, source, batch=(1, 128), **overrides):
    config = ipuopts.load(source, **overrides)
    return lower_bound(subject(function, *batch), job_of(config, config.modes[0]))


def suggestion_for(function, source, **overrides):
    bound = bound_of(function, source, **overrides)
    return suggest(subject(function, 1, 128), bound, bound.job)


def without_activations(bound):
    return [(load.bytes - load.activations) / MIB for load in bound.loads]


def name_of(entry):
    return f"{entry['config']}-{entry['mode']}"


def config_of(entry):
    config = {key: entry[key] for key in ("layers_per_ipu", "stage_ipus", "replicas") if key in entry}
    if entry["mode"] != "train":
        return {**config, "precision": "16.16", "mode": "inference"}
    return {
        **config,
        **OPTIMIZER_BY_STATE_BYTES[entry["optimizer_state_bytes"]],
        "precision": "16.16",
        "gradient_accumulation": 64,
        "offload_optimizer": not entry["optimizer_on_chip"],
        "enable_optimizer_rts": entry["rts"],
    }


def assert_matches(entry, source):
    bound = bound_of(FUNCTIONS[entry["app"], entry["model"]], source)
    assert bound.verdict == "not-ruled-out"
    assert [load.parameters for load in bound.loads] == entry["params_per_ipu"]
    assert without_activations(bound) == pytest.approx(entry["derived_lower_bound_mib"], rel=0.01)
    return bound


@pytest.mark.parametrize("entry", ENTRIES, ids=name_of)
def test_a_published_config_is_not_ruled_out(entry):
    assert_matches(entry, config_of(entry))


@pytest.mark.parametrize("entry", [e for e in ENTRIES if (e["config"], e["mode"]) in PRESETS], ids=name_of)
def test_a_preset_gives_the_published_figures(entry):
    preset = PRESETS[entry["config"], entry["mode"]]
    bound = assert_matches(entry, preset)
    # Activations grow with the tokens of a micro batch, so one trace of one short sample serves every preset.
    sequence = next((length for length in (384, 512) if str(length) in entry["config"]), 128)
    scale = ipuopts.load(preset).micro_batch_size * sequence // 128
    assert max(load.bytes + (scale - 1) * load.activations for load in bound.loads) < bound.capacity


@pytest.mark.parametrize("optimizer", ["adam", "adamw", "lamb"])
@pytest.mark.parametrize(
    ("overrides", "mib", "verdict"),
    [
        ({"offload_optimizer": True}, [274, 336, 336, 336], "not-ruled-out"),
        ({"enable_optimizer_rts": True}, [410, 505, 505, 505], "not-ruled-out"),
        ({}, [821, 1009, 1009, 1009], "cannot-fit"),
        ({"unset": ["gradient_accumulation"]}, [821, 1009, 1009, 1009], "cannot-fit"),
    ],
)
def test_bert_large_by_where_its_state_lives(optimizer, overrides, mib, verdict):
    bound = bound_of("bert_large_pretraining", BERT_LARGE, optimizer=optimizer, **overrides)
    assert without_activations(bound) == pytest.approx(mib, abs=1)
    assert bound.verdict == verdict


def test_the_suggested_split_is_as_good_as_the_published_one():
    published = bound_of("bert_large_pretraining", "bert-large:128-pod16")
    uneven = bound_of("bert_large_pretraining", "bert-large:128-pod16", layers_per_ipu=[6, 6, 6, 6])
    proposed = suggestion_for("bert_large_pretraining", "bert-large:128-pod16", layers_per_ipu=[6, 6, 6, 6]).split.bound
    assert uneven.busiest > published.busiest == proposed.busiest
    assert proposed.fullest <= published.fullest


def test_bert_large_stashes_a_checkpoint_of_each_layer_for_each_micro_batch_in_flight():
    bound = bound_of("bert_large_pretraining", BERT_LARGE, (8, 128), checkpoint_modules=["encoder.layer.*"])
    one = 8 * 128 * 1024 * 2
    assert [load.activations - load.one_op for load in bound.loads[1:]] == [
        7 * one * in_flight for in_flight in (7, 5, 3)
    ]


def test_bert_large_is_brought_under_the_bound_by_an_ipu_or_a_setting():
    suggestion = suggestion_for("bert_large_pretraining", BERT_LARGE)
    assert suggestion.fewest_ipus.changes["stage_ipus"] == [0, 1, 2, 3, 4, 0]
    assert [remedy.changes for remedy in suggestion.settings] == [
        {"enable_optimizer_rts": True},
        {"offload_optimizer": True},
    ]


def test_resnet_is_split_by_name_at_any_depth():
    bound = bound_of("resnet50", "resnet50:pod16", pipeline_splits=["layer2", "layer3/1/bn2", "fc"])
    assert [bound.loads[0].parameters, bound.loads[3].parameters] == [225_344, 2048 * 1000 + 1000]


def test_resnet_50_without_recomputation_outgrows_an_ipu_at_21_images():
    bound = bound_of("resnet50", "resnet50:pod16", recompute_mode="none")
    (load,) = bound.loads
    assert load.multiply_adds == pytest.approx(4.09e9, rel=0.01)  # as torchvision publishes
    assert (bound.capacity - load.bytes) // load.activations + 1 == 20


@pytest.mark.parametrize("layout", [{"pipeline_splits": ["layer2", "layer3", "layer4"]}, {"ipus_per_replica": 4}])
def test_resnet_101_is_cut_between_blocks_into_even_work(layout):
    split = suggestion_for("resnet101", {**ADAMW, **layout}).split
    work = [load.multiply_adds for load in bound_of("resnet101", {**ADAMW, **layout}, **split.changes).loads]
    assert max(work) < 0.28 * sum(work)
    assert split.value in (["layer3", "layer3/9", "layer3/18"], [7, 9, 9, 8])


def test_mt5_small_with_its_state_on_chip_cannot_fit():
    assert bound_of("mt5_small", {**ADAMW, "layers_per_ipu": [0, 8, 8, 0]}).verdict == "cannot-fit"
    offloaded = bound_of("mt5_small", {**ADAMW, "layers_per_ipu": [0, 8, 8, 0]}, offload_optimizer=True)
    assert offloaded.verdict == "not-ruled-out"


# In float16, transformers 4's Whisper tests its values for infinities, which PopTorch refuses.
@pytest.mark.parametrize(
    ("function", "layers", "precision"), [("t5_base", [2, 7, 7, 8], "16.16"), ("whisper_tiny", [4, 4], "32.32")]
)
def test_an_encoder_and_a_decoder_are_one_run_and_get_their_tied_weights_together(function, layers, precision):
    config = {**ADAMW, "layers_per_ipu": layers, "precision": precision}
    bound = bound_of(function, config)
    assert "which a pipeline refuses" in " ".join(report.warnings_of(subject(function, 1, 128), bound))
    changes = suggestion_for(function, config).split.changes
    model, inputs = build_on_meta(getattr(fit_models, function), ipuopts.load({}))
    found = ipuopts.check_model(ipuopts.prepare_model(model, config, **changes), inputs, {**config, **changes})
    assert {one.rule for one in found if one.severity == "error"} <= {"no-loss"}
    mended = bound_of(function, config, **changes)
    assert mended.verdict == "not-ruled-out" and mended.busiest < bound.busiest
