"""What everyday torch code comes to. The verdicts must be the same on the SDK's torch and on a current one."""

import sys

import pytest

import ipuopts

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402
from torch.nn.utils import rnn  # noqa: E402

from ipuopts.model import ops  # noqa: E402

X = torch.ones(2, 4)
IMAGES = torch.ones(2, 3, 10, 10)
STEPS = torch.ones(5, 2, 4)
TOKENS = torch.ones(2, 3, dtype=torch.long)
ON_CPU = torch.ones(4, 4)


class Model(nn.Module):
    """`body(part, x)` for a forward method."""

    def __init__(self, body, part=None):
        super().__init__()
        self.body, self.part = body, nn.Linear(4, 4) if part is None else part

    def forward(self, x):
        return self.body(self.part, x)


def findings(model, inputs=X, mode="inference", **config):
    found = ipuopts.check_model(model, inputs, {"tuning": "none", **config}, mode)
    return [one for one in found if one.severity != "note"]


def packed(layer, x):
    return layer(rnn.pack_padded_sequence(x, [5, 3]))[1]


def assigned_through_a_mask(layer, x):
    result = layer(x)
    result[result > 0] = 0
    return result


def narrowed_after_its_block(x):
    with ops.Block(ipu_id=0):
        best = x.argmax(1)
    return best.int()


def assigned_to_a_strided_column(layer, x):
    result = layer(x)
    result[::2, 0] = x[:1, 1]
    return result


def serialized(mode, *factor):
    return lambda x: ops.serializedMatMul(x, torch.ones(4, 3), ops.MatMulSerializationMode[mode], *factor)


