"""Building on the meta device, and reading a model's outline."""

import pytest

import ipuopts
from ipuopts.fit.bound import lower_bound
from ipuopts.fit.suggest import suggest
from ipuopts.fit.target import target_of

torch = pytest.importorskip("torch")

from fit_models import Stack  # noqa: E402
from torch import nn  # noqa: E402

from ipuopts.model.skeleton import build_on_meta, outline_of  # noqa: E402


def built(make):
    return build_on_meta(lambda config: (make(), ()), ipuopts.load({}))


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
    assert outline_of(model).tensors() == [(400, size, True, True)]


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
    ("make", "name", "length"),
    [
        (Stack, "blocks", 6),
        (lambda: holder(few=nn.ModuleList(linears(2)), many=nn.Sequential(*linears(3))), "many", 3),
        (lambda: nn.Sequential(nn.Embedding(2, 2), *linears(2), nn.ReLU(), *linears(2), nn.LayerNorm(2)), "", 4),
        (lambda: holder(shared=nn.ModuleList(linears(1) * 5)), "shared", 5),
        (lambda: holder(mixed=nn.ModuleList(m for line in linears(3) for m in (line, nn.LayerNorm(2)))), "mixed", 6),
        (lambda: holder(outer=nn.ModuleList(holder(experts=nn.ModuleList(linears(8))) for _ in range(3))), "outer", 3),
        (lambda: nn.Sequential(nn.Sequential(*linears(1)), nn.Sequential(*linears(4))), "1", 4),
    ],
)
def test_the_longest_list_of_repeated_blocks(make, name, length):
    blocks = outline_of(built(make)).blocks
    assert (blocks.name, blocks.length) == (name, length)


def test_splits_reach_through_a_wrapper_that_adds_the_loss():
    outline = outline_of(built(lambda: holder(model=Stack(), loss=nn.CrossEntropyLoss())))
    for prefix in ("", "model/"):
        bound = lower_bound(outline, target_of(ipuopts.load({"pipeline_splits": [prefix + "blocks/1"]}), "train"))
        assert [load.parameters for load in bound.loads] == [30_000, 101_000]
        assert suggest(bound).split.value == [prefix + "blocks/3"]


def test_a_module_that_refers_to_its_parent_is_read_once():
    model = built(Stack)
    model.head.owner = model
    assert outline_of(model).parameters() == 131_000
