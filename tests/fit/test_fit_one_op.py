"""What one op must hold at once. Each figure follows from PopART's lowering, and none may be too high."""

import random

import pytest

import ipuopts

torch = pytest.importorskip("torch")

import torch.nn.functional as F  # noqa: E402
from torch import nn  # noqa: E402

from ipuopts.model import ops  # noqa: E402

X = torch.zeros(16, 8)
ROW = 16 * 8 * 4  # the bytes of X
SERIAL = ops.MatMulSerializationMode.OutputChannels


class Net(nn.Module):
    """`wide` makes ten times as much as it reads."""

    def __init__(self, body):
        super().__init__()
        self.same, self.wide, self.body = nn.Linear(8, 8, bias=False), nn.Linear(8, 80, bias=False), body

    def forward(self, x):
        return self.body(self, x)


def rows(body, x=X, **config):
    bound = ipuopts.memory_bound(Net(body).to(x.dtype), x, {"mode": "inference", **config})
    assert bound.to_dict()["traced"], bound.warnings
    return max(load.activations for load in bound.ipus) / ROW


def labels(x):
    return x[:, 0].long()


def in_parts(net, x):
    return sum(net.wide(part).sum() for part in x.chunk(4))


def in_place(net, x):
    y = net.wide(x)
    flat = y.flatten()
    y += 1
    return y.flatten() + flat


def residual(net, x):
    y = net.wide(x)
    return y + y.tanh().exp()


CASES = {
    "a product's result, and not its input too": (lambda net, x: net.wide(x), 10),
    "a chain that can work in place": (lambda net, x: F.gelu(net.wide(x)).softmax(-1) * 2, 10),
    "both operands": (lambda net, x: net.wide(x) + net.wide(x.exp()), 20),
    "an operand that is read later": (residual, 20),
    "a broadcast": (lambda net, x: (x[:, None] - x[None]).sum(), 16),
    "equal ops, which are merged": (lambda net, x: net.wide(x) + net.wide(x), 10),
    "an op that changes nothing": (lambda net, x: (y := net.wide(x)) + y * 1, 10),
    "a write in place": (in_place, 10),
    "an expansion": (lambda net, x: x.expand(1000, 16, 8).sum(), 1),
    "a repeat": (lambda net, x: x.repeat(1000, 1).relu(), 1),
    "a pad": (lambda net, x: F.pad(x, (0, 8000)), 1),
    "a concatenation of one tensor": (lambda net, x: torch.cat([x] * 100), 1),
    "a concatenation of two": (lambda net, x: torch.cat([net.wide(x), x], 1), 11),
    "a constant": (lambda net, x: x + torch.ones(1000, 16, 8).sum(0), 1),
    "what comes from weights alone": (lambda net, x: x + (net.wide.weight @ net.wide.weight.t()).sum(), 1),
    "work in parts": (in_parts, 2.5),
    "a serialised product, whose parts are joined": (
        lambda net, x: ops.serializedMatMul(x, net.wide.weight.t(), SERIAL, 4),
        10,
    ),
    "a look-up": (lambda net, x: net.wide.weight.t()[labels(x)], 10),
    "a class loss, with its one-hot tensor": (lambda net, x: F.cross_entropy(net.wide(x), labels(x)), 20),
}


@pytest.mark.parametrize("name", CASES)
def test_in_inference(name):
    body, expected = CASES[name]
    assert rows(body) == pytest.approx(expected, abs=0.2)  # the labels and the sums are the rest


def test_attention_counts_in_the_models_own_type():
    def attend(net, x):
        return F.scaled_dot_product_attention(x[None], x[None], x[None])

    scores = 256 * 256 * 2 / ROW
    assert scores <= rows(attend, torch.zeros(256, 8).half()) < 1.1 * scores


def test_batch_serialisation_leaves_nothing_to_prove():
    assert rows(lambda net, x: net.wide(x), popart={"batchSerializationSettings.factor": 4}) == 0


def test_a_weight_that_is_off_chip_is_fetched_whole():
    assert rows(lambda net, x: net.wide(x[:1]), weight_location={"on_chip": False}) == pytest.approx(5, abs=0.1)


def test_what_is_kept_counts_once_and_lies_beside_the_loss():
    def body(net, x):
        return F.cross_entropy(net.wide(net.same(net.same(x))), labels(x))

    assert rows(body, mode="train") == pytest.approx(2 + 20, abs=1.1)
    assert rows(lambda net, x: ops.identity_loss(net.wide(x) @ net.wide.weight, "sum"), mode="train") == 11


def test_what_is_kept_later_does_not_lie_beside_an_early_op():
    def body(net, x):
        x = net.wide(x.detach()).detach()[:, :8].exp()
        return ops.identity_loss(net.same(net.same(net.same(x))), "sum")

    assert rows(body, mode="train") == 10


