"""What the trace adds to the bound: order of execution, the model's own blocks, activations and compute."""

import pytest

import ipuopts

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

from ipuopts.model import ops  # noqa: E402

WIDTH, BATCH = 8, 2
ROW = BATCH * WIDTH * 4  # the bytes of one activation
X = torch.zeros(BATCH, WIDTH)
TRAIN = {"gradient_accumulation": 16, "micro_batch_size": BATCH}


def block():
    return nn.Sequential(nn.Linear(WIDTH, WIDTH, bias=False), nn.ReLU(), nn.Linear(WIDTH, WIDTH, bias=False))


class Net(nn.Module):
    """Its head is declared first and runs last, and `spare` never runs."""

    def __init__(self, depth=6):
        super().__init__()
        self.head = nn.Linear(WIDTH, 1, bias=False)
        self.spare = nn.Linear(100, 100, bias=False)
        self.blocks = nn.ModuleList(block() for _ in range(depth))

    def forward(self, x):
        for layer in self.blocks:
            x = layer(x)
        return ops.identity_loss(self.head(x), "sum")


class Tied(nn.Module):
    def __init__(self, is_functional=False):
        super().__init__()
        self.embedding, self.is_functional = nn.Embedding(10, WIDTH), is_functional
        self.blocks = nn.ModuleList(block() for _ in range(4))
        self.head = nn.Linear(WIDTH, 10, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, tokens):
        x = self.embedding(tokens)
        for layer in self.blocks:
            x = layer(x)
        return ops.identity_loss(x @ self.embedding.weight.t() if self.is_functional else self.head(x), "sum")


def terms(model, term, inputs=X, **config):
    return [getattr(load, term) for load in ipuopts.memory_bound(model, inputs, {**TRAIN, **config}).ipus]


def kept(model, **config):
    return [load.activations - load.one_op for load in ipuopts.memory_bound(model, X, {**TRAIN, **config}).ipus]


def test_order_is_that_of_execution_and_unused_parameters_are_dropped():
    bound = ipuopts.memory_bound(Net(), X, {**TRAIN, "layers_per_ipu": [2, 4]})
    assert [load.parameters for load in bound.ipus] == [256, 520]
    assert [load.multiply_adds for load in bound.ipus] == [BATCH * 256, BATCH * 520]
    assert "does not use 10,000 of the parameters" in str(bound) and bound.warnings == []
    assert terms(Net(), "parameters", pipeline_splits=["blocks.1", "head"]) == [128, 640, 8]
    with pytest.raises(ipuopts.ConfigError, match="the model runs it before"):
        terms(Net(), "parameters", pipeline_splits=["head", "blocks.1"])


@pytest.mark.parametrize("layout", [{}, {"ipus_per_replica": 2}, {"layers_per_ipu": [12, 12]}])
@pytest.mark.parametrize("inputs", [X, None], ids=["traced", "declared"])
def test_the_models_own_blocks_win(layout, inputs):
    model = nn.Sequential(*(block() for _ in range(24)))
    ops.BeginBlock(model[22], ipu_id=1)
    assert terms(model, "parameters", inputs, **layout) == [22 * 128, 2 * 128]
    bound = ipuopts.memory_bound(model, inputs, {**TRAIN, **layout}, suggest=True)
    assert bound.best_split["layers_per_ipu"] == [12, 12] and "in place of the model's own blocks" in str(bound)


def test_a_model_that_cannot_be_traced_is_said_to_be():
    bound = ipuopts.memory_bound(Net(), torch.zeros(2, 3), {**TRAIN, "layers_per_ipu": [2, 4]})
    assert "could not be traced" in bound.warnings[0] and not bound.to_dict()["traced"]
    assert [(load.parameters, load.activations) for load in bound.ipus] == [(10_264, 0), (512, 0)]


