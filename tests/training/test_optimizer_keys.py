"""What `check` says of the optimizer keys is what `build_optimizer` does with them."""

import random
import warnings
from argparse import Namespace

import pytest
from records import build, rules

import ipuopts
from ipuopts.options.optimizer import KEYS, TAKES

IGNORED = "optimizer-ignores-key"
VALUES = {
    **{key: [0, 0.5, 1, 8] for key in KEYS},
    **{key: ["float16", "float32"] for key in KEYS if key.endswith("_type")},
    **{key: [True, False] for key in ("nesterov", "bias_correction", "decay_biases_and_norms")},
    "betas": [[0, 0], [0.9, 0.999], [0.9, 1]],
    "optimizer": list(TAKES),
}


@pytest.mark.parametrize("source", [{}, {"optimizer": "sgd"}, {"optimizer": "sgd_combined"}, {"momentum": 0}])
def test_nesterov_needs_momentum(source):
    assert rules({**source, "nesterov": True}, "error") == ["optimizer-value-invalid"]
    assert rules({**source, "nesterov": True, "momentum": 0.9}) == []


def test_a_script_with_its_own_optimizer_still_gets_its_options():
    with pytest.warns(ipuopts.ConfigWarning, match="nesterov needs momentum"):
        assert build(Namespace(opt="adam", nesterov=True, replicas=2)).replication_factor == 2
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        build(Namespace(optimizer="adam", momentum=0.9, rmsprop_decay=0.9, tuning="none"))


@pytest.mark.parametrize("sdk", [False, pytest.param(True, marks=pytest.mark.sdk)])
def test_whatever_passes_check_builds(sdk, request):
    torch = pytest.importorskip("torch")
    if not sdk:
        request.getfixturevalue("no_sdk")
    model, chance, built = torch.nn.Linear(2, 2), random.Random(12), 0
    for _ in range(400):
        source = {key: chance.choice(values) for key, values in VALUES.items() if chance.random() < 0.3}
        unmet = {"adamw-keeps-bias-correction", *([] if "optimizer" in source else [IGNORED])}
        if not rules(source, "error", "train") and unmet.isdisjoint(rules(source, "warning", "train")):
            assert isinstance(ipuopts.build_optimizer(model, source), torch.optim.Optimizer)
            built += 1
    assert built > 80


@pytest.mark.parametrize("name", [None, *TAKES])
def test_each_key_is_taken_or_reported_once(name):
    for key in set(KEYS) - {"optimizer", "decay_biases_and_norms", *TAKES[name or "sgd"]}:
        value = {"betas": [0.8, 0.9], "nesterov": True, "bias_correction": False}.get(key, VALUES[key][1])
        found = ipuopts.check({"optimizer": name, "lr": 1, key: value}, "train")
        assert [one.key for one in found if one.severity != "note"] == [key]


@pytest.mark.parametrize(
    "text, expected",
    [
        ("lr: 1e-4\nbetas: [0.8, 0.9]", [IGNORED]),
        ("optimizer: lamb_no_bias_correction\nbias_correction: true", [IGNORED]),
        ("optimizer: adam\nbias_correction: true\nmomentum: 0\nnesterov: false", []),
        ("extends: resnet50\noptimizer: adamw", []),
        ("mode: inference\nbetas: [0.8, 0.9]", []),
    ],
)
def test_only_a_value_that_asks_for_something_is_warned_of(text, expected, write):
    assert rules(write(text)) == expected


def test_build_optimizer_does_not_guess_sgd_against_the_keys(no_sdk):
    model = pytest.importorskip("torch").nn.Linear(2, 2)
    with pytest.raises(ipuopts.ConfigError, match=r"makes sgd, which ignores betas: \[0.8, 0.9\]; it is for adam"):
        ipuopts.build_optimizer(model, betas=(0.8, 0.9))
    with pytest.warns(ipuopts.ConfigWarning, match="sgd ignores betas"):
        ipuopts.build_optimizer(model, betas=(0.8, 0.9), optimizer="sgd")


@pytest.mark.parametrize(
    "source, limit",
    [
        ({"loss_scaling": 8}, "gradient to a norm of 0.25"),
        ({"gradient_accumulation": 2, "replicas": 2}, "gradient to a norm of 0.5"),
        ({"momentum": 0.9, "replicas": 2}, "velocity to a norm of 2"),
        ({}, None),
        ({"optimizer": "adamw", "loss_scaling": 8}, None),
    ],
)
def test_what_sgd_really_clips_is_said(source, limit):
    found = ipuopts.check({"optimizer": "sgd", "max_grad_norm": 2, "tuning": "none", **source}, "train")
    said = [one.message.partition(" clips its ")[2] for one in found if one.rule == "sgd-clips-scaled-update"]
    assert said == ([limit] if limit else [])
