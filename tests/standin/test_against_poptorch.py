"""The stand-in against the real PopTorch."""

import enum
import importlib
import inspect
import itertools

import pytest

pytestmark = pytest.mark.sdk
# What needs a real executable or a native tensor, and what only PopTorch's own modules call.
LACKING = {"importPoptorchMetadataFromFile", "getIpuTensorId", "accessAttributes", "poptorchAtExit"}
LACKING |= {"registerGeometricCustomArgParsers", "LegacyBeginBlockFn", "module_repr"}
OPTIMIZERS = ["SGD", "Adam", "AdamW", "RMSprop", "LAMB"]


@pytest.fixture
def pair():
    return importlib.import_module("poptorch"), importlib.import_module("ipuopts.standin.packages.poptorch")


def test_it_has_the_public_names(pair):
    real, ours = pair
    own = {name for name, value in vars(real).items() if getattr(value, "__module__", "").startswith("poptorch")}
    assert {name for name in own if name[0] != "_" and not hasattr(ours, name)} <= LACKING
    for name in [name for name in own if isinstance(getattr(real, name), enum.EnumMeta)]:
        assert [(one.name, one.value) for one in getattr(ours, name)] == [
            (one.name, one.value) for one in getattr(real, name)
        ]


def test_the_executor_has_the_public_methods(pair):
    real, ours = pair
    public = [name for name in vars(real.PoplarExecutor) if name[0] != "_"]
    assert [name for name in public if not hasattr(ours.PoplarExecutor, name)] == []


@pytest.mark.parametrize("module", ["", "enums", "ops", "optim", "options"])
def test_no_script_is_blamed_for_a_name_that_the_sdk_has(module, pair):
    from ipuopts.standin.lacking import NotInStandIn, absence

    real, ours = (getattr(package, module) if module else package for package in pair)
    own = [name for name, value in vars(real).items() if getattr(value, "__module__", "").startswith("poptorch")]
    absences = [absence(real.__name__, name) for name in own if not hasattr(ours, name)]
    assert [str(error) for error in absences if not isinstance(error, NotInStandIn)] == []


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizers_take_the_same_arguments_with_the_same_defaults(name, pair):
    import torch

    real, ours = (getattr(module.optim, name)([torch.nn.Parameter(torch.ones(1))], 0.1) for module in pair)
    arguments = list(inspect.signature(type(real)).parameters)[1:]
    assert [*ours._FOR_TORCH.split(), *ours._FOR_THE_IPU] == arguments
    assert ours.defaults == real.defaults
    held = [argument for argument in arguments if hasattr(real, argument)]
    assert [getattr(ours, argument) for argument in held] == [getattr(real, argument) for argument in held]
    assert ours.state_dict() == real.state_dict()


def test_loaders_give_the_same_batch_shapes(pair):
    import torch

    def shapes(module, samples, micro_batch, drop_last, processes):
        options = module.Options().deviceIterations(2).replicationFactor(2)
        options.Distributed.configureProcessId(0, processes)
        loader = module.DataLoader(options, torch.ones(samples, 3), micro_batch, drop_last=drop_last)
        return len(loader), loader.combinedBatchSize, [tuple(batch.shape) for batch in loader]

    for case in itertools.product((48, 49, 71), (1, 3), (True, False), (1, 2, 3)):
        assert shapes(pair[1], *case) == shapes(pair[0], *case), case
