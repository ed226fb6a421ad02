"""What a trace records, and that it leaves the model alone."""

import collections
import inspect
import subprocess
import sys

import pytest

from ipuopts import offline

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402

from ipuopts.model import ops  # noqa: E402
from ipuopts.trace.tracing import NotTraced, trace_model  # noqa: E402

X = torch.ones(2, 4)


class Model(nn.Module):
    """Two layers, and `body(model, x)` for a forward method."""

    def __init__(self, body):
        super().__init__()
        self.first, self.second, self.body = nn.Linear(4, 4), nn.Linear(4, 4), body

    def forward(self, x):
        return self.body(self, x)


def traced(body, x=X):
    return trace_model(Model(body), (x,))


def with_strategy(strategy):
    return offline.Options().setExecutionStrategy(strategy)


def five_layers():
    model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(5)))
    for layer, name, ipu in zip(model[1:], "abcd", (0, 1, 1, 0)):
        ops.BeginBlock(layer, name, ipu)
    return model


def listed(first=None, second=None):
    stages = [offline.Stage("a"), offline.Stage("b", "c"), offline.Stage("d")]
    for stage, ipu in zip(stages, (first, second)):
        if ipu is not None:
            stage.ipu(ipu)
    return offline.PipelinedExecution(*stages)


# As PopTorch 3.4's Python layer numbers them.
@pytest.mark.parametrize(
    ("strategy", "stages", "ipus", "merged"),
    [
        (offline.PipelinedExecution(), [0, 0, 1, 1, 0], [0, 0, 1, 1, 0], [0, 1, 0]),
        (offline.ShardedExecution(), [0, 0, 1, 1, 0], [0, 0, 1, 1, 0], [0, 1, 0]),
        (offline.PipelinedExecution(offline.AutoStage.AutoIncrement), [0, 1, 2, 3, 4], [0, 0, 1, 1, 0], [0, 1, 0]),
        (listed(), [0, 0, 1, 1, 2], [0, 0, 1, 1, 0], [0, 1, 0]),
        (listed(3, 2), [0, 0, 1, 1, 2], [0, 3, 2, 2, 0], [0, 3, 2, 0]),
        (offline.SerialPhasedExecution("a", ["b", "c"], "d"), [0, -1, -1, -1, -1], [0, 0, 1, 1, 0], [0, 1, 0]),
    ],
)
def test_each_strategy_numbers_the_blocks(strategy, stages, ipus, merged):
    trace = trace_model(five_layers(), (X,), {}, with_strategy(strategy))
    assert [op.block.stage for op in trace.named("addmm")] == stages
    assert [op.ipu for op in trace.named("addmm")] == ipus
    assert trace.stage_ipus == merged


def test_phases_are_numbered_by_position():
    trace = trace_model(five_layers(), (X,), {}, with_strategy(offline.SerialPhasedExecution("a", ["b", "c"], "d")))
    assert [block.phase for block in trace.blocks[1:]] == [0, 1, 1, 2]


def test_a_phase_counts_once_however_often_it_is_entered():
    def alternating(x):
        for name, ipu in [("a", 0), ("b", 2)] * 2:
            with ops.Block(name, ipu):
                x = x + 1
        return x

    strategy = offline.ParallelPhasedExecution([offline.Stage("a"), offline.Stage("b")])
    trace = trace_model(alternating, (X,), {}, with_strategy(strategy))
    assert [(stage.ipu, len(stage.ops)) for stage in trace.stages] == [(0, 2), (2, 2)]


def test_blocks_without_ipus_start_at_ipu_1_and_a_module_keeps_its_id():
    model = Model(lambda self, x: self.first(self.second(self.first(x))))
    ops.BeginBlock(model.first)
    ops.BeginBlock(model.second)
    trace = trace_model(model, (X,))
    assert [(block.name, block.ipu) for block in trace.blocks] == [("0", 1), ("1", 2), ("0", 1)]
    assert ops.blocks.block_of(model.first).user_id is None


def test_every_form_of_block():
    @ops.BlockFunction("decorated", ipu_id=3)
    def decorated(x):
        return x + 1

    def body(self, x):
        ops.Block.useAutoId()
        with ops.Block(ipu_id=0):
            x = self.first(x)
        ops.Block.start("started", 1)
        return decorated(ops.BeginBlock(torch.relu, "function", 2)(x + 1))

    trace = traced(body)
    assert [(block.name, block.ipu) for block in trace.blocks] == [
        ("0", 0),
        ("started", 1),
        ("function", 2),
        ("decorated", 3),
    ]
    assert [[op.name for op in stage.ops] for stage in trace.stages] == [["t", "addmm"], ["add"], ["relu"], ["add"]]


