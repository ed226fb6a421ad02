"""Real architectures under Graphcore's published configs."""

import functools
import json
from pathlib import Path

import pytest

import ipuopts
from ipuopts.fit.bound import lower_bound
from ipuopts.fit.suggest import suggest
from ipuopts.fit.target import target_of

pytest.importorskip("torch")

import fit_models

from ipuopts.model.skeleton import build_on_meta, outline_of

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
BERT_LARGE = {
    "layers_per_ipu": [3, 7, 7, 7],
    "stage_ipus": [0, 1, 2, 3, 0],
    "replicas": 4,
    "gradient_accumulation": 2048,
    "optimizer": "adam",
    "precision": "16.16",
}


@functools.lru_cache(maxsize=None)
def outline(function):
    if function != "resnet50":
        pytest.importorskip("transformers")
    return outline_of(build_on_meta(getattr(fit_models, function), ipuopts.load({})))


def bound_of(function, source, **overrides):
    config = ipuopts.load(source, **overrides)
    return lower_bound(outline(function), target_of(config, config.modes[0]))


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
    assert [load.bytes / MIB for load in bound.loads] == pytest.approx(entry["derived_lower_bound_mib"], rel=0.01)


@pytest.mark.parametrize("entry", ENTRIES, ids=name_of)
def test_a_published_config_is_not_ruled_out(entry):
    assert_matches(entry, config_of(entry))


@pytest.mark.parametrize("entry", [e for e in ENTRIES if (e["config"], e["mode"]) in PRESETS], ids=name_of)
def test_a_preset_gives_the_published_figures(entry):
    assert_matches(entry, PRESETS[entry["config"], entry["mode"]])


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
    assert [load.bytes / MIB for load in bound.loads] == pytest.approx(mib, abs=1)
    assert bound.verdict == verdict


def test_the_suggested_split_is_as_good_as_the_published_one():
    published = bound_of("bert_large_pretraining", "bert-large:128-pod16")
    uneven = bound_of("bert_large_pretraining", "bert-large:128-pod16", layers_per_ipu=[6, 6, 6, 6])
    proposed = suggest(uneven).split.value
    assert uneven.fullest > published.fullest
    assert bound_of("bert_large_pretraining", "bert-large:128-pod16", layers_per_ipu=proposed).fullest == (
        published.fullest
    )


def test_bert_large_is_brought_under_the_bound_by_an_ipu_or_a_setting():
    suggestion = suggest(bound_of("bert_large_pretraining", BERT_LARGE))
    assert suggestion.fewest_ipus.changes["stage_ipus"] == [0, 1, 2, 3, 4, 0]
    assert [remedy.changes for remedy in suggestion.settings] == [
        {"enable_optimizer_rts": True},
        {"offload_optimizer": True},
    ]


def test_resnet_is_split_by_name_at_any_depth():
    bound = bound_of("resnet50", "resnet50:pod16", pipeline_splits=["layer2", "layer3/1/bn2", "fc"])
    assert [bound.loads[0].parameters, bound.loads[3].parameters] == [225_344, 2048 * 1000 + 1000]
    split = suggest(bound).split
    assert bound_of("resnet50", "resnet50:pod16", pipeline_splits=split.value).fullest == split.fullest
    assert split.fullest < 1.05 * sum(load.bytes for load in bound.loads) / 4
