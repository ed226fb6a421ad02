"""What a step computes under `run`, held to plain torch. Each test also runs on a CUDA device, where there is one."""

import copy
import itertools
import random

import pytest

torch = pytest.importorskip("torch")
nn, F, assert_close = torch.nn, torch.nn.functional, torch.testing.assert_close


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.second = nn.Linear(3, 5, bias=False), nn.BatchNorm1d(5), nn.Linear(5, 2)

    def forward(self, x, labels):
        scores = self.second(self.norm(self.first(x)).tanh())
        return scores, F.cross_entropy(scores, labels)


class Applying(nn.Module):
    """A layer, and a function of this module and the inputs."""

    def __init__(self, function):
        super().__init__()
        self.layer, self.function = nn.Linear(3, 3), function

    def forward(self, *inputs):
        return self.function(self, *inputs)


def random_case(seed):
    choose = random.Random(seed).choice
    trains, replicas, iterations = choose([True, True, False]), choose([1, 2, 4]), choose([1, 2, 4])
    return {
        "trains": trains,
        "replicas": replicas,
        "iterations": iterations,
        "accumulation": choose([1, 2, 3]) if trains else 1,
        "group_size": choose([size for size in (1, 1, 2, 4) if replicas % size == 0]),
        "arrangement": choose(["Consecutive", "Orthogonal"]),
        "reduction": choose(["Sum", "Mean"]),
        "mode": choose(["All", "Final", "Sum", "EveryN"]),
        "period": choose([period for period in (1, 2, 4) if iterations % period == 0]),
        "loss_scaling": choose([1.0, 64.0]),
        "micro_batch": choose([3, 4]),
    }


def options_of(poptorch, case):
    options = poptorch.Options().replicationFactor(case["replicas"]).deviceIterations(case["iterations"])
    options.inputReplicaGrouping(case["group_size"], poptorch.CommGroupType[case["arrangement"]])
    options.outputMode(poptorch.OutputMode[case["mode"]], case["period"])
    options.Training.gradientAccumulation(case["accumulation"])
    options.Training.accumulationAndReplicationReductionType(poptorch.ReductionType[case["reduction"]])
    return options


def plain_step(replicas, optimizers, case, x, labels):
    """Each replica is a whole model of its own, and all get the same gradients."""
    groups, size = len(replicas) // case["group_size"], case["micro_batch"]
    batches = zip(x.split(size), labels.split(size))
    results = []  # a row for each position, with the outputs of each replica
    for _ in range(case["iterations"]):
        for _ in range(case["accumulation"]):
            parts = list(itertools.islice(batches, groups))
            shares = parts * case["group_size"]
            if case["arrangement"] == "Consecutive":
                shares = [part for part in parts for _ in range(case["group_size"])]
            results.append([model(*share) for model, share in zip(replicas, shares)])
            if case["trains"]:
                sum(loss for _, loss in results[-1]).backward()
        if case["trains"]:
            count = case["accumulation"] * len(replicas) if case["reduction"] == "Mean" else 1
            for twins in zip(*(model.parameters() for model in replicas)):
                total = sum(twin.grad for twin in twins) / count
                for twin in twins:
                    twin.grad = total.clone()
            for optimizer in optimizers:
                optimizer.step(), optimizer.zero_grad()
    returned = []
    for output in range(2):
        table = torch.stack([torch.stack([outputs[output] for outputs in row]) for row in results]).detach()
        every_n = table[case["period"] - 1 :: case["period"]]
        returned.append({"All": table, "Final": table[-1], "Sum": table.sum(0), "EveryN": every_n}[case["mode"]])
    return returned[0].reshape(-1, 2), returned[1].reshape(-1).squeeze(0)


