"""Other spellings, objects and paths, and the fixes that come with what could not be read."""

import dataclasses
import os
from argparse import Namespace
from collections import namedtuple
from types import SimpleNamespace

import pytest
import yaml
from records import rules

import ipuopts
from ipuopts import ConfigError, check, load
from ipuopts.config.internal import layer_of, provenance_of
from ipuopts.config.loading import Loader
from ipuopts.diagnostics import fixes_of
from ipuopts.fixes import remove_keys, rename_key, set_key


@pytest.mark.parametrize(
    "key, raw, option, value",
    [
        ("grad_accum", 4, "gradient_accumulation", 4),
        ("anchor_mode", "Final", "output_mode", "final"),
        ("partials_type", "half", "half_partial", True),
        ("partials_type", "float", "half_partial", False),
        ("enable_profile", True, "profile", True),
    ],
)
def test_another_applications_spelling_is_read(key, raw, option, value, write):
    for source in (Namespace(**{key: raw}), write(f"{key}: {raw}")):
        config = load(source)
        assert (dict(config.given), config.extra, config.diagnostics) == ({option: value}, {}, ())


def test_what_is_read_is_not_the_applications_too():
    config = load(Namespace(tuning="none", profile_path=False, data="real"))
    assert (dict(config.given), config.extra) == ({"tuning": "none", "data": "real"}, {})


@pytest.mark.parametrize(
    "key, fix",
    [
        ("eps: 1e-5", "optimizer_eps: 1e-5"),
        ("wd: 0.1", "weight_decay: 0.1"),
        ("beta2: 0.95", "betas: [0.9, 0.95]"),
        ("max_norm: 1", "max_grad_norm: 1"),
        ("accum_steps: 2", "gradient_accumulation: 2"),
        ("pipeline: [4]", "layers_per_ipu: [4]"),
        ("amp: 0.2", "available_memory_proportion: 0.2"),
        ("ipus: 1", "layers_per_ipu: [4]"),
    ],
)
def test_a_warning_ends_when_its_fix_is_applied(key, fix, write):
    base = write(f"replicas: 1\noptimizer: adamw\n{key}", "base.yaml")
    assert rules(base) == ["other-spelling"]
    assert list(Loader().load(base).extra) == [key.partition(":")[0]]
    assert rules(base, **yaml.safe_load(fix)) == []
    assert (
        rules(write(f"extends: base.yaml\n{fix}")) == rules(write(f"optimizer: adamw\n{key}\n{fix}\nreplicas: 1")) == []
    )


@pytest.mark.parametrize(
    "key",
    """local_batch_size duplication_factor patternset macro_batch_size min_grad_norm optimizer_g momentum2 patch_size
    disable_stochastic_rounding use_gradient_accumulation replicate""".split(),
)
def test_another_word_is_no_typo(key, write):
    assert rules(write(f"seed: 1\n{key}: 4")) == []


@pytest.mark.parametrize("key", "eplicas erplicas replicass Replicas replcaition_factor device_iteration".split())
def test_a_slip_is_a_typo(key, write):
    assert rules(write(f"seed: 1\n{key}: 4")) == ["unknown-key-typo"]


class AttributeDict(dict):
    __getattr__ = dict.__getitem__


class GrowingDict(dict):
    def __getattr__(self, name):
        return self.setdefault(name, GrowingDict())


def as_dataclass(**items):
    return dataclasses.make_dataclass("Settings", list(items))(**items)


def as_tuple(**items):
    return namedtuple("Settings", list(items))(**items)


def as_config_dict(**items):
    return pytest.importorskip("ml_collections").ConfigDict(items)


def as_omegaconf(**items):
    return pytest.importorskip("omegaconf").OmegaConf.create(items)


MAKERS = [Namespace, SimpleNamespace, AttributeDict, GrowingDict, as_dataclass, as_tuple, as_config_dict, as_omegaconf]


@pytest.mark.parametrize("make", MAKERS)
def test_nested_objects_act_as_nested_dicts(make):
    def source(make):
        return make(
            inference=make(device_iterations=64),
            popart=make(outlineThreshold=2.0),
            ipu=make(replicas=2, weight_location=make(on_chip=False)),
            model=make(sizes=[[1, 2], [3]]),
            trainer=make(gradient_accumulation=4),
            precision=make(bits=16),
        )

    given = source(make)
    before = repr(given)
    config, of_dicts = (load(one, application_keys=["trainer"]) for one in (given, source(dict)))
    assert config.to_dict() == of_dicts.to_dict()
    assert config.for_mode("inference").device_iterations == 64
    assert rules(given) == rules(source(dict)) == ["nested-options"]
    if make is not as_tuple:
        assert yaml.safe_load(ipuopts.dump(config)) == yaml.safe_load(ipuopts.dump(of_dicts))
    assert repr(given) == before


def test_an_instance_of_any_class_can_be_a_section():
    class Inference:
        device_iterations = 64

    for section in (Inference, Inference()):
        assert load(Namespace(inference=section)).inference == {"device_iterations": 64}
    assert load(Namespace(ipu=Inference())).device_iterations == 64
    assert load(Namespace(ipu_options=ipuopts.offline.Options().deviceIterations(2))).device_iterations == 1


