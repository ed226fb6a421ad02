"""A checkpoint that a release saved under `run` resumes to the losses that it went on to then."""

import json
from pathlib import Path

import pytest

import ipuopts

torch = pytest.importorskip("torch")

FOLDER = Path(__file__).parent.parent / "saved" / "release-2.0.0"


class Net(torch.nn.Linear):
    def forward(self, x):
        return torch.nn.functional.mse_loss(super().forward(x), x)


def test_it_resumes_with_its_optimizers_state(poptorch):
    saved, config = torch.load(FOLDER / "run-checkpoint.pt"), {"optimizer": "adamw", "lr": 0.1}
    model = Net(2, 2)
    model.load_state_dict(saved["model"])
    optimizer = ipuopts.build_optimizer(model, config)
    optimizer.load_state_dict(saved["optimizer"])
    step = poptorch.trainingModel(model, ipuopts.build_train_options(config), optimizer)
    losses = [step(torch.arange(4.0).view(2, 2)).item() for _ in range(3)]
    assert losses == pytest.approx(json.loads((FOLDER / "run-checkpoint.json").read_text()), rel=1e-5)