@pytest.mark.parametrize(
    ("config", "rows"),
    [
        ({"layers_per_ipu": [2, 2, 2]}, [5, 3, 0]),
        ({"layers_per_ipu": [2, 2, 2], "checkpoint_modules": ["<layers>"]}, [10, 6, 2]),
        ({"layers_per_ipu": [3, 3], "stage_ipus": [0, 1, 0]}, [5, 3]),
        ({"layers_per_ipu": [2, 2, 2], "stage_ipus": [0, 0, 1]}, [3, 0]),
        ({"layers_per_ipu": [2, 2, 2], "precision": "16.16"}, [2.5, 1.5, 0]),
        ({"layers_per_ipu": [3, 3], "popart.autoRecomputation": "None"}, [18, 7]),
        ({"layers_per_ipu": [3, 3], "execution": "sharded"}, [6, 7]),
        ({}, [13]),
        ({"recompute_mode": "manual", "checkpoint_modules": ["blocks.[135]"]}, [2]),
        ({"recompute_mode": "auto"}, [0]),
        ({"activation_location.on_chip": False}, [0]),
        ({"popart.batchSerializationSettings.factor": 2}, [0]),
        ({"layers_per_ipu": [3, 3], "popart.enableExplicitIR": True}, [0, 0]),
        ({"layers_per_ipu": [3, 3], "mode": "inference"}, [0, 0]),
    ],
    ids=str,
)
def test_activations_in_rows(config, rows):
    assert kept(Net(), **config) == [count * ROW for count in rows]


def test_frozen_stages_keep_no_activations_or_state():
    model = Net()
    model.blocks[:2].requires_grad_(False)
    assert kept(model, layers_per_ipu=[2, 2, 2]) == [0, 3 * ROW, 0]
    model = Net()
    model.blocks[1].register_forward_hook(lambda module, inputs, output: output.detach())
    assert kept(model, layers_per_ipu=[2, 2, 2]) == [0, 3 * ROW, 0]


