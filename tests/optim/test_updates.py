"""The optimizers' arithmetic, held to torch's optimizers and to formulas written out here."""

import copy
import io
import random

import pytest

from ipuopts import offline

torch = pytest.importorskip("torch")
optim = pytest.importorskip("ipuopts.optim")

STEPS = 5


def weights(dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    shapes = {"weight": (3, 4), "bias": (3,)}
    return {name: torch.randn(shape, generator=generator).to(dtype).requires_grad_() for name, shape in shapes.items()}


def gradients(step):
    generator = torch.Generator().manual_seed(step + 1)
    return {name: torch.randn(one.shape, generator=generator) for name, one in weights().items()}


def on_host(make, steps=range(STEPS), clip=None, trained=None):
    trained = trained or weights()
    optimizer = make(trained.values())
    for step in steps:
        for name, gradient in gradients(step).items():
            trained[name].grad = gradient.to(trained[name].dtype)
        if clip:
            torch.nn.utils.clip_grad_norm_(trained.values(), clip)
        optimizer.step()
    return trained


def updater_of(make, trained, options=None):
    optimizer, options = make(trained.values()), options or offline.Options()
    return optim.Updater(optimizer, optim.values_of(optimizer, options), trained, options)


def on_device(make, steps=range(STEPS), options=None):
    trained = weights()
    updater = updater_of(make, trained, options)
    for step in steps:
        updater.step({name: one * updater.loss_scaling for name, one in gradients(step).items()})
    return trained


def assert_close(actual, expected):
    for name, one in expected.items():
        torch.testing.assert_close(actual[name].detach(), one.detach(), rtol=1e-4, atol=1e-5)


def random_optimizer(seed):
    """Return a class's name, the arguments that torch knows, and those that change nothing in float32."""
    pick = random.Random(seed).choice
    name = pick(["SGD", "SGD", "Adam", "AdamW", "RMSprop"])
    shared = {"lr": pick([0.1, 0.003]), "weight_decay": pick([0, 0.1])}
    own = {"loss_scaling": pick([None, 128.0, 0.75])}
    if name == "SGD":
        shared.update(pick([{}, {"momentum": 0.9}, {"momentum": 0.5, "nesterov": True}, {"momentum": 0.0}]))
        own.update(pick([{}, {"use_combined_accum": True}, {"use_combined_accum": True, "velocity_scaling": 24.0}]))
    elif name == "RMSprop":
        shared.update(momentum=pick([0, 0.8]), centered=pick([True, False]), alpha=pick([0.9, 0.99]), eps=1e-3)
    else:
        shared.update(betas=pick([(0.9, 0.999), (0.5, 0.7)]), eps=pick([1e-8, 1e-2]))
    return name, shared, own


@pytest.mark.parametrize("seed", range(60))
def test_updates_are_those_of_torch(seed):
    name, shared, own = random_optimizer(seed)
    expected = on_host(lambda params: getattr(torch.optim, name)(params, **shared))
    for train in (on_host, on_device):
        assert_close(train(lambda params: getattr(optim, name)(params, **shared, **own)), expected)
    assert_close(on_device(lambda params: getattr(torch.optim, name)(params, **shared)), expected)


@pytest.mark.parametrize(
    ("name", "values"),
    [("SGD", {"momentum": 0.9, "weight_decay": 0.1}), ("Adam", {"eps": 0.1}), ("AdamW", {"eps": 0.1})],
)
def test_the_host_clips_as_torch_does(name, values):
    expected = on_host(lambda params: getattr(torch.optim, name)(params, lr=0.1, **values), clip=0.5)
    clipping = {"max_grad_norm": 0.5, "loss_scaling": 8.0}
    assert_close(on_host(lambda params: getattr(optim, name)(params, lr=0.1, **values, **clipping)), expected)


def test_adam_clips_the_unscaled_gradient():
    expected = on_host(lambda params: torch.optim.AdamW(params, lr=0.1, eps=0.1), clip=0.5)
    assert_close(
        on_device(lambda params: optim.AdamW(params, 0.1, eps=0.1, loss_scaling=64, max_grad_norm=0.5)), expected
    )


@pytest.mark.parametrize(
    ("values", "accumulation", "length"),
    [({}, 1, 0.5), ({"loss_scaling": 8.0}, 1, 0.5 / 8), ({}, 4, 0.5 / 4), ({"momentum": 0.9}, 4, 0.5)],
)
def test_sgd_on_the_device_clips_what_it_subtracts_as_it_is_held(values, accumulation, length):
    options = offline.Options()
    options.Training.gradientAccumulation(accumulation)

    def after(steps):
        trained = on_device(lambda params: optim.SGD(params, 1.0, max_grad_norm=0.5, **values), range(steps), options)
        return torch.cat([one.detach().flatten() for one in trained.values()])

    assert float((after(3) - after(2)).norm()) == pytest.approx(length, rel=1e-4)


def test_sgd_clips_alike_however_the_replicas_are_shared_among_processes():
    def after(processes):
        options = offline.Options().replicationFactor(4 // processes)
        options.Distributed.configureProcessId(0, processes)
        return on_device(lambda params: optim.SGD(params, 1.0, max_grad_norm=0.5), options=options)

    assert_close(after(2), after(1))


@pytest.mark.parametrize("train", [on_host, on_device])
@pytest.mark.parametrize("corrects", [True, False])
@pytest.mark.parametrize("limit", [65500.0, 0.5, 0.0])
def test_lamb(train, corrects, limit):
    expected = {}
    for name, weight in weights().items():
        weight, mean, square = weight.detach().double(), 0, 0
        for step in range(STEPS):
            gradient = gradients(step)[name].double()
            mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
            first, second = (1 - 0.9 ** (step + 1), 1 - 0.999 ** (step + 1)) if corrects else (1, 1)
            direction = mean / first / ((square / second).sqrt() + 1e-8) + 0.01 * weight
            weight = weight - 0.1 * (min(weight.norm(), limit) / direction.norm() if limit else 1) * direction
        expected[name] = weight.float()
    assert_close(
        train(lambda params: optim.LAMB(params, 0.1, bias_correction=corrects, max_weight_norm=limit)), expected
    )


def test_the_tensorflow_rmsprop_keeps_the_rate_in_its_momentum():
    trained, expected = weights(), {}
    optimizer = optim.RMSprop(trained.values(), lr=0.1, alpha=0.9, eps=0.01, momentum=0.5, use_tf_variant=True)
    updater = optim.Updater(optimizer, optim.values_of(optimizer), trained, offline.Options())
    for step in range(STEPS):
        optimizer.param_groups[0]["lr"] = 0.1 / (step + 1)
        updater.values = optim.values_of(optimizer)
        updater.step(gradients(step))
    for name, weight in weights().items():
        square, velocity = 1, 0
        for step in range(STEPS):
            gradient = gradients(step)[name]
            square = 0.9 * square + 0.1 * gradient**2
            velocity = 0.5 * velocity + 0.1 / (step + 1) * gradient / (square + 0.01).sqrt()
            weight = weight - velocity
        expected[name] = weight
    assert_close(trained, expected)


def test_a_parameter_in_no_group_is_trained_with_the_defaults():
    actual = on_device(lambda params: optim.SGD([{"params": [next(iter(params))], "lr": 0.0}], lr=0.1))
    expected = on_host(lambda params: torch.optim.SGD(params, lr=0.1))
    assert_close(actual, {"weight": weights()["weight"], "bias": expected["bias"]})


@pytest.mark.parametrize(("is_stochastic", "expected"), [(True, 1 - 50 * 1e-4), (False, 1)])
def test_only_stochastic_rounding_keeps_small_updates_of_half_weights(is_stochastic, expected):
    trained, options = {"weight": torch.ones(4000, dtype=torch.float16, requires_grad=True)}, offline.Options()
    options.Precision.enableStochasticRounding(is_stochastic)
    updater, before = updater_of(lambda params: optim.SGD(params, lr=1e-4), trained, options), torch.get_rng_state()
    for _ in range(50):
        updater.step({"weight": torch.ones(4000, dtype=torch.float16)})
    assert float(trained["weight"].detach().double().mean()) == pytest.approx(expected, abs=1e-4)
    assert torch.equal(torch.get_rng_state(), before)


def test_stochastic_rounding_leaves_a_weight_that_has_no_update():
    every = torch.arange(-(2**15), 2**15).to(torch.int16).view(torch.float16)
    every = every[every.float().isfinite()]
    weight = every.clone().requires_grad_()
    weight.grad = torch.zeros_like(weight)
    optim.SGD([weight], lr=1.0).step()
    assert torch.equal(weight.detach().float(), every.float())


@pytest.mark.parametrize("name", ["SGD", "AdamW", "RMSprop", "LAMB"])
def test_half_weights_on_the_host_resume_exactly(name):
    kept, values = [], {"lr": 1e-3, **({"momentum": 0.9} if name in ("SGD", "RMSprop") else {})}

    def fresh(params):
        kept.append(getattr(optim, name)(params, **values))
        return kept[-1]

    def resumed(params):
        file = io.BytesIO()
        torch.save(kept[-1].state_dict(), file)
        fresh(params).load_state_dict(torch.load(io.BytesIO(file.getvalue())))
        return kept[-1]

    expected = on_host(fresh, range(6), trained=weights(torch.float16))
    actual = on_host(resumed, range(3, 6), trained=copy.deepcopy(on_host(fresh, range(3), trained=weights(torch.half))))
    assert all(torch.equal(actual[key], expected[key]) for key in expected)
    assert not torch.equal(expected["weight"], weights(torch.float16)["weight"])


@pytest.mark.parametrize(
    ("name", "values"), [("SGD", {"momentum": 0.9}), ("AdamW", {}), ("RMSprop", {"momentum": 0.5})]
)
def test_the_host_goes_on_from_a_checkpoint_of_torchs_optimizer(name, values):
    trained = weights()
    theirs = getattr(torch.optim, name)(trained.values(), lr=0.1, **values)
    ours = getattr(optim, name)(trained.values(), lr=0.5)
    on_host(lambda _: theirs, range(3), trained=trained)
    ours.load_state_dict(theirs.state_dict())
    expected = on_host(lambda params: getattr(torch.optim, name)(params, lr=0.1, **values))
    assert_close(on_host(lambda _: ours, range(3, STEPS), trained=trained), expected)


def test_the_host_refuses_the_state_of_a_device():
    optimizer = optim.Adam(weights().values())
    saved = {**updater_of(optim.Adam, weights()).state_dict(), **optimizer.state_dict()}
    with pytest.raises(RuntimeError, match="saved from a trainingModel"):
        optimizer.load_state_dict(saved)


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        (optim.Adam, lambda params: optim.AdamW(params), "from adam to adamw"),
        (optim.Adam, lambda params: optim.Adam(params, lr=1e-3), "lr between a constant and a variable"),
        (optim.Adam, lambda params: optim.Adam(params, max_grad_norm=1.0), "max_grad_norm from inf to 1.0"),
        (torch.optim.Adam, lambda params: torch.optim.Adam(params, betas=(0.5, 0.9)), "betas from"),
        (optim.RMSprop, lambda params: optim.RMSprop(params, centered=True), "centered"),
        (torch.optim.Adam, lambda params: torch.optim.Adam(params, lr=0.5), None),
        (torch.optim.AdamW, lambda params: optim.AdamW(params, lr=0.5), None),
        (lambda params: optim.SGD(params, 0.1, 0.0), lambda params: optim.SGD(params, 0.2, 0.9), None),
    ],
)
def test_only_variables_can_be_replaced(before, after, message):
    values = [optim.values_of(make(weights().values())) for make in (before, after)]
    if message is None:
        assert optim.refuse_replacement(*values) is None
        return
    with pytest.raises(Exception, match=message) as raised:
        optim.refuse_replacement(*values)
    assert [found.rule for found in raised.value.diagnostics] == ["optimizer-cannot-change"]


def test_a_step_of_the_users_own_is_said_to_go_unused(recwarn):
    class Renamed(optim.Adam):
        pass

    class Lookahead(torch.optim.Adam):
        def step(self):
            super().step()

    for kind in (Renamed, Lookahead):
        updater_of(kind, weights())
    assert [str(one.message).rpartition(">.")[2] for one in recwarn] == [
        "Lookahead.step: the IPU computes a plain adam"
    ]
