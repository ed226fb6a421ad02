"""Layers, inheritance, spellings and the Config object."""

import argparse
import copy
import pickle
from argparse import Namespace

import pytest
from records import build, rules

import ipuopts
from ipuopts import ConfigError, load
from ipuopts.config.internal import copy_layer, provenance_of

ENTRIES = """\
base: &base
  ipus_per_replica: 4
  seed: &seed 7
  popart: {outlineThreshold: 2, decomposeGradSum: true}
  lr_schedule: cosine
merged:
  <<: *base
  gradient_accumulation: 8
  ipu_id: *seed
extended:
  extends: merged
  popart: {outlineThreshold: 3}
  unset: [seed, lr_schedule]
  inference: {replicas: 2, micro_batch_size: 9}
"""


def test_entries_merges_and_extends(write):
    file = write(ENTRIES)
    config = load(f"{file}:extended")
    assert (config.seed, config.gradient_accumulation, config.extra) == (None, 8, {})
    assert config.popart == {"outlineThreshold": 3.0, "decomposeGradSum": True}
    lines = [config.origin(key).line for key in ("ipus_per_replica", "ipu_id", "popart.outlineThreshold")]
    assert lines == [2, 9, 12]
    assert load(f"{file}:merged").extra == {"lr_schedule": "cosine"}


def test_a_file_of_several_entries_needs_a_name(write):
    with pytest.raises(ConfigError, match="several entries: base, merged, extended"):
        load(write(ENTRIES))
    with pytest.raises(ConfigError, match="did you mean merged"):
        load("config.yaml:mergd")


def test_a_base_is_not_faulted_for_what_it_leaves_unset(write):
    assert rules(write(ENTRIES)) == []
    with pytest.raises(ipuopts.ConfigError, match="at least 7"):
        build("config.yaml:base")
    assert rules(write("a: {ipus_per_replica: 4}\nb: {replicas: 2}")) == ["pipeline-accumulation-too-small"]


def test_one_finding_once(write):
    file = write("a: &a {replicas: 3}\nb: {<<: *a}\nc: {extends: a}\nd: {extends: [b, c]}\n")
    (found,) = [one for one in ipuopts.check(file) if one.severity == "error"]
    assert (found.line, found.column, found.key, found.config, found.mode) == (1, 18, "replicas", "config.yaml:a", None)


def test_overrides_come_after_the_inference_section(write):
    source = write(ENTRIES) + ":extended"
    assert load(source).for_mode("inference").replicas == 2
    assert load(source, replicas=4).for_mode("inference").replicas == 4
    assert load(source, **{"inference.replicas": 8}).inference == {"replicas": 8, "micro_batch_size": 9}
    assert load({"extends": source, "inference": {"unset": "ipu_id"}}).for_mode("inference").ipu_id is None


def test_files_are_found_from_the_file_that_names_them(write):
    write("replicas: 2\nseed: 1", "configs/parts/a.yaml")
    write("replicas: 4", "configs/parts/b.yaml")
    config = load(write("extends: [parts/a.yaml, parts/b.yaml]", "configs/main.yaml"))
    assert (config.replicas, config.seed) == (4, 1)


def test_a_sibling_beats_a_preset_but_an_entry_is_not_its_own_sibling(write):
    assert load(write("resnet50: {replicas: 2}\nmine: {extends: resnet50}") + ":mine").micro_batch_size == 1
    assert load(write("resnet50: {extends: resnet50}")).micro_batch_size == 18
    assert rules(write("a: {extends: a}")) == ["circular-reference"]


def test_null_is_not_given_but_zero_and_false_are(write):
    config = load(write("extends: resnet50\nreplicas:\ndevice_iterations: None\nseed: 0\nhalf_partial: false"))
    assert (config.replicas, config.device_iterations, config.seed, config.half_partial) == (16, 1, 0, False)
    assert load("resnet50", replicas=None).replicas == 16
    config = load(write("extends: resnet50\nrecompute_mode: None\npopart: {autoRecomputation: None}"))
    assert (config.recompute_mode, config.popart) == ("none", {"autoRecomputation": "None"})


def test_the_later_of_global_batch_and_accumulation_wins():
    config = load("resnet50", replicas=8, global_batch_size=16416, device_iterations=2)
    assert (config.gradient_accumulation, config.global_batch_size, config.samples_per_step) == (114, 16416, 32832)
    assert load(config, gradient_accumulation=2).global_batch_size == 18 * 8 * 2
    assert load(config, replicas=4).gradient_accumulation == 228
    both = {"global_batch_size": 64, "gradient_accumulation": 2, "micro_batch_size": 1}
    with pytest.raises(ipuopts.ConfigError, match="disagrees"):
        build(both)
    assert build(both, ignore="global-batch-mismatch").Training.gradient_accumulation == 2


