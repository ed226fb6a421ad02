"""Seeds, optimizers, host settings and the example script."""

import importlib.util
import logging
import os
import random
import re

import pytest
from conftest import ROOT
from records import build

import ipuopts
from ipuopts import build_optimizer, set_seed
from ipuopts.options.optimizer import TAKES
from ipuopts.training.optimizers import CLASSES

torch = pytest.importorskip("torch")
numpy = pytest.importorskip("numpy")


def draws():
    return torch.rand(1).item(), numpy.random.rand(), random.random()


def as_rank(monkeypatch, rank, size=2):
    monkeypatch.setenv("WORLD_SIZE", str(size))
    monkeypatch.setenv("RANK", str(rank))


def test_each_rank_gets_seed_plus_rank(monkeypatch):
    set_seed(6)
    expected = draws()
    as_rank(monkeypatch, 1)
    assert set_seed(5) == 5
    assert build({"seed": 5}).random_seed == 5
    assert draws() == expected


@pytest.mark.parametrize("seed", [-1, 2**32 - 1, 1.5, True])
def test_seeds_out_of_range(seed, monkeypatch):
    as_rank(monkeypatch, 1)
    assert set_seed(2**32 - 2) == 2**32 - 2
    with pytest.raises(ValueError, match="from 0 to 4294967294"):
        set_seed(seed)


def test_a_drawn_seed(monkeypatch):
    assert len({set_seed() for _ in range(4)}) > 1
    as_rank(monkeypatch, 1)
    with pytest.raises(ipuopts.ConfigError, match="cannot agree"):
        set_seed()


@pytest.mark.parametrize("backend", ["offline", pytest.param("poptorch", marks=pytest.mark.sdk)])
def test_only_training_options_seed_torch(backend, write):
    torch.manual_seed(1)
    torch.rand(3)
    before = torch.get_rng_state()
    build({"seed": 9}, "inference", backend)
    ipuopts.setup({"seed": 9, "run_dir": "run"})
    ipuopts.load(write("randomSeed(9)", "ipu.config"))
    assert torch.equal(torch.get_rng_state(), before)
    build({"seed": 9}, "train", backend)
    assert torch.initial_seed() == 9


@pytest.fixture
def host(monkeypatch):
    for owner, name in [(torch.backends.cudnn, flag) for flag in ("deterministic", "benchmark", "allow_tf32")]:
        monkeypatch.setattr(owner, name, getattr(owner, name))
    monkeypatch.setattr(os, "environ", dict(os.environ))
    yield torch.backends.cudnn
    torch.set_deterministic_debug_mode(0)


def test_debug_mode(host):
    set_seed(1, debug_mode="error")
    assert (torch.get_deterministic_debug_mode(), host.deterministic, host.benchmark) == (2, True, False)
    assert os.environ["CUBLAS_WORKSPACE_CONFIG"] == ":4096:8"
    set_seed(1)
    assert torch.get_deterministic_debug_mode() == 2
    with pytest.raises(ValueError, match="default, warn or error"):
        set_seed(1, debug_mode="loud")


def test_host_settings_are_untouched_unless_given(host):
    host.benchmark, host.deterministic = True, False
    ipuopts.setup({"cudnn_deterministic": True, "allow_tf32": False})
    assert (host.benchmark, host.deterministic, host.allow_tf32) == (True, True, False)


@pytest.fixture
def model():
    layers = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.LayerNorm((3, 3)), torch.nn.Linear(3, 5))
    layers[2].weight.requires_grad_(False)
    return layers


def decay_by_size(optimizer):
    return [(sum(p.numel() for p in group["params"]), group["weight_decay"]) for group in optimizer.param_groups]


def test_without_the_sdk_the_optimizer_has_every_value(model, no_sdk, caplog):
    source = {"optimizer": "AdamW", "lr": "1e-3", "weight_decay": 0.1, "loss_scaling": 128, "max_grad_norm": 1}
    with caplog.at_level(logging.INFO, "ipuopts"):
        optimizer = build_optimizer(model, source, betas=(0.8, 0.9))
    assert isinstance(optimizer, torch.optim.AdamW)
    assert (optimizer.defaults["lr"], optimizer.defaults["betas"], optimizer.max_grad_norm) == (1e-3, (0.8, 0.9), 1)
    assert decay_by_size(optimizer) == [(6, 0.1), (26, 0.0)]
    assert "47 parameters, 32 of them trainable" in caplog.text
    assert decay_by_size(build_optimizer(model, source, decay_biases_and_norms=True)) == [(32, 0.1)]


