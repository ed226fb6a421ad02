"""The bound of each compile in an unchanged script."""

import json

import pytest

from ipuopts.cli import main

pytest.importorskip("torch")

CONFIG = "layers_per_ipu: [1, 1]\ngradient_accumulation: 4\noptimizer: adamw\naccum_type: float32\nprecision: '32.32'\n"
MODEL = """\
import torch, ipuopts
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = torch.nn.Sequential(*(torch.nn.Sequential(torch.nn.Linear(8, 8)) for _ in range(2)))
    def forward(self, x):
        x = self.blocks(x)
        return torch.nn.functional.mse_loss((x @ x.t()).sum(1), x[:, 0])
def build(config):
    return ipuopts.prepare_model(Net(), config), (torch.zeros(config.micro_batch_size, 8),)
"""
SCRIPT = """\
import poptorch, ipuopts, net
config = ipuopts.load("config.yaml")
model, (x,) = net.build(config)
optimizer = ipuopts.build_optimizer(model, config)
poptorch.trainingModel(model, ipuopts.build_train_options(config), optimizer)(x.repeat(4, 1))
"""


@pytest.fixture
def run(write, capfd, monkeypatch, warm_workers):
    monkeypatch.syspath_prepend(".")
    write(MODEL, "net.py")
    write(SCRIPT, "train.py")

    def run(micro_batch_size, *argv):
        write(f"{CONFIG}micro_batch_size: {micro_batch_size}\nlr: 0.1\n")
        return main(list(argv)), capfd.readouterr().out

    return run


def test_a_compile_has_the_bound_that_fit_gives(run):
    status, out = run(1000, "trace", "--format", "json", "train.py")
    traced = json.loads(out)["compiles"][0]["memory"]
    fitted = json.loads(run(1000, "fit", "config.yaml", "--model", "net.py:build", "--format", "json")[1])
    assert status == 0 and traced["ipus"][1]["activations"] >= 1000 * 1000 * 4
    assert {**traced, "assumed": None} == {**fitted, "assumed": None}


def test_a_script_that_cannot_fit_fails_at_the_largest_tensor(run):
    status, out = run(20_000, "trace", "train.py")
    assert status == 1
    assert out.startswith(
        "net.py:8: error: IPU 1 has 897 MiB and needs at least 1525.9 MiB (170%): 1525.9 of activations."
    )
    assert "[cannot-fit]" in out and "170%  |#=+~~~" in out


@pytest.mark.parametrize(("last", "has_state"), [(0.9, True), (0.0, False)])
def test_momentum_counts_only_if_every_parameter_group_has_it(last, has_state, run, write):
    groups = f"[dict(params=one.parameters(), momentum=m) for one, m in zip(model.blocks, (0.9, {last}))]"
    write(
        SCRIPT.replace("ipuopts.build_optimizer(model, config)", f"__import__('torch').optim.SGD({groups}, 0.1)"),
        "train.py",
    )
    memory = json.loads(run(2, "trace", "--format", "json", "train.py")[1])["compiles"][0]["memory"]
    assert (memory["ipus"][1]["optimizer_state"] > 0) == has_state
