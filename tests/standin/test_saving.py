"""`trace --save`: the script's own optimizer or none, and never over the user's edits."""

import pytest
import yaml

import ipuopts
from ipuopts.diagnostics import Origin
from ipuopts.standin.records import Compile, SavedConfig
from ipuopts.standin.saving import save_configs

SCRIPT = """
class Net(torch.nn.Sequential):
    def forward(self, x):
        return F.mse_loss(super().forward(x), x)
model = Net(torch.nn.Linear(4, 4), torch.nn.LayerNorm(4))
every = list(model.parameters())
small, large = [one for one in every if one.dim() == 1], [one for one in every if one.dim() > 1]
from poptorch.optim import SGD, AdamW, LAMB, RMSprop
from torch.optim.lr_scheduler import LambdaLR, OneCycleLR
optimizer = {}
poptorch.trainingModel(model, options, optimizer)(inputs)
"""
SPARED, DECAYED = "{'params': small, 'weight_decay': 0.0}", "{'params': large, 'weight_decay': 0.1}"


@pytest.fixture
def saved(traced):
    def saved(optimizer):
        done = traced(SCRIPT.format(optimizer), saves_configs=True)
        config = done.compiles[0].config
        data = yaml.safe_load(config.text)
        return {key: data[key] for key in ipuopts.options.optimizer.KEYS if key in data}, " ".join(config.omissions)

    return saved


@pytest.mark.parametrize(
    ("optimizer", "keys"),
    [
        ("None", "optimizer: sgd, lr: 0.01"),
        (
            "AdamW(every, lr=0.5, weight_decay=0.1, betas=(0.9, 0.95))",
            "optimizer: adamw, lr: 0.5, weight_decay: 0.1, betas: [0.9, 0.95], decay_biases_and_norms: true",
        ),
        (f"AdamW([{SPARED}, {DECAYED}], lr=0.5)", "optimizer: adamw, lr: 0.5, weight_decay: 0.1"),
        (f"AdamW([{DECAYED}, {SPARED}], lr=0.5)", "optimizer: adamw, lr: 0.5, weight_decay: 0.1"),
        ("torch.optim.SGD(every, lr=0.5, momentum=0.9)", "optimizer: sgd, lr: 0.5, momentum: 0.9"),
        (
            "SGD(every, lr=0.5, momentum=0.9, loss_scaling=8, use_combined_accum=True)",
            "optimizer: sgd_combined, lr: 0.5, momentum: 0.9, loss_scaling: 8, velocity_scaling: 1",
        ),
        (
            "LAMB(every, lr=0.5, weight_decay=0, bias_correction=False, accum_type=torch.half)",
            "optimizer: lamb_no_bias_correction, lr: 0.5, weight_decay: 0, accum_type: float16",
        ),
        ("SGD(large, lr=0.5); [one.requires_grad_(False) for one in small]", "optimizer: sgd, lr: 0.5"),
    ],
)
def test_the_optimizer_is_saved_whole(optimizer, keys, saved):
    assert saved(optimizer) == (yaml.safe_load(f"{{{keys}}}"), "")


def test_a_warm_up_saves_the_rate_that_it_reaches(saved):
    keys, omissions = saved("SGD(every, lr=0.5); LambdaLR(optimizer, lambda step: step / 100)")
    assert keys == {"optimizer": "sgd", "lr": 0.5} and "the schedule is left out" in omissions


@pytest.mark.parametrize(
    ("optimizer", "reason"),
    [
        ("SGD([{'params': large, 'lr': 0.25}, {'params': small}], lr=0.5)", "lr 0.5 for 0.bias"),
        ("SGD(large, lr=0.5)", "does not hold 0.bias"),
        ("SGD(every, lr=0.5, momentum=0.9, dampening=0.9)", "dampening 0.9"),
        ("RMSprop(every, lr=0.5, centered=True)", "centered True"),
        ("AdamW([{'params': every[:2]}, {'params': every[2:], 'weight_decay': 0}])", "weight_decay 0.01 for 0.bias"),
        ("AdamW(every); OneCycleLR(optimizer, 0.5, 100)", "cyclic scheduler"),
        ("SGD(every, lr=0.5); optimizer.param_groups[0]['lr'] = 0.005", "sets its rate by hand"),
        ("SGD(every, lr=0.0)", "sets its rate by hand"),
        ("torch.optim.Adam(every, amsgrad=False, maximize=True)", "maximize True"),
    ],
)
def test_one_that_no_config_gives_is_left_out_with_the_reason(optimizer, reason, saved):
    keys, omissions = saved(optimizer)
    assert keys == {} and reason in omissions


def test_a_secret_is_not_saved(traced):
    source = "options.enableExecutableCaching('s3://me:hunter2@bucket/cache')\n"
    config = traced(source + "poptorch.inferenceModel(model, options)(inputs)", saves_configs=True).compiles[0].config
    assert "hunter2" not in config.text and "secret" in config.omissions[0]


@pytest.fixture
def save(tmp_path):
    def save(text):
        one = Compile("train", [0], 1, {}, Origin("script", "a.py", 1), SavedConfig(text, ("no optimizer",)))
        (saving,) = save_configs([one], tmp_path)
        return saving.lines[0].split()[0], saving.has_failed

    return save


def test_an_unedited_file_is_replaced_whatever_its_line_ends(save, tmp_path):
    path = tmp_path / "train.yaml"
    save("replicas: 2\n")
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert save("replicas: 4\n") == ("Saved", False)
    assert ipuopts.load(path).replicas == 4 and "# No optimizer.\n" in path.read_text()


@pytest.mark.parametrize("edit", ["{}lr: 0.5\n", "{}# mine\n", "# mine\n{}"])
def test_an_edit_survives_and_fails_the_command_only_if_there_was_news(edit, save, tmp_path):
    path = tmp_path / "train.yaml"
    save("replicas: 2\n")
    edited = edit.format(path.read_text())
    path.write_text(edited)
    assert (save("replicas: 2\n"), save("replicas: 4\n")) == (("Kept", False), ("Did", True))
    assert path.read_text() == edited