def test_a_block_without_ops_still_counts_as_a_switch():
    def body(self, x):
        x = self.first(x)
        ops.Block.start("empty", 1)
        ops.Block.start("back", 0)
        return self.second(x)

    assert traced(body).stage_ipus == [0, 1, 0]


def test_an_op_has_its_module_tensors_and_line():
    def body(self, x):
        return self.second(x).half()

    trace = traced(body)
    product = trace.named("addmm")[0]
    assert (product.function, product.module) == ("linear", "second")
    assert product.parameters == ("second.bias", "second.weight")
    assert (product.place.file, product.place.line) == (__file__, inspect.getsourcelines(body)[1] + 1)
    assert product.inputs[1] == trace.inputs[0]
    assert (trace.inputs[0].name, trace.inputs[0].shape, trace.inputs[0].bytes) == ("x", (2, 4), 32)
    assert (trace.outputs[0].dtype, trace.outputs[0].bytes, trace.outputs[0].requires_grad) == ("float16", 16, True)
    assert trace.modules == ("", "second")
    assert len(trace.weights) == 4


def test_tied_weights_are_one_value_that_both_stages_read():
    model = Model(lambda self, x: self.second(self.first(x)))
    model.second.weight = model.first.weight
    ops.BeginBlock(model.second, ipu_id=1)
    first, second = trace_model(model, (X,)).stages
    assert first.parameters == ("first.weight", "first.bias")
    assert second.parameters == ("first.weight", "second.bias")
    assert model.second.weight is model.first.weight


def test_checkpoints_take_no_memory_of_their_own():
    trace = traced(lambda self, x: self.second(ops.recomputationCheckpoint(self.first(x))))
    assert [value.storage for value in trace.checkpoints] == [trace.named("addmm")[0].outputs[0].id]


def test_dead_code_goes_but_a_write_through_a_view_stays():
    def body(self, x):
        self.first(x).exp()
        result = torch.zeros(2, 4)
        result[:, 0] = self.second(x).sum(1)
        return result

    trace = traced(body)
    assert trace.stages[0].parameters == ("second.weight", "second.bias")
    assert [op.name for op in trace.ops if op.writes] == ["copy_"]


@pytest.mark.parametrize(
    ("loss", "count"),
    [
        (lambda y, x: F.l1_loss(y, x), 1),
        (lambda y, x: nn.SmoothL1Loss()(y, x), 1),
        (lambda y, x: F.binary_cross_entropy_with_logits(y, x), 1),
        (lambda y, x: F.cross_entropy(y, x.argmax(1).int()), 1),
        (lambda y, x: F.cross_entropy(y[:, :, None], x.argmax(1, keepdim=True)), 1),
        (lambda y, x: F.ctc_loss(y[:, None], x.long()[:1], [2], [2]), 1),
        (lambda y, x: F.cross_entropy(y, x), 0),  # with probabilities, torch decomposes it to no loss op
        (lambda y, x: (F.mse_loss(y, x), y)[1], 0),
    ],
)
def test_losses(loss, count):
    assert len(traced(lambda self, x: loss(self.first(x), x)).losses) == count


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.median(1)[0],
        lambda x: torch.count_nonzero(x, 1),
        lambda x: F.rrelu(x, training=True),
        lambda x: F.one_hot(x.long(), 3),
        lambda x: torch.bincount(x.long().flatten(), minlength=3),
        lambda x: x.masked_fill(x > 0, 1) + torch.arange(4) + torch.tensor([1.0]) + torch.normal(0.0, 1.0, (4,)),
        lambda x: x[:, [0, 2]],
        lambda x: torch.distributions.Uniform(x, x + 1).sample(),
        lambda x: x + torch.eye(4)[:2].to(x.device),
        lambda x: F.scaled_dot_product_attention(x[None], x[None], x[None]),
    ],
)
def test_shapes_are_those_of_the_cpu(function):
    trace = trace_model(function, (X,))
    assert trace.outputs[0].shape == tuple(function(X).shape)
    assert trace.faults == ()


@pytest.mark.parametrize("layer", [nn.LSTM(4, 3), nn.GRU(4, 3, batch_first=True), nn.RNN(4, 3, 2, bidirectional=True)])
def test_a_recurrent_layer_is_one_op(layer):
    x = torch.ones(5, 2, 4)
    trace = trace_model(layer, (x,))
    assert [value.shape for value in trace.outputs] == [tuple(one.shape) for one in ops.structure.tensors_in(layer(x))]
    assert [len(op.parameters) for op in trace.ops if op.parameters] == [len(list(layer.parameters()))]


def test_half_and_float_may_meet_as_on_an_ipu():
    assert traced(lambda self, x: self.first(x), X.half()).outputs[0].shape == (2, 4)


