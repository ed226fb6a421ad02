"""Checkpoints of the stand-in's optimizers: they resume exactly, and have the layout of PopART's."""

import copy
import io
import pickle

import pytest

import ipuopts
from ipuopts.standin import session

torch = pytest.importorskip("torch")

OPTIMIZERS = {
    "sgd": ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1, "loss_scaling": 3.0}),
    "plain sgd": ("SGD", {}),
    "combined": ("SGD", {"momentum": 0.9, "weight_decay": 0.1, "use_combined_accum": True, "velocity_scaling": 7.0}),
    "combined nesterov": ("SGD", {"momentum": 0.9, "nesterov": True, "use_combined_accum": True}),
    "adamw": ("AdamW", {"max_grad_norm": 0.1, "first_order_momentum_accum_type": torch.float16}),
    "lamb": ("LAMB", {"bias_correction": False}),
    "rmsprop": ("RMSprop", {"momentum": 0.5, "centered": True, "use_tf_variant": True}),
}


class Net(torch.nn.Module):
    def __init__(self, name="layer"):
        super().__init__()
        self.add_module(name, torch.nn.Linear(3, 3, bias=False))

    def forward(self, x):
        return torch.nn.functional.mse_loss(next(self.children())(x).float(), torch.ones(()).expand(len(x), 3))


@pytest.fixture
def start(stand_ins, monkeypatch):
    """Return an optimizer for the model, and a function that takes some steps with it."""
    monkeypatch.setattr(session, "_current", session.current())
    session.compute_on("cpu")
    import poptorch

    def start(model, kind, saved=None, scales_itself=False):
        name, values = OPTIMIZERS[kind]
        optimizer, options = getattr(poptorch.optim, name)(model.parameters(), lr=0.01, **values), poptorch.Options()
        options.Precision.enableStochasticRounding(True)
        options.Training.setAutomaticLossScaling(scales_itself)
        if saved:
            optimizer.load_state_dict(saved)
        train, dtype = poptorch.trainingModel(model, options, optimizer), next(model.parameters()).dtype
        return optimizer, lambda steps: [train(torch.arange(6.0).view(2, 3).sin().to(dtype)) for _ in range(steps)]

    return start


def through_a_file(value):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("kind", OPTIMIZERS)
@pytest.mark.filterwarnings("error::ipuopts.ConfigWarning")
def test_a_checkpoint_resumes_exactly(kind, dtype, start):
    first, second = Net().to(dtype), Net().to(dtype)
    optimizer, train = start(first, kind)
    train(3)
    saved = copy.deepcopy(first.state_dict()), optimizer.state_dict()
    train(4)
    second.load_state_dict(saved[0])
    start(second, kind, through_a_file(saved[1]) if torch.__version__ >= "2.1" else saved[1])[1](4)
    assert torch.equal(first.state_dict()["layer.weight"], second.state_dict()["layer.weight"])
    assert not torch.equal(first.state_dict()["layer.weight"], saved[0]["layer.weight"])


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("plain sgd", {}),
        ("sgd", {"Accl1": torch.float32}),
        ("combined", {"Accl": torch.float16}),
        ("adamw", {"Accl1": torch.float16, "Accl2": torch.float32, "Step": torch.float32}),
        ("lamb", {"Accl1": torch.float32, "Accl2": torch.float32}),
        ("rmsprop", {"Accl1": torch.float32, "Accl2": torch.float32, "Accl3": torch.float32}),
    ],
)
def test_the_state_has_poparts_names_and_types(kind, expected, start):
    optimizer, train = start(Net().half(), kind)
    train(1)
    state = {name: one for name, one in optimizer.state_dict()["ipu_state"].items() if "___" in name}
    assert {name: (one.dtype, one.dim()) for name, one in state.items()} == {
        f"{prefix}___layer.weight": (dtype, 0 if prefix == "Step" else 2) for prefix, dtype in expected.items()
    }


def test_a_combined_nesterov_has_poparts_second_tensor(start):
    optimizer, train = start(Net(), "combined nesterov")
    train(1)
    assert torch.equal(optimizer.state_dict()["ipu_state"]["Accl___layer.weight_nesterovGrad"], torch.zeros(3, 3))


def test_an_automatic_loss_scale_goes_on_from_where_it_was(start):
    def factor_after(steps, saved=None):
        optimizer, train = start(Net().half(), "adamw", saved, scales_itself=True)
        train(steps)
        return optimizer.state_dict(), optimizer.state_dict()["ipu_state"]["lossScaleUpdateFactor"]

    saved, factor = factor_after(3)
    assert (factor, factor_after(2, saved)[1]) == (8, 32)


def test_state_that_finds_no_place_is_named(start):
    optimizer, train = start(Net(), "sgd")
    train(1)
    with pytest.warns(ipuopts.ConfigWarning) as caught:
        start(Net("renamed"), "sgd", optimizer.state_dict())[1](1)
    said = "\n".join(str(one.message) for one in caught)
    assert "lacks Accl1___renamed.weight" in said and "has Accl1___layer.weight" in said
    saved = optimizer.state_dict()
    saved["ipu_state"]["Accl1___layer.weight"] = torch.ones(2)
    with pytest.raises(RuntimeError, match="another model's"):
        start(Net(), "sgd", saved)[1](1)


def test_a_pickled_optimizer_needs_only_poptorch_and_keeps_its_state(start):
    optimizer, train = start(Net(), "adamw")
    train(2)
    pickled = pickle.dumps(optimizer)
    assert b"ipuopts" not in pickled
    assert pickle.loads(pickled).state_dict()["ipu_state"]["Step___layer.weight"] == 2
