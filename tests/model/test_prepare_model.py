"""`prepare_model`, judged by the trace of what it leaves."""

import copy
import io
import itertools
import warnings

import pytest

import ipuopts
from ipuopts.diagnostics import errors_in
from ipuopts.sdk.settings import Settings

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

from ipuopts.model import ops  # noqa: E402
from ipuopts.trace.tracing import trace_model  # noqa: E402

TOKENS = torch.arange(6).view(2, 3)
BATCH = {"gradient_accumulation": 16, "auto_round_ipus": True, "ignore": ["ipus-rounded-up"]}


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        return self.linear(x), None


class Net(nn.Module):
    """Its linear layers run in the order encoder 0 to 2, decoder 0 to 2, norm, head."""

    def __init__(self, is_tied=False):
        super().__init__()
        self.embedding = nn.Embedding(10, 4)
        self.encoder = nn.ModuleList(Block() for _ in range(3))
        self.decoder = nn.ModuleList(Block() for _ in range(3))
        self.norm, self.head = nn.LayerNorm(4), nn.Linear(4, 10)
        if is_tied:
            self.head.weight = self.embedding.weight

    def forward(self, tokens):
        x = self.embedding(tokens)
        for block in (*self.encoder, *self.decoder):
            x = block(x)[0]
        return nn.functional.cross_entropy(self.head(self.norm(x)).flatten(0, 1), tokens.flatten())


def traced(model, config):
    return trace_model(model, (TOKENS,), {}, ipuopts.build_train_options({**BATCH, **config}, backend="offline"))


def ipus(model, config):
    """The IPUs of the embedding, the six blocks, the norm and the head, as digits."""
    by_module = {op.module: op.ipu for op in traced(model, config).ops if op.parameters}
    return "".join(map(str, by_module.values()))


def findings(model, config):
    return [one.rule for one in ipuopts.check_model(model, TOKENS, {**BATCH, **config}) if one.severity != "note"]


def state(model):
    hooks = [(len(module._forward_hooks), len(module._forward_pre_hooks)) for module in model.modules()]
    return hooks, [(name, tensor.dtype) for name, tensor in model.state_dict().items()]


LAYOUTS = [
    ({}, "000000000"),
    ({"layers_per_ipu": [6]}, "000000000"),
    ({"layers_per_ipu": [2, 4]}, "000111111"),
    ({"layers_per_ipu": [0, "auto", "auto", "auto"]}, "011223333"),
    ({"layers_per_ipu": [3, 3, 0]}, "000011122"),
    ({"layers_per_ipu": [2], "ipus_per_replica": 3}, "000112222"),
    ({"layers_per_ipu": [0, 6], "stage_ipus": [0, 1, 0]}, "011111100"),
    ({"layers_per_ipu": [3, 3], "stage_ipus": [1, 0]}, "111100000"),
    ({"layers_per_ipu": [1, 2], "layer_modules": ["decoder.*"]}, "000001111"),
    ({"layers_per_ipu": [3, 3], "pinned_modules": {"head": 0}}, "000011110"),
    ({"layers_per_ipu": [3, 3], "pinned_modules": {"head": 0}, "stage_ipus": [0, 1, 0]}, "000011110"),
    ({"layers_per_ipu": [3, 3], "pinned_modules": {"embedding": 1}, "stage_ipus": [1, 0, 1]}, "100011111"),
    ({"layers_per_ipu": [3, 3], "pinned_modules": {"embedding": 2}}, "200011111"),
    ({"pipeline_splits": ["decoder", "head"]}, "000011112"),
    ({"pipeline_splits": ["encoder/1", "norm"], "stage_ipus": [0, 1, 0]}, "001111100"),
    ({"pipeline_splits": ["decoder"], "pinned_modules": {"head": 0}, "stage_ipus": [0, 1, 0]}, "000011110"),
    ({"pinned_modules": {"decoder.1": 1, "head": 0}}, "000001110"),
    ({"layers_per_ipu": [0, 6], "stage_ipus": [0, 1, 0], "execution": "sharded"}, "011111100"),
]


