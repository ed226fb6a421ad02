"""Under `run`, as with an IPU, the host and the device each have their own weights, optimizer and random numbers."""

import copy
import gc
import io
import pickle
import random
from unittest import mock

import pytest

torch = pytest.importorskip("torch")
nn, F, assert_close = torch.nn, torch.nn.functional, torch.testing.assert_close
X = torch.linspace(-1, 1, 12).reshape(4, 3)


class Net(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.norm, self.layer, self.dropout, self.scale = nn.BatchNorm1d(3), nn.Linear(3, 3), nn.Dropout(dropout), 1

    def forward(self, x):
        return F.mse_loss(self.dropout(self.layer(self.norm(x))) * self.scale, x)


def trainer(poptorch, model, lr=0.1):
    optimizer = poptorch.optim.SGD(model.parameters(), lr=lr)
    return poptorch.trainingModel(model, optimizer=optimizer), optimizer


def test_a_changed_rate_counts_only_after_set_optimizer(poptorch, capsys):
    executor, optimizer = trainer(poptorch, Net(), lr=0.0)
    first = executor(X)
    optimizer.param_groups[0]["lr"] = 0.1
    assert executor(X) == executor(X) == first
    assert capsys.readouterr().err.count("[optimizer-change-not-sent]") == 1
    executor.setOptimizer(optimizer)
    assert executor(X) == first > executor(X)


def test_an_executor_keeps_the_weights_that_it_was_last_given(poptorch):
    model = nn.Linear(3, 1, bias=False)
    executor = poptorch.inferenceModel(model)
    first = executor(X)
    model.weight.data *= 2
    assert_close(executor(X), first)
    executor.copyWeightsToDevice()
    assert_close(executor(X), 2 * first)
    model.weight.data *= 2
    executor.detachFromDevice()
    assert_close(executor(X), 4 * first)
    executor.load_state_dict({"weight": torch.zeros(1, 3)})
    assert not executor(X).any()


@pytest.mark.parametrize(
    "read",
    [
        lambda model: model.layer.weight + 0,
        lambda model: torch.cat([model.layer.weight]),
        lambda model: model.state_dict()["layer.weight"],
        lambda model: pickle.loads(pickle.dumps(model)).layer.weight,
        lambda model: copy.deepcopy(model.layer).weight,
        lambda model: torch.from_numpy(model.layer.weight.detach().numpy()),
    ],
)
def test_any_use_of_a_weight_brings_the_training_to_the_host_even_from_a_dropped_executor(read, poptorch):
    model = Net()
    (gradient,) = torch.autograd.grad(model(X), model.layer.weight)
    expected = model.layer.weight.detach() - 0.1 * gradient
    trainer(poptorch, model)[0](X)
    gc.collect()
    assert_close(read(model).detach(), expected)
    assert type(model.layer.weight) is nn.Parameter and not vars(model.layer.weight)


def test_copying_to_the_device_undoes_training_that_the_host_has_not_read(poptorch):
    executor, _ = trainer(poptorch, Net())
    first = executor(X)
    executor.copyWeightsToDevice()
    assert executor(X) == first


def test_inference_follows_the_model_that_is_trained_and_not_a_part_of_it(poptorch):
    model = Net()
    executor, _ = trainer(poptorch, model)
    whole, part = poptorch.inferenceModel(model), poptorch.inferenceModel(model.layer)
    before = whole(X), part(X)
    executor(X)
    assert_close(whole(X), executor(X))
    assert whole(X) < before[0] and torch.equal(part(X), before[1])
    part.copyWeightsToDevice()
    assert_close(part(X), model.layer(X).detach())


def test_the_graph_is_that_of_the_compile(poptorch):
    model = Net(dropout=0.5).eval()
    model.register_forward_hook(lambda module, inputs, loss: loss + random.random())
    executor = poptorch.inferenceModel(model)
    first, state = executor(X), random.getstate()
    executor.train()
    executor.model.scale, model.layer = 5, nn.Identity()
    model.norm.register_forward_hook(lambda module, inputs, output: output * 0)
    assert executor(X) == first and random.getstate() == state
    assert model.dropout.training and isinstance(model.layer, nn.Identity)


def test_a_model_is_the_scripts_again_after_forward_raises(poptorch):
    model = nn.Embedding(2, 2)
    weight, executor = model.weight, poptorch.inferenceModel(model)
    model.register_forward_pre_hook(lambda *_: 1 / divisor and None)
    divisor = 1
    executor(torch.tensor([1]))
    divisor = 0
    with pytest.raises(ZeroDivisionError):
        executor(torch.tensor([1]))
    assert model.weight is weight and not poptorch.isRunningOnIpu()


def test_the_device_has_random_numbers_of_its_own(poptorch):
    def masks(seed):
        executor = poptorch.inferenceModel(nn.Dropout(), poptorch.Options().randomSeed(seed).replicationFactor(2))
        state = torch.get_rng_state()
        results = torch.cat([executor(torch.ones(2, 64)) for _ in range(2)])
        assert torch.equal(torch.get_rng_state(), state)
        return results

    assert torch.equal(masks(1), masks(1)) and not torch.equal(masks(1), masks(2))
    assert len(masks(1).unique(dim=0)) == 4


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("way", ["state dicts", "save"])
def test_a_checkpoint_resumes_exactly(way, dtype, poptorch, tmp_path):
    def start():
        model, options = Net(dropout=0.3).to(dtype), poptorch.Options()
        options.Precision.enableStochasticRounding(True)
        options.Training.setAutomaticLossScaling(dtype == torch.float16)
        optimizer = poptorch.optim.AdamW(model.parameters(), lr=0.01, eps=1e-4)
        return model, optimizer, poptorch.trainingModel(model, options, optimizer)

    (model, optimizer, executor), x = start(), X.to(dtype)
    executor(x), executor(x)
    if way == "save":
        executor.save(str(tmp_path / "new" / "model.poptorch"))
        resumed = poptorch.load(str(tmp_path / "new" / "model.poptorch"))
    else:
        file = io.BytesIO()
        torch.save([model.state_dict(), optimizer.state_dict(), executor.rng_state], file)
        assert b"ipuopts" not in file.getvalue()
        weights, state, rng_state = torch.load(io.BytesIO(file.getvalue()))
        second, second_optimizer, resumed = start()
        second.load_state_dict(weights), second_optimizer.load_state_dict(state)
        resumed.compile(x)
        resumed.rng_state = rng_state
    assert [resumed(x) for _ in range(3)] == [executor(x) for _ in range(3)]
    assert_close(resumed.state_dict(), executor.state_dict(), rtol=0, atol=0)


def test_a_file_of_an_offline_compile_loads_and_runs(poptorch, tmp_path):
    model, path = nn.Linear(3, 1), str(tmp_path / "model.popef")
    poptorch.inferenceModel(model, poptorch.Options().useOfflineIpuTarget()).compileAndExport(path, X)
    assert_close(poptorch.load(path)(X), model(X).detach())
    poptorch.inferenceModel(model).compileAndExport(path, X, export_model=False)
    with pytest.raises(AssertionError, match="export_model=False"):
        poptorch.load(path)
    executor = poptorch.inferenceModel(model)
    executor.loadExecutable(path)
    with pytest.raises(poptorch.Error, match="Shape mismatch for input"):
        executor(X[:1])
    (tmp_path / "model.popef").write_bytes(b"what an SDK wrote")
    with pytest.raises(AttributeError, match="did not write"):
        poptorch.load(path)


def test_a_librarys_replacements_hold_while_the_models_python_runs(poptorch, monkeypatch):
    model, registry = Net().eval(), poptorch._poplar_executor._OverwriteContextManager
    monkeypatch.setattr(registry, "managers", [])
    registry.registerSubsitutionManager(lambda: mock.patch.object(F, "mse_loss", F.l1_loss))
    executor = poptorch.inferenceModel(model)
    assert_close([executor(X), executor(X)], [F.l1_loss(model.layer(model.norm(X)), X).detach()] * 2)
    assert F.mse_loss is not F.l1_loss


def test_a_refused_compile_raises_its_findings(poptorch, capsys):
    with pytest.raises(poptorch.Error, match=r"test_host_and_device.py:\d+: error: .*\[no-loss\]"):
        poptorch.trainingModel(nn.Linear(3, 1))(X)
    assert capsys.readouterr().err == ""