@pytest.mark.parametrize("asked, nearest, accumulation", [(1004, "are 1008 and 992", 62), (3, "is 16", 1)])
def test_a_global_batch_that_does_not_divide(asked, nearest, accumulation):
    config = {"global_batch_size": asked, "micro_batch_size": 4, "replicas": 4}
    with pytest.raises(ipuopts.ConfigError, match=f"the nearest {nearest}"):
        build(config)
    opts = build(config, ignore="global-batch-mismatch")
    assert opts.Training.gradient_accumulation == accumulation


def test_a_later_named_option_beats_an_inherited_raw_key():
    raw = load({"popart": {"enableStochasticRounding": True}})
    assert build(raw, enable_stochastic_rounding=False).toDict()["enableStochasticRounding"] is False
    assert load({"data": "synthetic"}, synthetic_data=False).synthetic_data is False
    assert load({"data": "synthetic", "synthetic_data": False}).synthetic_data is True
    assert load({"synthetic_data": True}, data="imagenet").synthetic_data is False


def test_other_applications_spellings():
    args = Namespace(replication_factor=2, ga=4, state_onchip=False, executable_cache_dir="", matmul_proportion=0.2)
    expected = {
        "replicas": 2,
        "gradient_accumulation": 4,
        "offload_optimizer": True,
        "available_memory_proportion": [0.2],
    }
    assert load(args).to_dict() == expected
    assert load({"seed": 1, "random_seed": "1"}).seed == 1
    with pytest.raises(ConfigError, match=r"random_seed and seed .* disagree: 2 and 1"):
        load({"seed": 1, "random_seed": 2})


def test_a_fix_uses_the_users_spelling():
    (found,) = [one for one in ipuopts.check({"replication_factor": 3}) if one.severity == "error"]
    assert found.fixes == ("replication_factor: 2",)


def test_typos(write):
    with pytest.raises(
        ConfigError, match=r"config.yaml:2:1: error: replicsa is not an option; did you mean replicas\?"
    ):
        load(write("extends: resnet50\nreplicsa: 8"))
    with pytest.raises(ConfigError, match="did you mean device_iterations"):
        load(Namespace(device_iteration=2))
    with pytest.raises(ConfigError, match="did you mean replicas"):
        load("resnet50", replicaz=2)
    assert rules(write("momentum: 0.9\nmomentum2: 0.99\nreplicas: 1\nreference: x\nsead: 1")) == []
    assert rules(write("a: &a {replicas: 2}\nb: {<<: *a, replicaz: 4}"), ["error"]) == ["unknown-key-typo"]
    assert rules(write("replicas: 1\nunset: [popart.outlineTreshold]")) == ["unknown-key-typo"]
    assert load(write("replicas: 1\napplication_keys: {replicaz: 3}")).extra == {"replicaz": 3}


def test_an_unreadable_fact_clears_the_inherited_one_and_stops_nothing():
    config = load("resnet50", precision="bfloat16")
    assert (config.precision, build(config).replication_factor) == (None, 16)


def test_an_unreadable_value_has_no_echo():
    assert rules({"ipus_per_replica": 4, "gradient_accumulation": "eight"}) == ["invalid-value"]


def test_a_config_is_a_value(write):
    config = load(write(ENTRIES) + ":extended")
    twin = pickle.loads(pickle.dumps(config))
    assert twin == config == load(config.to_dict())
    assert len({config, twin, load(config.to_dict()), load(config, seed=1)}) == 2
    assert twin.origin("ipu_id") == config.origin("ipu_id")
    with pytest.raises(AttributeError, match="cannot be changed"):
        config.replicas = 2
    with pytest.raises(TypeError):
        config.popart["outlineThreshold"] = 1
    with pytest.raises(AttributeError, match="extra"):
        _ = config.epochs


def test_a_config_shares_nothing_with_its_source():
    args = Namespace(pipeline_splits=["a"], steps=[1], hook=lambda: None)
    config = load(args)
    args.pipeline_splits.append("b")
    args.steps.append(2)
    config.extra["steps"].append(3)
    twin = pickle.loads(pickle.dumps(config))
    assert (twin.pipeline_splits, twin.extra["steps"], hash(twin)) == (("a",), [1], hash(config))


def test_overrides_beat_the_sections_unset_and_its_named_options():
    assert build({"seed": 3, "inference": {"unset": ["seed"]}}, "inference", seed=9).random_seed == 9
    built = build(
        {"inference": {"enable_fp_exceptions": True}}, "inference", popart={"enableFloatingPointChecks": False}
    )
    assert built.toDict()["enableFloatingPointChecks"] is False