def test_an_op_counts_on_its_own_ipu_or_on_some_ipu():
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 80))
    config = {"mode": "inference", "execution": "sharded"}
    placed = ipuopts.memory_bound(model, X, config, pipeline_splits=["1"])
    assert [load.activations for load in placed.ipus] == [ROW, 10 * ROW]
    assert max(load.bytes for load in ipuopts.memory_bound(model, X, config, ipus_per_replica=2).ipus) == 10 * ROW


class Language(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(50_000, 16)
        self.blocks = nn.Sequential(*(nn.Linear(16, 16) for _ in range(2)))
        self.head = nn.Linear(16, 50_000, bias=False)

    def forward(self, tokens):
        logits = self.head(self.blocks(self.embedding(tokens)))
        return F.cross_entropy(logits.flatten(0, 1), tokens.flatten())


LOGITS_LINE = Language.forward.__code__.co_firstlineno + 1


@pytest.mark.parametrize("mode", ["train", "inference"])
def test_logits_that_outgrow_an_ipu_are_named_with_their_line(mode):
    tokens, config = torch.zeros(64, 1024, dtype=torch.long), {"precision": "16.16", "mode": mode}
    bound = ipuopts.memory_bound(Language(), tokens, config)
    largest = bound.to_dict()["largest_tensor"]
    assert (bound.verdict, largest["bytes"]) == ("cannot-fit", 64 * 1024 * 50_000 * 2)
    assert (largest["module"], largest["file"], largest["line"]) == ("head", __file__, LOGITS_LINE)
    assert f"test_fit_one_op.py:{LOGITS_LINE}" in str(bound)
    (found,) = [one for one in ipuopts.check_model(Language().half(), tokens, config, mode) if one.severity == "error"]
    assert (found.rule, found.line) == ("cannot-fit", LOGITS_LINE) and "room for 7% of the activations" in str(found)


def test_a_split_leaves_room_for_the_largest_op():
    with torch.device("meta"):
        blocks = nn.Sequential(*(nn.Linear(4096, 4096, bias=False) for _ in range(12)))
        model = nn.Sequential(blocks, nn.Linear(4096, 8192, bias=False))
    config = {"mode": "inference", "layers_per_ipu": [6, 6], "device_iterations": 2}
    x = torch.empty(14_000, 4096, device="meta")
    bound = ipuopts.memory_bound(model, x, config, suggest=True)
    assert bound.verdict == "cannot-fit"
    assert ipuopts.memory_bound(model, x, config, **bound.best_split).verdict == "not-ruled-out"


def test_the_rule_offers_only_settings_that_are_enough():
    with torch.device("meta"):
        model = Net(lambda net, x: ops.identity_loss(net.same(x), "sum"))
        model.same = nn.Linear(8, 10_000_000, bias=False)

    def fixes(replicas):
        config = {"optimizer": "adam", "replicas": replicas, "mode": "train"}
        (found,) = [one for one in ipuopts.check_model(model, X[:1], config) if one.rule == "cannot-fit"]
        assert "the parameter same.weight" in found.message
        return [key for key in ("enable_optimizer_rts", "offload_optimizer") if key in str(found)]

    assert [fixes(1), fixes(4)] == [["offload_optimizer"], ["enable_optimizer_rts", "offload_optimizer"]]


def test_the_ipu_model_is_only_warned():
    x = torch.empty(20_000, 8, device="meta")
    found = ipuopts.check_model(Net(lambda net, x: x @ x.t()), x, {"use_ipu_model": True}, "inference")
    assert [one.severity for one in found if one.rule == "cannot-fit"] == ["warning"]


def least_peak(program):
    """The fewest live tensors in any order of ops, each of which frees its operands before it writes its result."""
    best = {frozenset([0]): 0}
    for _ in program:
        reached = {}
        for done, peak in best.items():
            for made, read in program.items():
                if made not in done and done.issuperset(read):
                    live = [
                        {value for later in program.keys() - now for value in program[later]} & now
                        for now in (done, done | {made})
                    ]
                    most = max(peak, len(live[0]), len(live[1] | {made}))
                    reached[done | {made}] = min(most, reached.get(done | {made}, most))
        best = reached
    return min(best.values())


@pytest.mark.parametrize("seed", range(4))
def test_no_order_of_a_random_graph_needs_less(seed):
    rng, tight = random.Random(seed), 0
    for _ in range(10):
        program = {made: (made - rng.randint(1, min(made, 2)), rng.randrange(made)) for made in range(1, 9)}
        for made in range(7, 0, -1):  # all leads to the last result
            if not any(made in read for read in program.values()):
                del program[made]

        def body(net, x, program=program):
            values = {0: x}
            for made, (left, right) in program.items():
                values[made] = torch.add(values[left], values[right], alpha=made + 1)
            return values[8]

        bound, least = rows(body), least_peak(program)
        assert bound <= least
        tight += bound == least
    assert tight