@pytest.mark.parametrize(
    "source, words",
    [
        ({"optimizer": "adamw", "bias_correction": False}, "corrects its bias"),
        ({"optimizer": "adagrad"}, "sgd, sgd_combined, adam, adamw, lamb"),
        ({"optimizer": "rmsprop", "max_grad_norm": 1}, "cannot clip"),
        ({"accum_type": "int8"}, "float16 or float32"),
        ({"lr": "fast"}, "must be a number"),
        ({"nesterov": True}, "nesterov needs momentum"),
        ({"nesterov": True, "ignore": "all"}, "SGD refuses"),
    ],
)
def test_refusals(source, words, model, no_sdk):
    with pytest.raises(ipuopts.ConfigError, match=words):
        build_optimizer(model, source)


def test_the_layout_is_not_the_optimizers_concern(model, no_sdk):
    assert build_optimizer(model, {"ipus_per_replica": 4, "optimizer": "rmsprop_tf"}).use_tf_variant


@pytest.mark.parametrize("name", TAKES)
@pytest.mark.parametrize("sdk", ["no_sdk", pytest.param("monkeypatch", marks=pytest.mark.sdk, id="poptorch")])
def test_the_rate_can_always_be_scheduled(name, model, sdk, request):
    request.getfixturevalue(sdk)
    assert not build_optimizer(model, optimizer=name).variable_attrs.isConstant("lr")


def test_without_the_sdk_the_optimizer_still_clips(no_sdk):
    model = torch.nn.Linear(2, 1, bias=False)
    before, optimizer = model.weight.detach().clone(), build_optimizer(model, lr=1, max_grad_norm=0.5)
    model(torch.tensor([30.0, 40.0])).backward()
    optimizer.step()
    assert (before - model.weight).tolist() == [pytest.approx([0.3, 0.4], abs=1e-6)]


@pytest.mark.sdk
@pytest.mark.parametrize("name", TAKES)
def test_real_optimizers(name, model):
    import poptorch

    source = {
        "optimizer": name,
        "lr": 0.5,
        "weight_decay": 0.1,
        "momentum": 0.9,
        "loss_scaling": 64,
        "rmsprop_decay": 0.8,
    }
    source.update(optimizer_eps=1e-3, accum_type=None if name == "sgd_combined" else "fp16")
    source.update(first_order_momentum_accum_type=torch.float16, velocity_accum_type="half" if name == "sgd" else None)
    clips = name.startswith(("sgd", "adam"))
    optimizer = build_optimizer(model, source, max_grad_norm=2 if clips else None)
    group = optimizer.param_groups[0]
    assert type(optimizer) is getattr(poptorch.optim, CLASSES[name][0])
    assert (optimizer.loss_scaling, group["lr"], decay_by_size(optimizer)) == (64, 0.5, [(6, 0.1), (26, 0.0)])
    assert getattr(optimizer, "max_grad_norm", None) == (2 if clips else None)
    if name.startswith("sgd"):
        assert (optimizer.use_combined_accum, group["momentum"]) == (name == "sgd_combined", 0.9)
        assert (
            group["velocity_scaling"] == 64 if name == "sgd_combined" else optimizer.velocity_accum_type == torch.half
        )
    else:
        assert (optimizer.accum_type, optimizer.first_order_momentum_accum_type, group["eps"]) == (
            torch.half,
            torch.half,
            1e-3,
        )
    if name.startswith("rmsprop"):
        assert (optimizer.use_tf_variant, group["alpha"]) == (name == "rmsprop_tf", 0.8)
    if name.startswith("lamb"):
        assert optimizer.bias_correction == (name == "lamb")


@pytest.mark.skipif(importlib.util.find_spec("poptorch") is not None, reason="with PopTorch the example takes IPUs")
def test_the_example_learns_and_reruns_from_its_saved_config(python, warm_python, write):
    script = ROOT / "examples" / "train.py"
    first = python(script, "--run-dir", "run", "--steps", "30", "hidden=32")
    assert first.status == 0, first.err
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", first.out)]
    assert (len(losses), losses[-1] < losses[0] / 2, "no IPU is in use" in first.err) == (4, True, True)
    assert warm_python(script, "--config", "run/config.yaml").out == first.out