def test_one_unresolvable_value_leaves_its_section_whole():
    source = as_omegaconf(n=4, ipu={"replicas": "${n}", "out": "${nowhere}"}, model={"a": ["???", "${n}"]})
    config = load(source)
    assert (config.replicas, config.extra["model"]) == (4, {"a": ["???", 4]})
    assert rules(as_omegaconf(ipu={"replicas": "${nowhere}"})) == ["invalid-value"]
    assert yaml.safe_load(ipuopts.dump(Namespace(model=source.model)))["application_keys"] == {
        "model": {"a": ["???", 4]}
    }


@pytest.mark.parametrize("word", ["off", "no", "none", "false", "Off"])
def test_a_switch_turns_a_folder_off(word, write):
    write("model_cache_path: a\nprofile_dir: b\nrun_dir: c", "base.yaml")
    config = load(write(f"extends: base.yaml\nmodel_cache_path: {word}\nprofile_dir: {word}\nrun_dir: {word}"))
    assert (config.model_cache_path, config.profile, config.run_dir) == (False, False, "")
    assert load(write(ipuopts.dump(config), "dump.yaml")) == config
    assert rules(config) == []


def test_the_home_folder_expands(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    keys = ["model_cache_path", "profile_dir", "run_dir", "compiler_log_dir", "popart.logDir", "engine_options.a.dir"]
    assert dict(load(dict.fromkeys(keys, "~/x")).given) == dict.fromkeys(keys, "/home/me/x")


@pytest.mark.parametrize("key", ["model_cache_path", "profile_dir", "run_dir", "popart.cachePath"])
def test_an_unresolved_reference_is_no_folder(key, write, cli):
    file = write(f"replicas: 1\n{key}: ${{root}}/x")
    with pytest.raises(ConfigError, match="unresolved-reference"):
        load(file)
    assert key not in load(file, ignore="unresolved-reference").given
    assert cli("check", file).status == 1


def test_extends_follows_a_symlinked_folder(write):
    write("replicas: 2", "real/base.yaml")
    write("replicas: 8", "base.yaml")
    write("extends: ../base.yaml", "real/runs/run.yaml")
    os.symlink("real/runs", "link")
    assert load("link/run.yaml").replicas == 2


BOMBS = {
    "nested": "a: &a [" + "1," * 140 + "]\nb: &b [" + "*a," * 140 + "]\nc: [" + "*b," * 140 + "]",
    "text": "a: &a " + "x" * 2000 + "\nb: [" + "*a," * 1500 + "]",
}


@pytest.mark.parametrize("text", BOMBS.values(), ids=BOMBS)
def test_aliases_are_not_written_out_without_end(text, write):
    file = write(f"replicas: 2\n{text}")
    with pytest.raises(ConfigError, match="aliases repeat"):
        ipuopts.dump(file)
    assert "replicas: 2" in ipuopts.dump(load(file, unset=["a", "b", "c"]))


def test_aliases_do_not_multiply_an_options_value(write):
    text = "a: &a [" + "x," * 40 + "]\nexecution_phases: [" + "*a," * 40 + "]"
    assert rules(write(text)) == ["input-too-large"]


@pytest.mark.parametrize(
    "line, fix",
    [
        ("recompute_mode: atuo", set_key("recompute_mode", "auto")),
        ("optimizer: adamww", set_key("optimizer", "adamw")),
        ("available_memory_proportion: 20", set_key("available_memory_proportion", 0.2)),
        ("available_memory_proportion: [0.1, 30%, 15]", set_key("available_memory_proportion", [0.1, 0.3, 0.15])),
        ("popart: {outlineTreshold: 1}", rename_key("outlineTreshold", "outlineThreshold")),
        ("popart: {autoRecomputation: Standrad}", set_key("popart.autoRecomputation", "Standard")),
        ("optimizer_location: {on_chp: no}", rename_key("on_chp", "on_chip")),
        ("seed: 1", remove_keys("seed")),
        ("system: pod17", None),
        ("available_memory_proportion: 1.5", None),
        ("recompute_mode: always", None),
    ],
)
def test_a_fix_is_data_where_it_is_certain(line, fix, write):
    (found,) = [found for found in check(write(f"seed: 1\n{line}")) if found.severity != "note"]
    assert fixes_of(found) == ((fix,) if fix else ())


def test_what_a_fixer_needs_to_know(write):
    write('{"inference_device_iterations": 2, "seed": 1}', "ipu_config.json")
    file = write("extends: ipu_config.json")
    edited = b"extends: ipu_config.json\nseed: 2\nipu_id: 0"
    loader = Loader({}, None, lambda path: edited if path == file else b'{"seed": 1}')
    config = loader.load(file)
    assert (config.seed, "seed" in layer_of(config).shadowed, "ipu_id" in layer_of(config).shadowed) == (2, True, False)
    assert (provenance_of(config).dialect, provenance_of(load("ipu_config.json")).dialect) == ("native", "optimum")
