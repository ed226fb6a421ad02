"""PopTorch's ops with no trace running, and the models that real PopTorch has marked."""

import collections
import copy
import pickle

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

from ipuopts.model import ops  # noqa: E402
from ipuopts.model.ops.blocks import block_of  # noqa: E402
from ipuopts.model.ops.structure import map_tensors, tensors_in  # noqa: E402
from ipuopts.trace.checking import check_model  # noqa: E402
from ipuopts.trace.tracing import trace_model  # noqa: E402

X = torch.arange(8.0).reshape(2, 4)
START = torch.tensor([1])


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda x: ops.identity_loss(x, "sum"), X.sum()),
        (lambda x: ops.identity_loss(x, "mean"), X.mean()),
        (lambda x: ops.identity_loss(x, "none"), X),
        (lambda x: ops.recomputationCheckpoint(x), X),
        (lambda x: ops.recomputationCheckpoint([x, x + 1])[1], X + 1),
        (lambda x: ops.nop(ops.ipu_print_tensor(ops.set_available_memory(x, 0.2), "x")), X),
        (lambda x: ops.serializedMatMul(x, x.t(), ops.MatMulSerializationMode.ReducingDim, 2), X @ X.t()),
        (lambda x: ops.set_overlap_for_input({"x": x}, ops.OverlapMode.NoOverlap)["x"], X),
        (lambda x: ops.dynamic_slice(x, 1, START, 2, 1), X[:, 1:3]),
        (lambda x: ops.dynamic_slice(x, -1, START * 0, 4, 2), X[:, ::2]),
        (lambda x: ops.dynamic_update(x, x[:1], 0, START, 1), X[[0, 0]]),
        (lambda x: ops.cond(x.sum() > 0, torch.neg, [x], torch.exp, [x])[0], -X),
        (lambda x: ops.cond(x.sum() < 0, torch.neg, [x], torch.abs, [x])[0], X),
        (lambda x: ops.for_loop(1, torch.neg, [x])[0], -X),
        (lambda x: ops.CPU(torch.neg, "negate")(x), -X),
        (lambda x: ops.custom_op([x], "Op", "com.example", 1, [x[0]])[0], torch.zeros(4)),
        (lambda x: ops.ctc_beam_search_decoder(x[:, None], START, top_paths=3)[2], torch.zeros(1, 3, 2)),
        (lambda x: ops.fps(x.t(), [0, 1, 4]), torch.zeros(3, dtype=torch.int32)),
        (lambda x: ops.nearest(x, x), torch.zeros(2, dtype=torch.int32)),
    ],
)
def test_the_cpu_computes_and_the_trace_agrees_on_the_shape(call, expected):
    assert torch.equal(call(X), expected)
    assert trace_model(call, (X,)).outputs[0].shape == tuple(expected.shape)


def test_a_marked_model_computes_saves_and_learns_as_before():
    plain = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1))
    marked = copy.deepcopy(plain)
    ops.BeginBlock(marked[1], "head", 1)
    marked = pickle.loads(pickle.dumps(marked))
    with ops.Block(ipu_id=0), ops.NameScope("all"), ops.MultiConv().cycleBackOff(0.1):
        ops.identity_loss(ops.recomputationCheckpoint(marked(X)), "sum").backward()
    plain(X).sum().backward()
    assert list(marked.state_dict()) == list(plain.state_dict())
    assert torch.equal(marked[0].weight.grad, plain[0].weight.grad)
    assert (block_of(marked[1]).user_id, block_of(marked[1]).ipu_id) == ("head", 1)
    ops.removeBlocks(marked)
    assert block_of(marked[1]) is None


def test_a_refusal_is_of_poptorchs_kind_and_points_at_the_caller():
    with pytest.raises(ValueError, match="must be a tensor, not int") as refused:
        ops.recomputationCheckpoint(X, 3)
    assert [(found.rule, found.file) for found in refused.value.diagnostics] == [("op-argument-invalid", __file__)]


def test_nestings_keep_their_types():
    class Box:
        def __init__(self, tensor):
            self.tensor = tensor

    class Parser(ops.ICustomArgParser):
        def yieldTensors(self, struct):
            yield struct.tensor

        def reconstruct(self, original_structure, tensor_iterator):
            return Box(next(tensor_iterator))

    Pair = collections.namedtuple("Pair", "left right")
    nested = collections.OrderedDict(pair=Pair(X, [Box(X), "text"]))
    assert len(tensors_in(nested)) == 1
    ops.registerCustomArgParser(Box, Parser())
    try:
        assert len(tensors_in(nested)) == 2
        sizes = map_tensors(nested, len)
    finally:
        ops.registerCustomArgParser(Box, None)
    assert (type(sizes), sizes["pair"].left, sizes["pair"].right[0].tensor) == (collections.OrderedDict, 2, 2)


class Marked(nn.Module):
    """Uses the blocks and ops of `library`, which is ours or PopTorch."""

    def __init__(self, library):
        super().__init__()
        self.first, self.second = nn.Conv1d(2, 2, 1), library.BeginBlock(nn.Linear(4, 4), ipu_id=1)
        self.library, self.host = library, library.CPU(torch.neg, "negate")

    def forward(self, x):
        library = self.library
        x = library.set_overlap_for_input(x, library.OverlapMode.NoOverlap)
        with library.MultiConv(), library.NameScope("convolutions"):
            x = self.first(x)
        x = library.recomputationCheckpoint(self.second(x))
        with library.Block("last", ipu_id=0):
            [x] = library.for_loop(2, torch.exp, [self.host(x)])
            [x] = library.cond(x.sum() > 0, torch.neg, [x], torch.abs, [x])
            [x] = library.custom_op([x], "Op", "com.example", 1, [x], attributes={"limit": 1e300})
            return library.identity_loss(library.dynamic_slice(x, 1, x.argmax(), 2, 1), "mean")


@pytest.mark.sdk
def test_real_poptorchs_marks_trace_like_ours():
    import poptorch

    def outline(model):
        trace = trace_model(model, (X,))
        return [(op.name, op.ipu, op.block.stage) for op in trace.ops if op.name != "clone"], trace.stage_ipus

    model, core = Marked(poptorch), torch.ops.poptorch
    assert outline(model) == outline(Marked(ops))
    assert outline(model)[1] == [0, 1, 0]
    found = check_model(model, X, poptorch.Options(), "inference")
    assert {"pipeline-iterations-too-small", "custom-attribute-range"} <= {one.rule for one in found}
    assert torch.ops.poptorch is core
    assert poptorch.Block._stages_manager is None
    assert not poptorch.isRunningOnIpu()
    assert repr(list(model.second._forward_pre_hooks.values())) == "[BeginBlock(user_id=None, ipu_id=1)]"


@pytest.mark.sdk
def test_what_real_poptorchs_python_refuses_is_a_refusal():
    import poptorch

    [found] = check_model(lambda x: poptorch.for_loop(2, torch.relu, x), X, poptorch.Options(), "inference")
    assert (found.rule, found.file) == ("op-argument-invalid", __file__)
    assert "list of tensors" in found.message
