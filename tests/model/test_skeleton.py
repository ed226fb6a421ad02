"""Building on the meta device, and reading a model's outline."""

import pytest

import ipuopts

torch = pytest.importorskip("torch")

from fit_models import ResNet, Stack  # noqa: E402
from torch import nn  # noqa: E402

from ipuopts.model.reading import outline_of  # noqa: E402
from ipuopts.model.skeleton import build_on_meta  # noqa: E402


def built(make):
    return build_on_meta(lambda config: (make(), ()), ipuopts.load({}))[0]


def tied():
    model = nn.Sequential(nn.Embedding(50, 8), nn.Linear(8, 50, bias=False))
    model[1].weight = model[0].weight
    return model


def test_a_trillion_parameters_cost_no_memory():
    assert outline_of(built(lambda: nn.Linear(10**6, 10**6, bias=False))).parameters() == 10**12


@pytest.mark.parametrize(
    ("convert", "size"),
    [
        (lambda model: model.half(), 2),
        (lambda model: model.to(torch.float16), 2),
        (lambda model: model.to("cpu"), 4),
        (lambda model: model.to(device="cpu", dtype=torch.float16), 2),
        (lambda model: model.cpu().double(), 8),
        (lambda model: model.cuda(), 4),
    ],
)
def test_a_converted_model_stays_on_meta_and_stays_tied(convert, size):
    model = built(lambda: convert(tied()))
    assert all(parameter.is_meta for parameter in model.parameters())
    assert outline_of(model).tensors() == [(400, size, True, True, "0.weight")]


def test_a_function_that_reads_tensor_values_still_gets_meta_parameters():
    def make():
        rates = torch.linspace(0, 0.5, 2).tolist()
        shared = nn.Parameter(torch.ones(7))
        model = nn.Sequential(tied(), *map(nn.Dropout, rates))
        model[1].scale = model[2].scale = shared
        return model.half().to("cpu")

    register = nn.Module.register_parameter
    model = built(make)
    assert all(parameter.is_meta for parameter in model.parameters())
    assert outline_of(model).parameters() == 407
    assert nn.Module.register_parameter is register and not torch.ones(1).is_meta


def test_frozen_parameters_are_marked_and_buffers_left_out():
    model = built(lambda: nn.Sequential(nn.Linear(2, 3, bias=False).requires_grad_(False), nn.BatchNorm1d(5)))
    assert [(t.elements, t.is_trainable) for t in outline_of(model).tensors()] == [(6, False), (5, True), (5, True)]


def linears(count):
    return [nn.Linear(2, 2) for _ in range(count)]


def holder(**modules):
    model = nn.Module()
    for name, module in modules.items():
        model.add_module(name, module)
    return model


@pytest.mark.parametrize(
    ("make", "lists"),
    [
        (Stack, {"blocks": 6}),
        (lambda: holder(few=nn.ModuleList(linears(2)), many=nn.Sequential(*linears(3))), {"few": 2, "many": 3}),
        (lambda: nn.Sequential(nn.Embedding(2, 2), *linears(2), nn.ReLU(), *linears(2), nn.LayerNorm(2)), {"": 4}),
        (lambda: holder(shared=nn.ModuleList(linears(1) * 5)), {"shared": 5}),
        (lambda: holder(mixed=nn.ModuleList(m for line in linears(3) for m in (line, nn.LayerNorm(2)))), {"mixed": 6}),
        (
            lambda: holder(outer=nn.ModuleList(holder(experts=nn.ModuleList(linears(8))) for _ in range(3))),
            {"outer": 3},
        ),
        (lambda: nn.Sequential(nn.Sequential(*linears(1)), nn.Sequential(*linears(4))), {"": 2}),
        (ResNet, {"layer1": 3, "layer2": 4, "layer3": 6, "layer4": 3}),
        (lambda: holder(body=Stack(), head=nn.Sequential(*linears(3))), {"body.blocks": 6}),
    ],
)
def test_the_lists_of_repeated_blocks(make, lists):
    assert {blocks[0].rpartition(".")[0]: len(blocks) for blocks in outline_of(built(make)).block_lists} == lists


def test_splits_reach_through_a_wrapper_that_adds_the_loss():
    model = built(lambda: holder(model=Stack(), loss=nn.CrossEntropyLoss()))
    for prefix in ("", "model/"):
        bound = ipuopts.memory_bound(model, None, {"pipeline_splits": [prefix + "blocks/1"]}, suggest=True)
        assert [load.parameters for load in bound.ipus] == [30_000, 101_000]
        assert bound.best_split == {"pipeline_splits": [prefix + "blocks/3"]}


def test_a_module_that_refers_to_its_parent_is_read_once():
    model = built(Stack)
    model.head.owner = model
    assert outline_of(model).parameters() == 131_000