def test_the_model_sees_an_ipu():
    seen = []

    def body(self, x):
        seen.extend([x.device.type, self.first.weight.is_ipu, ops.isRunningOnIpu()])
        return x + torch.ones(4, device=x.device) + torch.eye(4)[0].to("ipu")

    assert traced(body).faults == ()
    assert seen == ["ipu", True, True]
    assert not ops.isRunningOnIpu()


@pytest.mark.parametrize(
    "read", [lambda x: x.sum().item(), lambda x: x.tolist(), lambda x: int(x.sum()), lambda x: x[: x.long().sum()]]
)
def test_reading_a_value_is_a_refusal(read):
    with pytest.raises(NotTraced) as stop:
        trace_model(read, (X,))
    assert stop.value.diagnostics == [stop.value.refusal]
    assert [found.rule for found in stop.value.diagnostics] == ["value-read-on-host"]


def test_a_cpu_tensors_value_may_be_read():
    limit = torch.tensor(3)
    assert trace_model(lambda x: x[:, : limit.item()], (X,)).outputs[0].shape == (2, 3)


def test_an_op_that_has_no_meta_kernel_gets_its_shape_from_the_cpu():
    trace = trace_model(lambda x: torch.geqrf(x.half()), (X,))
    assert [(value.shape, value.dtype) for value in trace.outputs] == [((2, 4), "float16"), ((2,), "float16")]


class Restless(nn.Module):
    def __init__(self, fails):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout())
        self.calls, self.cache, self.steps, self.fails = 0, {"masks": []}, torch.zeros(1), fails

    def forward(self, x):
        self.calls += 1
        self.steps += torch.rand(1, device="cpu")
        self.cache["masks"].append(x)
        self.extra = nn.Linear(1, 1)
        self.layers[0].weight.data.mul_(2)
        self.layers.eval()
        return self.layers(x.t() if self.fails else x)


@pytest.mark.parametrize("fails", [False, True])
def test_the_model_is_left_as_it_was(fails):
    model = Restless(fails)
    tensors = model.state_dict(keep_vars=True)
    values, generator = {name: one.clone() for name, one in tensors.items()}, torch.get_rng_state()
    if fails:
        with pytest.raises(NotTraced):
            trace_model(model, (X,))
    else:
        first, second = (trace_model(model, (X,)) for _ in range(2))
        assert first.ops == second.ops
    after = model.state_dict(keep_vars=True)
    assert list(after) == list(tensors)
    assert all(after[name] is tensors[name] and torch.equal(after[name], values[name]) for name in after)
    assert (model.calls, model.cache, model.steps.item(), model.layers.training) == (0, {"masks": []}, 0, True)
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())
    assert torch.equal(torch.get_rng_state(), generator)


class Cache:
    table = None


def test_the_users_own_objects_are_left_as_they_were():
    def body(self, x):
        self.cache.table = x
        self.recent[0].append(x)
        return x + 1

    model = Model(body)
    model.cache, model.recent = Cache(), (collections.deque([1], maxlen=1),)
    trace_model(model, (X,))
    assert (model.cache.table, list(model.recent[0])) == (None, [1])


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_torchscript_is_traced_and_keeps_its_weights():
    model = torch.jit.script(nn.Linear(4, 2))
    weight = model.weight.clone()
    assert trace_model(model, (X,)).stages[0].parameters == ("weight", "bias")
    assert torch.equal(model.weight, weight)


def test_a_model_on_meta_and_inputs_by_name():
    with torch.device("meta"):
        model = nn.Bilinear(4, 4, 1)
    trace = trace_model(model, (X,), {"input2": X})
    assert [value.name for value in trace.inputs] == ["input1", "input2"]


def test_a_default_tensor_is_an_input():
    trace = trace_model(lambda x, scale=X, label="text": x * scale, (X,))
    assert ([value.name for value in trace.inputs], trace.faults) == (["x", "scale"], ())


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_callers_gradient_mode_does_not_matter(mode):
    model = Model(lambda self, x: self.first(x)[torch.arange(2), :])
    with mode():
        assert trace_model(model, (X,)).outputs[0].requires_grad


@pytest.mark.parametrize("name", ["BertForMaskedLM", "GPT2LMHeadModel"])
def test_hugging_face_models(name):
    kind = getattr(pytest.importorskip("transformers"), name)
    model = kind(kind.config_class(num_hidden_layers=1, hidden_size=24, vocab_size=32))
    ids = torch.zeros(2, 8, dtype=torch.long)
    trace = trace_model(model, (), {"input_ids": ids, "attention_mask": ids, "labels": ids})
    assert (len(trace.losses), trace.faults) == (1, ())
    assert len(trace.named("bmm")) == 2


def test_the_rules_and_the_types_need_no_torch():
    code = "import sys, ipuopts.rules.every as r; assert 'no-loss' in r.RULES; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