def test_only_the_part_that_cannot_be_pickled_becomes_text():
    nested = {"p": 0.5, "steps": [1, (2, lambda: 0)], "more": argparse.Namespace(q=1, f=lambda: 0)}
    with pytest.warns(ipuopts.ConfigWarning, match="aug holds something that cannot be pickled"):
        back = pickle.loads(pickle.dumps(load({"replicas": 2, "aug": nested}))).extra["aug"]
    assert (back["p"], back["steps"][0], back["steps"][1][0], back["more"].q) == (0.5, 1, 2, 1)
    assert "<lambda>" in back["steps"][1][1]


def test_a_copy_gets_the_same_findings_and_a_dump_is_equal(write):
    config = load({"layers_per_ipu": [1, 1], "num_io_tiles": 32, "epochs": 3}, tuning="reference").for_mode("inference")
    assert rules(pickle.loads(pickle.dumps(config, 0))) == rules(config) == ["io-tiles-force-sharded"]
    assert load(write(ipuopts.dump(config))) == config
    with pytest.raises(AttributeError):
        config.origin("seed").label = "x"


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda config: pickle.loads(pickle.dumps(config))])
def test_a_copy_keeps_all_that_was_learnt_in_reading(copied, write):
    config = load(write("extends: resnet50\nipu: {replicas: 2}\ngrad_accum: 8\nwd: 0.1\napplication_keys: [eps]\n"))
    layer, twin = copy_layer(config), copy_layer(copied(config))
    assert [name for name in vars(layer) if not getattr(layer, name)] == ["stated_elsewhere"]
    for name in set(vars(layer)) - {"extra"}:  # which holds the file's nodes until it is pickled
        assert getattr(twin, name) == getattr(layer, name), name
    assert provenance_of(copied(config)) == provenance_of(config)
    assert copied(config).extra == config.extra
    assert ipuopts.describe(copied(config)) == ipuopts.describe(config)


def test_a_pickled_config_still_takes_overrides_in_its_dialect(write):
    config = load(write('{"layers_per_ipu": [1, 1], "gradient_accumulation_steps": 4}', "ipu_config.json"))
    assert load(pickle.loads(pickle.dumps(config)), n_ipu=8).replicas == load(config, n_ipu=8).replicas == 4


def test_a_duplicate_key_concerns_only_the_entries_that_use_it(write):
    file = write("a: &a\n  seed: 1\n  seed: 2\nb:\n  replicas: 2\nc:\n  <<: *a\n")
    assert [rules(f"{file}:{entry}") for entry in "abc"] == [["duplicate-key"], [], ["duplicate-key"]]


def test_an_applications_value_may_hold_itself(write):
    loop = []
    loop += [loop, loop]
    assert load(write(ipuopts.dump({"replicas": 2, "loop": loop}))).replicas == 2


def test_options_nested_in_arguments_are_reported():
    for nested in ({"DEVICE_ITERATIONS": 4}, Namespace(gradientAccumulation=4)):
        assert rules(Namespace(chip=nested, amp=False, loader={"inference": 1})) == ["nested-options"]


def test_a_second_load_equals_the_first():
    args = Namespace(first_seen_here=1, replicaz=2, amp=0.2, replicas=2)
    first, second = (ipuopts.check(args) for _ in range(2))
    assert [found.rule for found in first] == [found.rule for found in second]
    assert load(args).extra == {"first_seen_here": 1, "replicaz": 2, "amp": 0.2}


def test_the_applications_keys_keep_their_order_on_every_load():
    args = Namespace(a_list_seen_once=[1], a_number_seen_once=1)
    assert [list(load(args).extra) for _ in range(2)] == [list(vars(args))] * 2


def test_a_mode_has_the_same_names_everywhere():
    config = load({"gradient_accumulation": 4})
    assert config.for_mode("validation") == config.for_mode("inference") != config.for_mode("train")
    for call in (config.for_mode, lambda mode: ipuopts.check(config, mode)):
        with pytest.raises(ValueError, match="train or inference, not 'test'"):
            call("test")


@pytest.mark.parametrize(
    "source, stages, total_ipus",
    [
        ({}, 1, 1),
        ({"replicas": 4, "layers_per_ipu": [3, 7, 7, 7]}, 4, 16),
        ({"replicas": 2, "stage_ipus": [0, 1, 2, 3, 0]}, 5, 8),
        ({"stage_ipus": [0, 0, 1, 2]}, 3, 3),
    ],
)
def test_stages_and_total_ipus(source, stages, total_ipus):
    assert (load(source).stages, load(source).total_ipus) == (stages, total_ipus)


def test_an_applications_stages_and_total_ipus_stay_its_own():
    config = load({"replicas": 2, "stages": ["fit", "test"], "total_ipus": 64})
    assert (config.extra, config.diagnostics) == ({"stages": ["fit", "test"], "total_ipus": 64}, ())
    assert (config.stages, config.total_ipus) == (1, 2)