@pytest.mark.parametrize(("config", "expected"), LAYOUTS, ids=str)
def test_the_ipu_of_each_layer_and_options_that_suit(no_sdk, config, expected):
    model = Net()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert ipuopts.prepare_model(model, {**BATCH, **config}) is model
    assert ipus(model, config) == expected
    assert findings(model, config) == []
    stages = [op.block.stage for op in traced(model, config).ops if op.is_placed]
    assert stages == sorted(stages) or config.get("execution") == "sharded"


@pytest.mark.sdk
@pytest.mark.parametrize(("config", "expected"), LAYOUTS, ids=str)
def test_the_same_with_poptorchs_own_blocks(config, expected):
    model = ipuopts.prepare_model(Net(), {**BATCH, **config}, checkpoint_modules=["<layers>"])
    kinds = {type(hook).__module__ for module in model.modules() for hook in module._forward_pre_hooks.values()}
    assert kinds <= {"poptorch.ops"}
    assert ipus(model, config) == expected
    assert len(traced(model, config).checkpoints) == (3 if "layer_modules" in config else 6)


@pytest.mark.parametrize(
    ("config", "auto_stage"),
    [
        ({"layers_per_ipu": [3, 3]}, 0),
        ({"layers_per_ipu": [3, 3], "stage_ipus": [0, 1, 0]}, 1),
        ({"layers_per_ipu": [3, 3], "stage_ipus": [0, 1, 0], "auto_stage": "same_as_ipu"}, 0),
        ({"layers_per_ipu": [3, 3], "stage_ipus": [0, 1, 0, 1]}, 0),
        ({"stage_ipus": [0, 1, 0]}, 0),
        ({"pinned_modules": {"head": 1}}, 1),
    ],
    ids=str,
)
def test_the_strategy_changes_only_for_a_chain_that_may_return(config, auto_stage):
    options = ipuopts.build_train_options({**BATCH, **config}, backend="offline")
    assert Settings.of(options).poptorch["auto_stage"] == auto_stage


def test_pins_must_be_on_the_stated_stages():
    found = ipuopts.check({**BATCH, "stage_ipus": [0, 1], "pinned_modules": {"head": 2}}, "train")
    assert [one.rule for one in found if one.severity == "error"] == ["layout-conflict"]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["encoder.*"], ["encoder.0", "encoder.1", "encoder.2"]),
        (["decoder", "!decoder.2", "norm"], ["decoder.0", "decoder.1", "norm"]),
        (["<layers>", "!*.[12]"], ["encoder.0", "decoder.0"]),
    ],
)
def test_checkpoints_are_in_the_stage_that_made_them(no_sdk, names, expected):
    config = {"layers_per_ipu": [3, 3], "stage_ipus": [0, 1, 0], "checkpoint_modules": names}
    placed = [op for op in traced(ipuopts.prepare_model(Net(), config), config).ops if op.is_placed]
    marks = [(before, op) for before, op in zip(placed, placed[1:]) if "checkpoint" in op.name]
    assert [op.module for _, op in marks] == expected
    assert all(before.block == op.block for before, op in marks)


def test_an_optimum_config_places_and_checkpoints(no_sdk, write):
    text = '{"layers_per_ipu": [0, -1], "gradient_accumulation_steps": 4, "recompute_checkpoint_every_layer": true}'
    config = ipuopts.load(write(text, "ipu_config.json"))
    model = ipuopts.prepare_model(Net(), config)
    assert (ipus(model, {}), len(traced(model, {}).checkpoints)) == ("011111111", 6)


def test_a_moved_pin_recompiles_and_an_inherited_one_can_be_unset():
    changed = ipuopts.load("gpt2-small", unset=["pinned_modules.wpe"])
    assert changed.pinned_modules == {"lm_head": 0}
    assert [(one.key, one.recompiles) for one in ipuopts.compare("gpt2-small", changed)] == [
        ("pinned_modules.wpe", True)
    ]


def test_show_puts_the_layers_on_the_stages_that_they_fill(cli):
    shown = cli("show", "gpt2-small:infer").out
    assert "IPU 0, over stages 0, 2 and 4: 2 layers" in shown and "IPU 1, over stages 1 and 3: 10 layers" in shown