FINE = {
    "a cast that an IPU has made already": (narrowed_after_its_block, X),
    "an update of int64 by int32": (lambda x: ops.dynamic_update(x, x.int()[:1], 0, x.argmax(), 1), TOKENS),
    "an upsampled constant": (lambda x: x + F.interpolate(torch.ones(1, 2, 2), 4, mode="linear"), X),
    "a keyword after *args": (lambda *args, scale=2: args[0] * scale, X),
    "serialized rows": (serialized("InputChannels", 2), X),
    "serialized sums": (serialized("ReducingDim", 4), X),
    "serialized columns": (serialized("OutputChannels", 3), X),
    "no serialization": (serialized("Disabled"), X),
    "a loop after a loop": (lambda x: ops.for_loop(2, torch.sin, ops.for_loop(2, torch.cos, [x])), X),
    "norms without weights": (nn.Sequential(nn.InstanceNorm2d(3), nn.GroupNorm(1, 3, affine=False)), IMAGES),
    "a CNN": (
        nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(2)),
        IMAGES,
    ),
    "half images for float weights": (nn.Conv2d(3, 4, 3, bias=False), IMAGES.half()),
    "an input with a gradient": (nn.Linear(4, 4), X.clone().requires_grad_()),
    "area interpolation": (nn.Upsample(size=5, mode="area"), IMAGES),
    "a masked transformer": (
        Model(
            lambda layer, x: layer(x, x, tgt_mask=torch.ones(2, 2).triu(1).bool()),
            nn.Transformer(4, 2, 1, 1, 8, batch_first=True),
        ),
        STEPS,
    ),
    "a packed sequence": (Model(packed, nn.GRU(4, 3)), STEPS),
    "bags of one length": (nn.EmbeddingBag(5, 3), TOKENS),
    "assignment through a mask": (Model(assigned_through_a_mask), X),
    "a view of a transpose": (lambda x: x.t().view(-1), X),
    "a constant that is moved": (lambda x: x @ ON_CPU.ipu() @ ON_CPU.to(x) @ ON_CPU.type_as(x), X),
    "a constant like an input": (lambda x: x + x.new_ones(2, 4).triu(), X),
    "torch.equal": (lambda x: x if torch.equal(x, x) else x + 1, X),
    "repeats with a size": (lambda x: x.repeat_interleave(2, 1, output_size=8), X),
    "smoothing by the sum": (lambda x: F.cross_entropy(x, x.argmax(1), reduction="sum", label_smoothing=0.1), X),
    "dicts": (lambda batch: {"a": batch["x"] + 1, "b": [batch["y"][0] * 2, None]}, ({"x": X, "y": [X]},)),
}
FAULTY = {
    "a CPU scalar as a filling": ("cpu-tensor-in-graph", lambda x: x.masked_fill(x > 0, ON_CPU[0, 0]), X),
    "a strided column": ("strided-slice-written", Model(assigned_to_a_strided_column), X),
    "a step of 0": ("op-argument-invalid", lambda x: ops.dynamic_slice(x, 1, x.argmax(), 2, 0), X),
    "an op whose out form has another name": ("op-unsupported", lambda x: torch.linalg.svdvals(x), X),
    "a bias alone": ("norm-needs-weight-and-bias", lambda x: F.group_norm(x, 2, bias=torch.ones(4)), X),
    "no factor": ("matmul-serialization-factor", serialized("ReducingDim"), X),
    "a factor of another dimension": ("matmul-serialization-factor", serialized("InputChannels", 4), X),
    "an RNN in two directions": ("recurrent-layer-unrolled", nn.RNN(4, 3, bidirectional=True), STEPS),
    "a layer that is no submodule": ("cpu-tensor-in-graph", Model(lambda _, x: F.linear(x, ON_CPU)), X),
    "a CPU table": ("cpu-tensor-in-graph", lambda x: ON_CPU[x], TOKENS),
    "a CPU index": ("cpu-tensor-in-graph", lambda x: x[:, TOKENS[0]], X),
    "a CPU scalar": ("cpu-tensor-in-graph", lambda x: torch.where(x > 0, x, ON_CPU[0, 0]), X),
    "a CPU state": ("cpu-tensor-in-graph", Model(lambda layer, x: layer(x, X[None]), nn.GRU(4, 4)), STEPS),
    "a legacy cast": ("move-to-cpu-in-forward", lambda x: x.type(torch.LongTensor), X),
    "a tensor as an index": ("value-read-on-host", lambda x: x[x.argmax()], X),
    "printing a tensor": ("value-read-on-host", lambda x: x + len(str(x)), X),
    "a formatted loss": ("value-read-on-host", lambda x: f"{x.sum():.3f}", X),
    "a list of tensors": ("value-read-on-host", lambda x: torch.tensor([x.sum(), x.mean()]), X),
    "allclose": ("value-read-on-host", lambda x: torch.allclose(x, x), X),
    "a cumulative average": ("value-read-on-host", nn.BatchNorm1d(4, momentum=None), X),
    "unique": ("dynamic-output-shape", lambda x: x.unique(), X),
    "repeats": ("dynamic-output-shape", lambda x: x.repeat_interleave(2, 1), X),
    "smoothing": ("dynamic-output-shape", lambda x: F.cross_entropy(x, x.argmax(1), label_smoothing=0.1), X),
    "VGG's pool": ("adaptive-pool-not-divisible", nn.AdaptiveAvgPool2d(7), IMAGES),
    "corners": ("upsample-mode-unsupported", nn.Upsample(scale_factor=2, mode="bicubic", align_corners=True), IMAGES),
    "a divisor": ("op-argument-ignored", nn.AvgPool2d(2, divisor_override=1), IMAGES),
    "padded bags": ("embedding-option-unsupported", nn.EmbeddingBag(5, 3, padding_idx=0), TOKENS),
    "offsets": ("embedding-option-unsupported", nn.EmbeddingBag(5, 3), tuple(TOKENS)),
    "random numbers": ("triu-not-constant", lambda x: x + torch.rand(2, 4).triu(), X),
    "bfloat16": ("input-dtype-unsupported", lambda x: x.bfloat16().float(), X),
    "an exit": ("model-not-traced", lambda x: sys.exit(0), X),
}