def test_what_may_be_a_view_on_an_ipu_counts_once():
    class Dense(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(WIDTH, WIDTH), nn.Linear(2 * WIDTH, 1)

        def forward(self, x):
            return self.second(torch.cat([x.clone(), self.first(x)], 1))

    assert kept(Dense()) == [2 * ROW]


@pytest.mark.parametrize(
    ("model", "shape", "expected"),
    [
        (nn.Conv2d(4, 6, 3, stride=2, groups=2), (1, 4, 9, 9), 6 * 4 * 4 * 2 * 9),
        (nn.ConvTranspose2d(4, 6, 2, stride=2), (1, 4, 3, 3), 4 * 3 * 3 * 6 * 4),
        (nn.LSTM(4, 5), (7, 2, 4), 7 * 2 * 4 * 5 * (4 + 5)),
        (nn.TransformerEncoderLayer(8, 2, 16), (5, 1, 8), 5 * (4 * 64 + 2 * 128) + 2 * 5 * 5 * 8),
    ],
    ids=lambda value: type(value).__name__,
)
def test_multiply_adds(model, shape, expected):
    assert terms(model, "multiply_adds", torch.zeros(shape)) == [expected]


@pytest.mark.parametrize(
    "layout",
    [
        {"layers_per_ipu": [1, "auto", "auto"], "checkpoint_modules": ["<layers>"]},
        {"layers_per_ipu": [0, 6], "stage_ipus": [0, 1, 0], "checkpoint_modules": ["blocks.*.0"]},
        {"pipeline_splits": ["blocks.2.2", "head"], "stage_ipus": [1, 0, 1]},
        {"layers_per_ipu": [3, 3], "pinned_modules": {"blocks.1.2": 1, "head": 0}},
    ],
    ids=str,
)
def test_the_bound_of_a_config_is_that_of_the_model_that_it_prepares(no_sdk, layout):
    config = {**TRAIN, **layout}
    prepared = ipuopts.memory_bound(ipuopts.prepare_model(Net(), config), X, config)
    assert "the model's own blocks" in str(prepared)
    assert prepared.ipus == ipuopts.memory_bound(Net(), X, config).ipus


@pytest.mark.parametrize("is_functional", [False, True])
@pytest.mark.parametrize("layout", [{"layers_per_ipu": [2, 2]}, {"ipus_per_replica": 2}], ids=str)
def test_a_suggestion_returns_to_a_tied_weight_and_fills_the_longer_pipeline(no_sdk, layout, is_functional):
    config, tokens = {**layout, "gradient_accumulation": 3}, torch.zeros(1, 4, dtype=torch.long)
    changes = ipuopts.memory_bound(Tied(is_functional), tokens, config, suggest=True).best_split
    assert changes == {"layers_per_ipu": [2, 2], "stage_ipus": [0, 1, 0], "gradient_accumulation": 5}
    config.update(changes)
    found = ipuopts.check_model(ipuopts.prepare_model(Tied(is_functional), config), tokens, config)
    assert [one for one in found if one.severity != "note"] == []


def test_names_return_to_a_tied_weight_too():
    tokens = torch.zeros(1, 4, dtype=torch.long)
    changes = ipuopts.memory_bound(Tied(), tokens, {**TRAIN, "pipeline_splits": ["head"]}, suggest=True).best_split
    assert changes["stage_ipus"] == [0, 1, 0] and len(changes["pipeline_splits"]) == 2
    assert ipuopts.memory_bound(Tied(), tokens, {**TRAIN, **changes}).warnings == []


def test_blocks_that_share_a_weight_stay_together():
    model = Net()
    model.blocks[3][0].weight = model.blocks[2][0].weight
    split = ipuopts.memory_bound(model, X, {**TRAIN, "layers_per_ipu": [3, 3]}, suggest=True).best_split
    assert split == {"layers_per_ipu": [4, 2]}


def test_lists_that_run_in_another_order_than_they_are_declared_are_named():
    class Backwards(nn.Module):
        def __init__(self):
            super().__init__()
            self.decoder, self.encoder = nn.Sequential(block(), block()), nn.Sequential(block(), block())

        def forward(self, x):
            return self.decoder(self.encoder(x))

    split = ipuopts.memory_bound(Backwards(), X, {**TRAIN, "layers_per_ipu": [1, 3]}, suggest=True).best_split
    assert split == {"layers_per_ipu": [2, 2], "layer_modules": ["encoder.*", "decoder.*"]}


def test_memory_comes_before_compute_only_where_it_must():
    class Lopsided(nn.Module):
        def __init__(self, rows):
            super().__init__()
            self.table = nn.Embedding(rows, 4096, device="meta")
            self.blocks = nn.Sequential(*(nn.Linear(4096, 4096, bias=False, device="meta") for _ in range(8)))

        def forward(self, tokens):
            return self.blocks(self.table(tokens))

    def split(rows):
        config, tokens = {"layers_per_ipu": [8, 0], "mode": "inference"}, torch.zeros(1, dtype=torch.long)
        return ipuopts.memory_bound(Lopsided(rows), tokens, config, suggest=True).best_split["layers_per_ipu"]

    assert [split(8 * 4096), split(12 * 4096), split(20 * 4096)] == [[4, 4], [2, 6], [0, 8]]


def test_a_name_that_matches_nothing_stops_the_bound_only_if_it_would_move_weights():
    bound = ipuopts.memory_bound(Net(), X, {**TRAIN, "checkpoint_modules": ["block.*"]})
    assert "did you mean blocks.*?" in bound.warnings[0]
    with pytest.raises(ipuopts.ConfigError, match="did you mean head"):
        terms(Net(), "parameters", pinned_modules={"haed": 1})


def test_the_model_is_left_as_it_was():
    model = Net()
    ipuopts.memory_bound(model, X, {**TRAIN, "layers_per_ipu": [3, 3]}, suggest=True)
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())
    assert not model.head.weight.is_meta