@pytest.mark.parametrize("seed", range(40))
def test_random_options_compute_what_a_plain_loop_does(seed, poptorch):
    case, model = random_case(seed), Net()
    model.train(case["trains"])
    replicas = [copy.deepcopy(model) for _ in range(case["replicas"])]
    optimizers = [torch.optim.SGD(replica.parameters(), lr=0.02, momentum=0.5) for replica in replicas]
    if case["trains"]:
        optimizer = poptorch.optim.SGD(model.parameters(), lr=0.02, momentum=0.5, loss_scaling=case["loss_scaling"])
        executor = poptorch.trainingModel(model, options_of(poptorch, case), optimizer)
    else:
        executor = poptorch.inferenceModel(model, options_of(poptorch, case))
    samples = case["micro_batch"] * case["iterations"] * case["accumulation"] * case["replicas"] // case["group_size"]
    for _ in range(2):
        x, labels = torch.randn(samples, 3), torch.randint(2, (samples,))
        assert_close(executor(x, labels), plain_step(replicas, optimizers, case, x, labels), atol=2e-4, rtol=1e-3)
    expected = {**replicas[0].state_dict(), "norm.num_batches_tracked": torch.tensor(0)}  # an integer is a constant
    assert_close(dict(model.state_dict()), expected, atol=2e-4, rtol=1e-3)


def scaled_in_place(y, x):
    loss = F.mse_loss(y, x)
    loss *= 5
    return loss


def with_a_dropped_loss(y, x):
    loss = F.mse_loss(y, x)
    F.mse_loss(y, -x)
    return loss + 1


@pytest.mark.parametrize(
    "returned",
    [
        lambda y, x: F.mse_loss(y, x),
        lambda y, x: {"y": y, "loss": [F.mse_loss(y, x)]},
        lambda y, x: F.mse_loss(y, x) * 5,
        lambda y, x: F.mse_loss(y, x).detach(),
        lambda y, x: F.mse_loss(y / 3, x / 3, reduction="none"),
        lambda y, x: (F.mse_loss(y, x), F.cross_entropy(y, x.softmax(1))),
        scaled_in_place,
        with_a_dropped_loss,
    ],
)
def test_only_the_final_loss_is_trained_on_whatever_becomes_of_it(returned, poptorch):
    model, x = Applying(lambda self, x: returned(self.layer(x), x)), torch.randn(3, 3)
    plain = copy.deepcopy(model.layer)
    executor = poptorch.trainingModel(model, optimizer=torch.optim.SGD(model.parameters(), lr=0.1))
    optimizer = torch.optim.SGD(plain.parameters(), lr=0.1)
    for _ in range(2):
        executor(x)
        F.mse_loss(plain(x), x).backward()
        optimizer.step(), optimizer.zero_grad()
    assert_close(model.layer.weight, plain.weight)


def test_losses_that_feed_an_identity_loss_count_as_it_weighs_them(poptorch):
    def total(layer, x):
        return F.mse_loss(layer(x), x) + 3 * F.l1_loss(layer(x), -x)

    model, x = Applying(lambda self, x: poptorch.identity_loss(total(self.layer, x), "none")), torch.randn(2, 3)
    (gradient,) = torch.autograd.grad(total(model.layer, x), model.layer.weight)
    expected = model.layer.weight.detach() - gradient
    poptorch.trainingModel(model, optimizer=torch.optim.SGD(model.parameters(), lr=1))(x)
    assert_close(model.layer.weight.detach(), expected)


def test_anchors_have_each_micro_batchs_gradient_and_the_updated_weight(poptorch):
    model, x = Applying(lambda self, x: F.mse_loss(self.layer(x), x)), torch.randn(4, 3)
    gradients = [torch.autograd.grad(model(part), model.layer.bias)[0] for part in x.split(2)]
    updated = model.layer.bias.detach() - sum(gradients) / 2
    options = poptorch.Options()
    options.Training.gradientAccumulation(2)
    options.anchorTensor("gradient", "Gradient___layer.bias", poptorch.OutputMode.All)
    options.anchorTensor("updated", "UpdatedVar___layer.bias")
    options.anchorTensor("activation", "layer/MatMul:0")
    executor = poptorch.trainingModel(model, options, torch.optim.SGD(model.parameters(), lr=1))
    executor(x)
    assert_close(executor.getAnchoredTensor("gradient"), torch.cat(gradients))
    assert_close(executor.getAnchoredTensor("updated"), updated)
    assert "Gradient___layer.bias" in executor.getTensorNames()
    with pytest.raises(NotImplementedError, match="no value for layer/MatMul:0"):
        executor.getAnchoredTensor("activation")