@pytest.mark.parametrize(("model", "inputs"), FINE.values(), ids=FINE)
def test_what_compiles(model, inputs):
    assert findings(model, inputs) == []


@pytest.mark.parametrize(("rule", "model", "inputs"), FAULTY.values(), ids=FAULTY)
def test_what_does_not(rule, model, inputs):
    assert [(one.rule, one.file) for one in findings(model, inputs)] == [(rule, __file__)]


@pytest.mark.parametrize("read", [lambda weight: weight, lambda weight: weight.data, lambda weight: weight.detach().T])
def test_a_weight_on_two_ipus_however_it_is_read(read):
    def body(layer, x):
        x = layer(x)
        with ops.Block(ipu_id=1):
            return x @ read(layer.weight)

    assert [one.rule for one in findings(Model(body), device_iterations=2)] == ["weight-on-two-ipus"]


def test_a_constant_weight_may_be_on_two_ipus():
    def body(layer, x):
        x = layer(x)
        with ops.Block(ipu_id=1):
            return layer(x)

    found = findings(Model(body), device_iterations=2, popart={"constantWeights": True})
    assert [one.rule for one in found] == ["constant-weights-in-inference"]


@pytest.mark.parametrize(
    ("name", "said"), [("used", []), ("unused", ["forward does not use"]), ("model.used", ["no floating-point buffer"])]
)
def test_an_updatable_buffer_is_in_the_graph_under_its_own_name(name, said):
    model = Model(lambda layer, x: F.mse_loss(layer(x) + model.used, x))
    model.register_buffer("used", torch.ones(4))
    model.register_buffer("unused", torch.ones(4))
    found = findings(model, mode="train", popart={"updatableNamedBuffers": [name]})
    assert [text for one in found for text in said if text in one.message] == said
    assert len(found) == len(said)


def test_a_tensor_like_a_weight_does_not_read_the_weight():
    def body(layer, x):
        x = layer(x)
        with ops.Block(ipu_id=1):
            return x + torch.zeros_like(layer.bias)

    assert findings(Model(body), device_iterations=2) == []


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (lambda layer, x: F.cross_entropy(layer(x), x), "cross_entropy with probabilities for targets"),
        (lambda layer, x: F.multilabel_soft_margin_loss(layer(x), x), "does not take multilabel_soft_margin_loss"),
        (lambda layer, x: None, "forward returns no tensor"),
    ],
)
def test_no_loss_names_its_cause(body, said):
    [found] = findings(Model(body), mode="train")
    assert found.rule == "no-loss"
    assert said in found.message


def test_a_finding_in_a_library_names_the_users_line_the_module_and_the_librarys_line():
    library = {}
    exec(compile("def read(_, x):\n    return x.cpu()", "/env/site-packages/vision/layers.py", "exec"), library)
    layers = nn.Sequential(Model(library["read"]), Model(library["read"]))
    [found] = findings(Model(lambda part, x: part(x), layers))
    assert (found.file, found.line) == (__file__, Model.forward.__code__.co_firstlineno + 1)
    assert found.details == ("in the module part.0, at vision/layers.py:2",)


@pytest.mark.filterwarnings("ignore:Lazy modules")
def test_a_lazy_layer_is_not_checked_and_stays_lazy():
    layer = nn.LazyLinear(2)
    [found] = findings(layer)
    assert (found.rule, layer.has_uninitialized_params()) == ("model-not-traced", True)


def test_the_inputs_are_judged_even_if_forward_fails_on_them():
    assert [one.rule for one in findings(nn.Linear(4, 4), torch.ones(2, 0))] == [
        "zero-sized-tensor",
        "model-not-traced",
    ]


def test_ignoring_the_refusal_that_stopped_forward_is_no_pass():
    found = findings(lambda x: x.sum().item(), ignore=["value-read-on-host"])
    assert [one.rule for one in found] == ["model-not-traced"]