def test_without_the_sdk_it_computes_as_before_and_can_be_copied(no_sdk):
    plain = Net()
    config = {"layers_per_ipu": [0, 6], "stage_ipus": [0, 1, 0], "checkpoint_modules": ["<layers>"]}
    prepared = ipuopts.prepare_model(copy.deepcopy(plain), config, precision="32.32")
    saved = io.BytesIO()
    torch.save(prepared, saved)
    for model in (copy.deepcopy(prepared), torch.load(io.BytesIO(saved.getvalue()), weights_only=False)):
        assert list(model.state_dict()) == list(plain.state_dict()) and ipus(model, config) == "011111100"
        results = [(one(TOKENS), *torch.autograd.grad(one(TOKENS), list(one.parameters()))) for one in (model, plain)]
        assert all(itertools.starmap(torch.equal, zip(*results)))


def test_half_precision_reaches_weights_and_inputs_and_keeps_ties(no_sdk):
    model = ipuopts.prepare_model(Net(is_tied=True), {"precision": "16.16"})
    assert {one.dtype for one in model.parameters()} == {torch.half} and model.head.weight is model.embedding.weight
    linear = ipuopts.prepare_model(nn.Linear(4, 4), {"precision": "16.16"})
    assert {value.dtype for value in trace_model(linear, (torch.ones(2, 4),)).named("addmm")[0].inputs} == {"float16"}
    assert ipuopts.prepare_model(linear, {"precision": "32.32"})(torch.ones(2, 4)).dtype == torch.float32


def test_float32_weights_under_half_compute_are_refused_with_a_way_out(no_sdk):
    config = {"precision": "16.32", "layers_per_ipu": [3, 3], "ignore": "all"}
    with pytest.raises(ipuopts.ConfigError, match='unset="precision"'):
        ipuopts.prepare_model(Net(), config)
    assert ipus(ipuopts.prepare_model(Net(), config, unset="precision"), {}) == "000011111"


def test_a_second_call_leaves_a_part_that_was_cast_back(no_sdk, recwarn):
    model = ipuopts.prepare_model(Net(), {"precision": "16.16"})
    model.norm.float()
    ipuopts.prepare_model(model, {"precision": "16.16"}, mode="inference")
    assert (model.norm.weight.dtype, model.head.weight.dtype, list(recwarn)) == (torch.float32, torch.half, [])
    assert ipuopts.prepare_model(model.float(), {"precision": "16.16"}).norm.weight.dtype == torch.half


def test_a_finding_on_an_overlapped_input_names_the_cast(no_sdk):
    class Overlapped(nn.Linear):
        def forward(self, x):
            return super().forward(ops.set_overlap_for_input(x, ops.OverlapMode.OverlapDeviceIterationLoop))

    config = {"precision": "16.16", "num_io_tiles": 32, "overlap_io": True}
    model = ipuopts.prepare_model(Overlapped(2, 2), config)
    (found,) = errors_in(ipuopts.check_model(model, torch.ones(1, 2), config, "inference"))
    assert "prepare_model" in found.message and found.fixes == ("feed x as float16, so that it needs no cast",)
    assert errors_in(ipuopts.check_model(model, torch.ones(1, 2).half(), config, "inference")) == []


@pytest.mark.sdk
def test_inputs_under_a_parser_of_real_poptorch_are_cast():
    import poptorch

    class Batch:
        def __init__(self, x):
            self.x = x

    class Parser(poptorch.ICustomArgParser):
        def yieldTensors(self, batch):
            yield batch.x

        def reconstruct(self, batch, tensors):
            return Batch(next(tensors))

    class Reader(nn.Linear):
        def forward(self, batch):
            return batch.x

    poptorch.registerCustomArgParser(Batch, Parser())
    assert ipuopts.prepare_model(Reader(2, 2), {"precision": "16.16"})(Batch(torch.ones(2))).dtype == torch.half


def test_a_second_call_replaces_the_first(no_sdk):
    config = {"layers_per_ipu": [2, 2, 2], "checkpoint_modules": ["<layers>"], "inference": {"layers_per_ipu": [5, 1]}}
    model = ipuopts.prepare_model(Net(), config)
    once = state(model)
    assert ipus(ipuopts.prepare_model(model, config, mode="inference"), {}) == "000000111"
    assert state(ipuopts.prepare_model(model, config)) == once and ipus(model, {}) == "000112222"