@pytest.mark.parametrize(("arrangement", "rows"), [("Consecutive", [0, 0, 1, 1]), ("Orthogonal", [0, 1, 0, 1])])
def test_each_group_of_replicas_trains_its_own_row(arrangement, rows, poptorch):
    model = Applying(lambda self, x: poptorch.identity_loss(x * self.layer.bias, "sum"))
    model.layer.bias, x = nn.Parameter(torch.tensor([[1.0], [10.0]])), torch.tensor([1.0, 2, 4, 8])
    options = poptorch.Options().replicationFactor(4)
    executor = poptorch.trainingModel(model, options, torch.optim.SGD(model.parameters(), lr=4))
    executor.per_replica_params["layer.bias"] = poptorch.CommGroupType[arrangement], 2, None
    before = model.layer.bias.detach().flatten().clone()
    assert_close(executor(x), x * before[rows])
    assert_close(model.layer.bias.detach().flatten(), before.index_add(0, torch.tensor(rows), -x))


def test_sixty_four_bits_are_narrowed(poptorch):
    model = Applying(lambda self, x, n: (self.layer(x.double()), x + 1e-12 - x, n // 2)).double()
    y, lost, half = poptorch.inferenceModel(model)(torch.ones(1, 3).double(), torch.tensor([2**32 + 6]))
    assert_close(y, model.layer(torch.ones(1, 3).double()).float())
    assert not lost.any()
    assert_close(half, torch.tensor([3], dtype=torch.int32))


class Mixed(nn.Module):
    """Layers of which torch 2.0.1 has no float16 kernel for the CPU."""

    def __init__(self):
        super().__init__()
        self.embedding, self.convolution, self.norm = (
            nn.Embedding(8, 8),
            nn.Conv1d(4, 4, 3, padding=1),
            nn.BatchNorm1d(4),
        )
        self.layer_norm, self.head = nn.LayerNorm(8), nn.Linear(32, 8)

    def forward(self, tokens, labels):
        x = self.layer_norm(F.gelu(self.norm(self.convolution(self.embedding(tokens)))))
        return F.cross_entropy(self.head(((x @ x.transpose(1, 2)).softmax(-1) @ x).flatten(1)), labels)


@pytest.mark.parametrize("statistics", [torch.float16, torch.float32])
def test_a_half_model_with_int32_labels_follows_the_float_one(statistics, poptorch):
    tokens, models, losses = torch.randint(8, (16, 4), dtype=torch.int32), [Mixed()], []
    models.append(copy.deepcopy(models[0]).half())
    models[1].norm.running_mean, models[1].norm.running_var = (
        torch.zeros(4).to(statistics),
        torch.ones(4).to(statistics),
    )
    for model in models:
        optimizer = poptorch.optim.SGD(model.parameters(), lr=0.05, loss_scaling=128.0)
        executor = poptorch.trainingModel(model, optimizer=optimizer)
        losses.append(torch.stack([executor(tokens, tokens[:, 0]) for _ in range(15)]))
    assert losses[1].dtype == models[1].head.weight.dtype == torch.float16 and losses[1][-1] < losses[1][0] / 2
    assert_close(losses[1].float(), losses[0], atol=0.03, rtol=0.03)
    assert_close(models[1].norm.running_mean.float(), models[0].norm.running_mean.clone(), atol=0.02, rtol=0)


def test_float_weights_take_the_type_of_half_activations(poptorch):
    def forward(self, x):
        y = F.linear(x, self.layer.weight)
        return y, (y + 2048) - 2048

    model = Applying(forward)
    y, rounded = poptorch.inferenceModel(model)(torch.ones(2, 3).half() / 4)
    assert_close(y, F.linear(torch.ones(2, 3) / 4, model.layer.weight).half())
    assert y.all() and not rounded.any()


def test_a_model_sees_the_types_that_it_saw_in_the_trace(poptorch):
    model = Applying(lambda self, n: F.one_hot(n.to(n.dtype), 2) * (1 if n.dtype == torch.int32 else -1))
    executor = poptorch.inferenceModel(model)
    assert executor(torch.tensor([1])).tolist() == executor(torch.tensor([1])).tolist() == [[0, 1]]


@pytest.mark.parametrize(("x", "made"), [(0.0, "div has made an infinity"), (-1.0, "sqrt has made NaN"), (1e-5, "mul")])
def test_floating_point_exceptions_stop_at_the_op(x, made, poptorch):
    options = poptorch.Options()
    options.Precision.enableFloatingPointExceptions(True)
    model = Applying(lambda self, x: (torch.div(x + 1, x.sqrt()) * 1000).masked_fill(x > 1, float("-inf")).softmax(0))
    executor = poptorch.inferenceModel(model, options)
    assert executor(torch.tensor([1.0, 2.0]).half()).tolist() == [1, 0]
    with pytest.raises(poptorch.Error, match=made):
        executor(torch.tensor([1.0, x]).half())


@pytest.mark.parametrize(("is_automatic", "size"), [(False, 1e-4), (True, 1e-4), (True, 300.0)])
def test_automatic_loss_scaling_brings_gradients_into_the_range_of_float16(is_automatic, size, poptorch):
    model = Applying(lambda self, x: poptorch.identity_loss(self.layer.bias[0] * x * x, "sum")).half()
    nn.init.zeros_(model.layer.bias)
    options = poptorch.Options()
    options.Training.setAutomaticLossScaling(is_automatic)
    optimizer = poptorch.optim.SGD(model.parameters(), lr=1e-3 / size**2)
    executor, x = poptorch.trainingModel(model, options, optimizer), torch.tensor([size]).half()
    for _ in range(15):
        executor(x)
    before = model.layer.bias[0].item()
    executor(x)
    assert before - model.layer.bias[0].item() == pytest.approx(1e-3 * is_automatic, rel=0.02)
    assert ("lossScaleUpdateFactor" in optimizer.state_dict()["ipu_state"]) == is_automatic


def test_strided_groups_are_every_nth_channel(poptorch):
    model, options, x = nn.GroupNorm(2, 6), poptorch.Options(), torch.randn(3, 6, 2)
    nn.init.normal_(model.weight)
    options._Popart.set("groupNormStridedChannelGrouping", True)
    y = poptorch.inferenceModel(model, options)(x)
    assert_close(y[:, 1::2], F.group_norm(x[:, 1::2], 1, model.weight[1::2].detach()))


def test_many_half_gradients_add_up_without_loss(poptorch):
    model = Applying(lambda self, x: poptorch.identity_loss(x * self.layer.bias[0], "sum")).half()
    nn.init.zeros_(model.layer.bias)
    options = poptorch.Options()
    options.Training.gradientAccumulation(65).accumulationAndReplicationReductionType(poptorch.ReductionType.Sum)
    poptorch.trainingModel(model, options, torch.optim.SGD(model.parameters(), lr=1))(
        torch.tensor([4096] + [1] * 64).half()
    )
    assert model.layer.bias[0] == -4160


def test_loops_branches_and_host_calls(poptorch):
    def on_host(x):
        assert not poptorch.isRunningOnIpu() and x.device.type == "cpu"
        return x + torch.tensor(x.tolist())

    def forward(self, x):
        assert poptorch.isRunningOnIpu() and x.device.type == "ipu"
        (x,) = poptorch.for_loop(3, lambda y: y * 2, [x])
        (y,) = poptorch.cond(x.sum() > 0, lambda y: y + 1, [x], lambda y: y - torch.ones(1, device=y.device), [x])
        return poptorch.CPU(on_host, "twice")(y) + torch.arange(1).to("ipu")

    executor = poptorch.inferenceModel(Applying(forward), poptorch.Options().deviceIterations(2))
    assert executor(torch.tensor([1.0, -1.0])).tolist() == [18, -18]


def test_a_constant_of_the_host_is_moved_when_the_model_asks(poptorch):
    model = Applying(lambda self, x: x * (self.scale if self.scale.device == x.device else self.scale.to(x.device)))
    model.scale = torch.tensor([2.0, 3.0])
    executor = poptorch.inferenceModel(model)
    assert executor(torch.ones(2)).tolist() == [2, 3]
    model.scale += 1
    assert executor(torch.ones(2)).tolist() == [2, 3]


def test_slices_and_prints(poptorch, capsys):
    def forward(self, x, start):
        part = poptorch.ipu_print_tensor(poptorch.dynamic_slice(x, 0, start, 2, 1), "part")
        return poptorch.dynamic_update(x, -part, 0, start, 2)

    assert poptorch.inferenceModel(Applying(forward))(torch.arange(4.0), torch.tensor([1])).tolist() == [0, -1, -2, 3]
    assert capsys.readouterr().err == "part: [1. 2.]\n"


def test_point_searches(poptorch):
    def forward(self, x, y):
        return poptorch.fps(x, [0, 4, 6], 0.5), poptorch.nearest(x, y, [0, 0, 0, 0, 1, 1], [0, 0, 1])

    x, y = torch.tensor([[0.0], [1], [9], [3], [0], [2]]), torch.tensor([[0.0], [5], [20]])
    picked, nearest = poptorch.inferenceModel(Applying(forward))(x, y)
    assert (picked.tolist(), nearest.tolist()) == ([0, 2, 4], [0, 0, 1, 1, 2, 2])


def test_the_beam_search_finds_the_labels_with_the_least_ctc_loss(poptorch):
    log_probs = torch.randn(4, 1, 3).log_softmax(-1)
    labelings = [path for size in range(4) for path in itertools.product((1, 2), repeat=size)]
    losses = {
        path: F.ctc_loss(log_probs, torch.tensor([path]), [4], [len(path)], reduction="sum") for path in labelings
    }
    best = sorted(labelings, key=losses.get)[:2]
    model = Applying(lambda self, *inputs: poptorch.ctc_beam_search_decoder(*inputs, top_paths=2))
    scores, sizes, labels = poptorch.inferenceModel(model)(log_probs, torch.tensor([4]))
    assert [tuple(path[: int(size)].tolist()) for path, size in zip(labels[0], sizes[0])] == best
    assert_close(scores[0], -torch.stack([losses[path] for path in best]))


def test_what_cannot_be_computed_raises(poptorch):
    executor = poptorch.inferenceModel(Applying(lambda self, x: poptorch.custom_op([x], "Cube", "ours", 1, [x])))
    with pytest.raises(NotImplementedError, match="custom op Cube"):
        executor(torch.ones(2))
    executor = poptorch.inferenceModel(nn.ReLU(), poptorch.Options().logCycleCount(True))
    executor(torch.ones(2))
    for method in (executor.cycleCount, executor.getLatency, executor.getPerfCounters):
        with pytest.raises(NotImplementedError, match="no IPU"):
            method()


def test_an_input_that_is_changed_in_place_comes_back_and_no_replica_sees_anothers_change(poptorch):
    options = poptorch.Options().replicationFactor(2).inputReplicaGrouping(2, poptorch.CommGroupType.Consecutive)
    x = torch.zeros(2)
    assert poptorch.inferenceModel(Applying(lambda self, x: x.add_(1) * 2), options)(x).tolist() == [2, 2, 2, 2]
    assert x.tolist() == [1, 1]


def test_a_batch_norm_left_in_training_mode_keeps_its_statistics_in_inference(poptorch):
    model, x = nn.BatchNorm1d(3), torch.randn(4, 3) + 5
    executor = poptorch.inferenceModel(model)
    assert_close(executor(x), F.batch_norm(x, None, None, training=True))
    executor.copyWeightsToHost()
    assert not model.running_mean.any()


def test_recurrent_scripted_and_tied_layers_train_as_in_torch(poptorch):
    def forward(self, x):
        return F.mse_loss(self.tied(self.scripted(self.recurrent(self.layer(x))[0])), x)

    model, x = Applying(forward), torch.randn(2, 2, 3)
    model.recurrent, model.scripted, model.tied = nn.LSTM(3, 3), torch.jit.script(nn.Linear(3, 3)), nn.Linear(3, 3)
    model.tied.weight = model.layer.weight
    gradients = torch.autograd.grad(model(x), list(model.parameters()))
    expected = [weight.detach() - gradient for weight, gradient in zip(model.parameters(), gradients)]
    poptorch.trainingModel(model, poptorch.Options().disableModuleNamescope(), torch.optim.SGD(model.parameters(), 1))(
        x
    )
    assert_close([weight.detach() for weight in model.parameters()], expected)


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_the_callers_gradient_mode_does_not_reach_the_device(context, poptorch):
    model = Applying(lambda self, x: F.mse_loss(self.layer(x), x))
    executor = poptorch.trainingModel(model, optimizer=poptorch.optim.Adam(model.parameters(), lr=0.01))
    with context():
        first = executor(torch.ones(2, 3))
    assert executor(torch.ones(2, 3)) < first
