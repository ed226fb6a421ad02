"""A defaults list gives the options of the config that Hydra itself composes."""

import os
import sys

import pytest

from ipuopts import ConfigError, check, load

hydra = pytest.importorskip("hydra")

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
    write(f"defaults: {defaults}", "main.yaml")
    with hydra.initialize_config_dir(os.getcwd(), version_base=None):
        assert dict(load(hydra.compose("main")).given) == options


def test_each_value_is_placed_in_its_own_file(write):
    config = load(write("defaults: [{ipu: large}, _self_]\nipu: {seed: 1}", "main.yaml"))
    places = [str(config.origin(key)) for key in ("device_iterations", "replicas", "seed")]
    assert places == ["ipu/small.yaml:2", "ipu/large.yaml:2", "main.yaml:2"]
    assert config.extra["ipu"] == {"device_iterations": 3, "replicas": 4, "seed": 1}


def test_an_experiment_read_alone_has_what_it_overrides():
    assert load("experiment/big.yaml").replicas == 4


def test_sections_of_two_files_that_disagree_are_alternatives(write):
    found = check(write("defaults: [{ipu@pod4.ipu: small}, {ipu@pod16.ipu: large}]"))
    assert {one.rule for one in found if one.severity == "error"} == {"nested-options"}


def errors(source, **overrides):
    return [(found.rule, found.line) for found in check(source, **overrides) if found.severity == "error"]


def test_references_are_filled_in(write):
    write("name: large", "system/large.yaml")
    config = load(write("defaults: [{system@host: large}, {ipu: '${system@host}'}, _self_]\nn: 7\nseed: ${n}"))
    assert dict(config.given) == {"replicas": 4, "device_iterations": 3, "seed": 7}
    assert errors(write("defaults: [_self_]\nout: ${nowhere}\nreplicas: ${nowhere}")) == [("invalid-value", 3)]


def test_presets_and_hydras_own_choices(write):
    config = load(write("defaults: [{ipu: resnet50}, {optional db: x}, {override hydra/launcher: slurm}]"))
    assert config.to_dict() == load("resnet50").to_dict()
    write("defaults: [{override job_logging: colorlog}]\nrun: {dir: '${now:%Y}'}", "hydra/default.yaml")
    assert load(write("defaults: [_self_, top, {hydra: default}]")).to_dict() == {"replicas": 2}


@pytest.mark.parametrize("item", ["absent", "config", "{ipu: '???'}"])
def test_a_default_that_cannot_be_read_is_an_error(item, write):
    file = write(f"replicas: 2\ndefaults: [{item}, _self_]")
    assert errors(file) == [("unread-defaults", 2)]
    assert load(file, ignore="unread-defaults").replicas == 2


def test_the_other_defaults_are_read_beside_a_missing_one(write):
    assert load(write("defaults: [schema, {ipu: small}]\nignore: unread-defaults")).replicas == 2


def test_a_search_path_gives_folders_and_imports_nothing(write, monkeypatch):
    monkeypatch.syspath_prepend(os.getcwd())
    write("open('ran', 'w')", "its_configs/__init__.py")
    write("replicas: 16", "shared/ipu/huge.yaml")
    config = load(write("defaults: [{ipu: huge}]\nhydra: {searchpath: ['pkg://its_configs', 'file://shared']}"))
    assert (config.replicas, os.path.exists("ran"), "hydra" in config.extra) == (16, False, False)


def test_an_included_file_is_held_to_the_limits(write):
    write("x: !!python/object/apply:pathlib.Path [a]", "tagged.yaml")
    write("a: &a [" + "1," * 200 + "]\nb: [" + "*a," * 200 + "]", "aliased.yaml")
    assert errors(write("replicas: 2\ndefaults: [tagged]")) == [("invalid-syntax", 1)]
    assert errors(write("replicas: 2\ndefaults: [aliased]")) == [("input-too-large", None)]


@pytest.mark.filterwarnings("ignore")
def test_a_running_application_is_not_disturbed(write):
    write("defaults: [{ipu: small}]", "main.yaml")
    with hydra.initialize_config_dir(os.getcwd(), version_base="1.2"):
        assert load(write("defaults: [{ipu: large}]")).replicas == 4
        assert (hydra.compose("main").ipu.replicas, str(hydra.version.getbase())) == (2, "1.2")


def test_without_hydra_the_file_could_not_be_checked(write, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "hydra", None)
    file = write("defaults: [top]\nseed: 1", "conf/main.yaml")
    assert [cli(*argv).status for argv in (["check", file], ["check", "conf"], ["show", file])] == [3, 3, 3]
    with pytest.raises(ConfigError, match="pip install hydra-core"):
        load(file)
    assert load(file, application_keys=["defaults"]).extra == {"defaults": ["top"]}


@pytest.mark.parametrize(
    ("first", "step"),
    [("x", "'${aN}${aN}'"), ("x" * 99_999, "'${aN}${aN}'"), ("1", str(["${aN}"] * 9))],
    ids=["text", "long text", "lists"],
)
def test_references_that_multiply_are_refused(first, step, write, monkeypatch):
    monkeypatch.setattr("ipuopts.sources.composing._MOST_REFERENCES", 200 if len(first) == 1 else 5000)
    chain = "".join(f"a{n + 1}: {step.replace('N', str(n))}\n" for n in range(40))
    with pytest.raises(ConfigError, match="input-too-large"):
        load(write(f"defaults: [_self_]\nreplicas: 2\na0: {first}\n{chain}"))


def test_a_file_calls_none_of_the_programs_resolvers(write, monkeypatch):
    from omegaconf import OmegaConf

    calls = []
    monkeypatch.setenv("REPLICAS", "2")
    OmegaConf.register_new_resolver("noted", lambda text: calls.append(text) or 4)
    try:
        text = "defaults: [_self_]\nreplicas: ${oc.env:REPLICAS}\nx: ${noted:a}\nname: noted\ny: ${${name}:b}\n"
        assert load(write(text)).replicas == 2
        assert errors(write(text + "seed: ${noted:c}")) == [("invalid-value", 6)]
        assert (load(OmegaConf.create({"replicas": "${noted:mine}"})).replicas, set(calls)) == (4, {"mine"})
    finally:
        OmegaConf.clear_resolver("noted")