def test_names_reach_through_a_wrapper(no_sdk):
    model = ipuopts.prepare_model(nn.Sequential(Net()), {"pipeline_splits": ["decoder.0"]})
    assert ipus(model, {}) == "000011111"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pipeline_splits: [decodr/1]", "did you mean decoder/1?"),
        ("pinned_modules: {lm_head: 0}", "did you mean head?"),
        ("checkpoint_modules: [encoders.*]", "did you mean encoder.*?"),
        ("layer_modules: [zzz]", "its top-level modules are [embedding, encoder, decoder, norm, head]"),
        ("layers_per_ipu: [2, 1]", "places 3 blocks, but the model has 6 blocks in encoder and decoder"),
        ("pipeline_splits: [linear]", "could be any of"),
        ("checkpoint_module: [norm]", "did you mean checkpoint_modules?"),
        ("pinned_modules: [head]", "pinned_modules"),
        ("pinned_modules: {head: first}", "pinned_modules"),
        ("execution_stages: [a, b]\npipeline_splits: [head]", "execution_stages lacks head"),
    ],
)
def test_what_does_not_match_is_an_error_at_its_line_and_changes_nothing(no_sdk, write, text, message):
    model = Net()
    before = state(model)
    with pytest.raises(ipuopts.ConfigError) as raised:
        ipuopts.prepare_model(model, write(f"precision: '16.16'\n{text}\n"))
    assert message in str(raised.value) and "config.yaml:2:" in str(raised.value)
    assert state(model) == before


def test_a_parameter_that_a_module_only_holds_for_its_part_is_no_tie(no_sdk, recwarn):
    head = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    head.bias = head[1].bias
    ipuopts.prepare_model(nn.Sequential(head), {"pipeline_splits": ["0.1"], "gradient_accumulation": 3})
    assert [str(warning.message) for warning in recwarn] == []


def test_a_block_of_the_models_own_is_not_replaced(no_sdk):
    model = Net()
    ops.BeginBlock(model.head, ipu_id=1)
    with pytest.raises(ipuopts.ConfigError, match="removeBlocks"):
        ipuopts.prepare_model(model, {"pipeline_splits": ["head"]})
    assert ipus(ipuopts.prepare_model(model, {"ipus_per_replica": 2}), {}) == "000000001"


@pytest.mark.parametrize(
    ("make", "config", "message"),
    [
        (lambda: nn.Sequential(Net().half(), nn.LayerNorm(1)), {"precision": "16.16"}, "mixes float16 and float32"),
        (Net, {"ipus_per_replica": 4}, "nothing says where their stages start"),
        (lambda: Net(is_tied=True), {"layers_per_ipu": [3, 3]}, "head shares embedding.weight, which is on IPU 0"),
        (Net, {"layers_per_ipu": [3, 3], "pinned_modules": {"head": 0}, "gradient_accumulation": 3}, "has 3 stages"),
        (
            lambda: nn.ModuleDict({"stem": nn.Sequential(Block(), Block()), "body": nn.ModuleList([Net()] * 4)}),
            {"layers_per_ipu": [4]},
            "divides only the 4 blocks in body",
        ),
    ],
)
def test_what_it_cannot_do_it_says(no_sdk, make, config, message):
    with pytest.warns(ipuopts.ConfigWarning) as caught:
        ipuopts.prepare_model(make(), {**BATCH, **config})
    assert [message in str(one.message) for one in caught] == [True] and caught[0].filename == __file__


def test_the_checks_match_names_as_prepare_model_does(no_sdk):
    config = {"layers_per_ipu": [3, 3]}
    model = ipuopts.prepare_model(Net(), config)
    assert findings(model, {**config, "checkpoint_modules": ["encoder.*"]}) == []
    assert findings(model, {**config, "checkpoint_modules": ["encoders.*"]}) == ["layout-differs-from-model"]


def test_the_functions_can_be_imported_without_torch(python):
    names = "MemoryBound, build_dataloader, memory_bound, prepare_model"
    assert python("-c", f"import sys; sys.modules['torch'] = None; from ipuopts import {names}") == (0, "", "")
