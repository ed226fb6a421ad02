"""Configs and arguments in checkpoints and copies."""

import copy
import pickle
import sys

import pytest
from conftest import ROOT
from records import build, differences

import ipuopts
from ipuopts.config.catalogue import presets


@pytest.fixture
def torch():
    """torch, with a list of safe classes that is put back afterwards."""
    torch = pytest.importorskip("torch")
    if not hasattr(torch.serialization, "get_unsafe_globals_in_checkpoint"):
        pytest.skip("torch.load takes any class before 2.6")
    before = torch.serialization.get_safe_globals()
    yield torch
    torch.serialization.clear_safe_globals()
    torch.serialization.add_safe_globals(before)


def through_a_checkpoint(torch, value, allowed):
    torch.save(value, "checkpoint.pt")
    torch.serialization.clear_safe_globals()
    with torch.serialization.safe_globals([allowed]):
        return torch.load("checkpoint.pt")


def test_allowing_the_public_class_is_enough(torch, write):
    mine = ipuopts.load(write("replication_factor: 2\namp: 0.2\nschedule: {steps: [30, 60]}"))
    configs = [mine, mine.for_mode("inference"), *presets()]
    assert through_a_checkpoint(torch, configs, ipuopts.Config) == configs
    args = ipuopts.parse_args(argv=["--config", "bert-large", "replicas=2"])
    again = through_a_checkpoint(torch, args, type(args))
    assert (type(again), again, differences(build(args), build(again))) == (ipuopts.ParsedArguments, args, [])
    assert ipuopts.load(again).origin("seed") == ipuopts.load(args).origin("seed")


def test_a_script_that_resumes_allows_nothing_itself(torch):
    torch.serialization.clear_safe_globals()
    ipuopts.parse_args(argv=[])
    released = torch.load(ROOT / "tests" / "saved" / "version-1-two-ranks" / "checkpoint.pt")
    assert (released["args"].epochs, released["config"].global_batch_size) == (3, 64)
    assert ipuopts.load(released["args"]) == released["config"]


def test_a_copy_keeps_the_applications_objects():
    def schedule(step):
        return step

    config = ipuopts.load({"replicas": 2, "schedule": lambda step: step, "log": sys.stderr, "data_": bytearray(1)})
    for twin in (copy.copy(config), copy.deepcopy(config)):
        assert twin == config
        assert (twin.extra["schedule"](3), twin.extra["log"]) == (3, sys.stderr)
    assert copy.deepcopy(config).extra["data_"] is not config.extra["data_"]
    args = ipuopts.parse_args(argv=["--config", "resnet50"])
    args.schedule, args.steps = schedule, [1]
    twin = copy.deepcopy(args)
    assert (ipuopts.load(twin) == ipuopts.load(args), twin.steps is args.steps) == (True, False)
    assert ipuopts.load(copy.copy(args)).origin("seed").label == "preset"


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_every_pickle_protocol(protocol):
    args = ipuopts.parse_args(argv=["--config", "resnet50"])
    for value in (args, ipuopts.load(args), type(args)(replicas=2)):
        assert pickle.loads(pickle.dumps(value, protocol)) == value
