"""A defaults list gives the options of the config that Hydra itself composes."""

import os

import pytest

from ipuopts import check, load

GROUPS = {
    "ipu/small.yaml": "replicas: 2\ndevice_iterations: 3",
    "ipu/large.yaml": "defaults: [small]\nreplicas: 4",
    "ipu/open.yaml": "replicas: ???",
    "ipu/tight.yaml": "defaults: [{memory: low}]",
    "ipu/late.yaml": "seed: 1\n# @package _global_\nreplicas: 2",
    "ipu/memory/low.yaml": "# @package ipu\nnum_io_tiles: 32",
    "ipu/memory/high.yaml": "# @package ipu\nnum_io_tiles: 64",
    "experiment/big.yaml": "# @package _global_\ndefaults: [{override /ipu: large}]",
    "experiment/none.yaml": "# @package _global_\ndefaults: [{override /ipu: null}]\nreplicas: 8",
    "top.yaml": "replicas: 2",
}
CASES = [
    ("[{ipu: small}, {experiment: big}]", {"replicas": 4, "device_iterations": 3}),
    ("[{ipu: null}, {experiment: big}]", {"replicas": 4, "device_iterations": 3}),
    ("[{ipu: small}, {experiment: none}]", {"replicas": 8}),
    ("[{ipu: tight}, {override ipu/memory: high}]", {"num_io_tiles": 64}),
    ("[{ipu: small}, _self_]\nipu: {replicas: null}", {"device_iterations": 3}),
    ("[{ipu: open}, _self_]\nipu: {replicas: 8}", {"replicas": 8}),
    ("[{ipu: [small, open]}]", {"replicas": 2, "device_iterations": 3}),
    ("[_self_, {ipu: late}]\nreplicas: 8", {"replicas": 8, "seed": 1}),
    ("[top, _self_]\nipu: {replicas: 8}", {"replicas": 2}),
    (
        "[{ipu: small}, {ipu@eval.ipu: small}, {experiment: big}]",
        {"replicas": 4, "device_iterations": 3, "inference.replicas": 2, "inference.device_iterations": 3},
    ),
]


@pytest.fixture(autouse=True)
def groups(write):
    for name, text in GROUPS.items():
        write(text, name)


@pytest.mark.parametrize(("defaults", "options"), CASES)
def test_the_composed_options(defaults, options, write):
    assert dict(load(write(f"defaults: {defaults}")).given) == options


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("defaults", "options"), CASES)
def test_hydra_composes_the_same(defaults, options, write):
    hydra = pytest.importorskip("hydra")
    write(f"defaults: {defaults}", "main.yaml")
    with hydra.initialize_config_dir(os.getcwd(), version_base=None):
        assert dict(load(hydra.compose("main")).given) == options


def test_each_value_is_placed_in_its_own_file(write):
    config = load(write("defaults: [{ipu: large}, _self_]\nipu: {seed: 1}", "main.yaml"))
    places = [str(config.origin(key)) for key in ("device_iterations", "replicas", "seed")]
    assert places == ["ipu/small.yaml:2", "ipu/large.yaml:2", "main.yaml:2"]
    assert config.extra["ipu"] == {"seed": 1}


def test_an_experiment_read_alone_has_what_it_overrides():
    assert load("experiment/big.yaml").replicas == 4


def test_sections_of_two_files_that_disagree_are_alternatives(write):
    found = check(write("defaults: [{ipu@pod4.ipu: small}, {ipu@pod16.ipu: large}]"))
    assert {one.rule for one in found if one.severity == "error"} == {"nested-options"}
