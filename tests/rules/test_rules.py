"""Every rule's own examples and fixes, and what must stay silent."""

import dataclasses
import re
import sys
from pathlib import Path

import pytest
from hazards import HAZARDS
from records import FOLDER, build, rules

import ipuopts
from ipuopts import offline
from ipuopts.building import prepare_build
from ipuopts.config.loading import Loader
from ipuopts.diagnostics import fixes_of
from ipuopts.fixes import RenameKey, SetKey, UnsetKeys
from ipuopts.report.reference import example_environment, example_lines
from ipuopts.rules.every import RULES
from ipuopts.rules.rule import BY_HAND, CONFIG, MODEL, NEEDS, SCRIPT

STATIC = {name: rule for name, rule in RULES.items() if rule.form not in (MODEL, SCRIPT)}  # the others need torch


def findings(rule, passing, write, monkeypatch, **overrides):
    file = write("".join(line + "\n" for line in example_lines(rule, passing)), "example")
    if rule.id == "hydra-not-installed":
        monkeypatch.setitem(sys.modules, "hydra", None)
    elif rule.id == "unread-defaults":
        pytest.importorskip("hydra")
    if rule.form == BY_HAND:
        return ipuopts.check(offline.Options().loadFromFile(file), "train")
    if rule.environment is None:
        return ipuopts.check(file, rule.mode, **overrides)
    for name, value in example_environment(rule, passing).items():
        monkeypatch.setenv(name, value)
    config = Loader(overrides).load(file)
    only = () if rule.id == "tuning-replaces-setting" else None  # as a drop-in builds
    return prepare_build(config, "train", backend="offline", only=only).diagnostics


@pytest.mark.parametrize("rule", STATIC.values(), ids=STATIC)
def test_failing_example(rule, write, monkeypatch):
    found = [one for one in findings(rule, False, write, monkeypatch) if one.rule == rule.id]
    assert found
    assert rule.doc
    assert {one.severity for one in found} & {rule.severity, "warning" if rule.severity == "note" else ""}


@pytest.mark.parametrize("rule", STATIC.values(), ids=STATIC)
def test_passing_example(rule, write, monkeypatch):
    found = findings(rule, True, write, monkeypatch)
    assert [one for one in found if one.severity == "error"] == []
    assert [one for one in found if one.rule == rule.id and one.severity == rule.severity] == []


def as_overrides(fix):
    overrides = {"unset": []}
    for step in fix.steps:
        if isinstance(step, SetKey):
            overrides[step.key] = step.value
        else:
            overrides["unset"].extend(step.keys if isinstance(step, UnsetKeys) else [step.key])
    return overrides


def fixed(rule, fix, write, monkeypatch):
    """Return the findings of a rule's failing example once a fix is applied to it."""
    (step, *_) = fix.steps
    if isinstance(step, RenameKey):
        rule = dataclasses.replace(rule, bad=rule.bad.replace(step.old, step.new))
        return findings(rule, False, write, monkeypatch)
    problems = Loader().load(write("\n".join(example_lines(rule, False)))).diagnostics
    if any(problem.rule == rule.id for problem in problems):  # no override hides a value that cannot be read
        return findings(dataclasses.replace(rule, good=str(fix)), True, write, monkeypatch)
    return findings(rule, False, write, monkeypatch, **as_overrides(fix))


FIXABLE = [rule for rule in RULES.values() if rule.check and rule.form == CONFIG]
# What only the user can decide, or what is not mended in the config.
ONLY_ADVICE = {
    "anchor-mode-ignored",
    "block-in-two-stages",
    "cache-not-writable",
    "environment-changes-options",
    "environment-invalid",
    "ipus-rounded-up",
    "launcher-layout",
    "modes-exceed-system",
    "more-than-64-ipus",
    "phased-needs-phases",
    "sgd-clips-scaled-update",
    "slurm-tasks-not-shared",
}


@pytest.mark.parametrize("rule", FIXABLE, ids=lambda rule: rule.id)
def test_each_fix_passes(rule, write, monkeypatch):
    found = next(one for one in findings(rule, False, write, monkeypatch) if one.rule == rule.id)
    assert found.fixes or found.mode is None, "only a value that cannot be read goes without a fix"
    if found.fixes:
        assert all(fix.is_advice for fix in fixes_of(found)) == (rule.id in ONLY_ADVICE)
    for fix in [fix for fix in fixes_of(found) if not fix.is_advice]:
        after = fixed(rule, fix, write, monkeypatch)
        assert [one for one in after if one.rule == rule.id or one.severity == "error"] == [], str(fix)


def test_each_of_the_sdks_rules_has_one_fate():
    names = (FOLDER / "sdk-rules.txt").read_text().split()
    assert len(names) == 147
    assert [name for name in names if (name in RULES) + (name in NEEDS) != 1] == []
    assert [name for name in names if name in RULES and not RULES[name].source] == []


def test_each_hazard_names_real_rules():
    assert len(HAZARDS) == 22
    assert {name for _, fate in HAZARDS if isinstance(fate, tuple) for name in fate} <= set(RULES)


def test_every_rule_named_in_the_source_is_declared():
    text = "".join(path.read_text() for path in Path(ipuopts.__file__).parent.rglob("*.py"))
    named = set(
        re.findall(r'(?:rule ?= ?|\.at\([^"]*?, |_report\(\w+, |_refuse\(\w+, )"([a-z0-9]+(?:-[a-z0-9]+)+)"', text)
    )
    assert len(named) > 20
    assert named <= set(RULES)


LEGAL = [
    {"ipus_per_replica": 4, "gradient_accumulation": 7},
    {"ipus_per_replica": 4, "gradient_accumulation": 9, "device_iterations": 1},
    {"ipus_per_replica": 8, "gradient_accumulation": 15},
    {"ipus_per_replica": 4, "execution": "sharded"},
    {"pipeline_splits": [], "output_mode": "every_n", "output_return_period": 2, "device_iterations": 4},
    {"stage_ipus": [0, 1, 2, 3, 0], "gradient_accumulation": 9, "replicas": 16, "auto_stage": "auto_increment"},
    {"stage_ipus": [0, 0, 1], "gradient_accumulation": 3},
    {"ipus_per_replica": 3, "replicas": 2, "gradient_accumulation": 5, "auto_round_ipus": True},
    {"replicas": 128},
    {"popart": {"outlineThreshold": "-.inf", "noSuchKey": []}},
    {"ipus_per_replica": 2, "gradient_accumulation": 3, "popart": {"enablePipelining": False, "autoRecomputation": 0}},
    {"replicas": 24, "ipus_per_replica": 4, "gradient_accumulation": 8},
    {"layers_per_ipu": [6, 0, 6, 0], "gradient_accumulation": 5},
    {"anchored_tensors": {"a": {"tensor": "x", "output_mode": "every_n", "output_return_period": 3}}},
    {"recompute_mode": "auto", "popart": {"aliasZeroCopy": True}},
    {"replicas": 64, "ipus_per_replica": 4, "gradient_accumulation": 8, "system": "pod256"},
    {"available_memory_proportion": 1},
    {"ipus_per_replica": 2, "gradient_accumulation": 3, "available_memory_proportion": [0.1, 0.2, 1.0]},
    {"num_io_tiles": 32, "execution": "pipelined"},
    {"enable_optimizer_rts": True},
    {"mode": "inference", "enable_stochastic_rounding": True, "convolution_dithering": True},
    {"precision": "32.32", "half_partial": True, "enable_stochastic_rounding": True},
    {"auto_loss_scaling": True, "loss_scaling": 1.0},
    {
        "tuning": "none",
        "max_grad_norm": 1,
        "ipus_per_replica": 2,
        "gradient_accumulation": 3,
        "merge_collectives": True,
    },
    {"max_grad_norm": 1, "ipus_per_replica": 2, "gradient_accumulation": 3},
    {"tuning": "none", "popart": {"replicatedCollectivesSettings.mergeAllReduceCollectives": True}},
    {"ipus_per_replica": 2, "gradient_accumulation": 3, "popart": {"autoRecomputation": 0}},
    {"ipus_per_replica": 1, "popart": {"autoRecomputation": 4, "explicitRecomputation": True}},
    {"output_mode": "final", "popart": {"enableExplicitIR": True, "saveInitializersToFile": "weights.bin"}},
    {"compile_only": True, "model_cache_path": "c", "enable_stochastic_rounding": True, "enable_fp_exceptions": True},
    {"compile_only": True, "replicas": 2, "distributed_processes": 2},
    {"model_cache_path": False, "max_repeat_logs": "unlimited"},
    {"popart": {"aliasZeroCopy": True, "explicitRecomputation": True}},
]


@pytest.mark.parametrize("config", LEGAL, ids=str)
def test_what_looks_wrong_but_is_legal(config):
    assert rules(config, ["error"]) == []


def test_legal_options_built_by_hand():
    opts = offline.Options().setAvailableMemoryProportion({"IPU0": 1, "IPU9": 7.0}).enableExecutableCaching(None)
    opts.Training.setConvolutionDithering(True)
    opts._Popart.set("noSuchKey", []).set("accumulateOuterFragmentSettings.excludedVirtualGraphs", (0,))
    opts._Popart.set("engineOptions", {"opt.maxComputeSetsPerLoweredCopy": 6})
    assert rules(opts, ["error"], "train", ipus_per_replica=1) == []


@pytest.mark.parametrize("config", [{"replicas": 1}, {"replicas": 4, "half_partial": True, "recompute_mode": "auto"}])
def test_nothing_risky_passes_strict(config):
    assert rules(config) == []


@pytest.mark.parametrize("path, stages", [([0, 1, 2, 3], 4), ([0, 1, 0], 3), ([0, 0, 1], 2), ([1, 2, 3], 4)])
def test_stages_are_changes_of_ipu(path, stages):
    config = {"stage_ipus": path, "auto_stage": "auto_increment"}
    assert rules(config, gradient_accumulation=2 * stages - 1) == []
    assert rules(config, gradient_accumulation=2 * stages - 2) == ["pipeline-accumulation-too-small"]


def test_an_unknown_layout_skips_only_what_depends_on_it():
    assert rules({"popart": {"autoRecomputation": "Pipeline"}, "available_memory_proportion": [0.1, 0.2]}) == []
    assert rules({"replicas": 3}) == rules({"replicas": 3, "compile_only": True}) == ["ipus-not-power-of-two"]


def test_options_built_by_hand():
    opts = offline.Options().replicationFactor(True)
    opts.Training.gradientAccumulation(4)
    opts._Popart.set("autoRecomputation", offline.popart.RecomputationType.Standard).set("outlineThresold", 1.0)
    opts._Popart.set("replication_factor", 2).set("kahnTieBreaker", 3)
    assert sorted(rules(opts, mode="train", ipus_per_replica=4)) == [
        "pipeline-accumulation-too-small",
        "raw-key-collides",
        "raw-key-unknown",
        *["raw-value-type"] * 3,
    ]
    assert rules(offline.Options().replicationFactor(128), mode="train") == ["more-than-64-ipus"]
    assert rules(offline.Options().randomSeed(-1).deviceIterations(0)) == ["count-not-positive", "seed-range"]


def test_hand_built_options_without_a_mode_get_what_holds_in_both():
    assert rules(offline.Options().deviceIterations(4), ipus_per_replica=4) == []
    assert rules(offline.Options().deviceIterations(4), mode="train", ipus_per_replica=4) != []


def test_ignore():
    config = {"ipus_per_replica": 4, "replicas": 3}
    assert rules(config, ignore="ipus-not-power-of-two") == ["pipeline-accumulation-too-small"]
    assert build(config, ignore="all").replication_factor == 3
    assert rules({"replicas": "many", "num_io_tiles": 3, "ignore": "all"}) == ["invalid-value", "io-tiles-range"]


def test_more_than_64_ipus_is_refused_by_a_lone_builder():
    (note,) = [one for one in ipuopts.check({"replicas": 256}) if one.rule == "more-than-64-ipus"]
    assert (note.severity, "PopRun" in note.message) == ("note", True)
    with pytest.raises(ipuopts.ConfigError, match="poprun --num-instances 4 --num-replicas 256"):
        build({"replicas": 256})


@pytest.mark.parametrize(
    "name, value, words",
    [
        ("POPTORCH_CACHE_DIR", "c", "cache on"),
        ("POPART_CACHE_DIR", "c", "cache on"),
        ("POPTORCH_IPU_MODEL", "1", "IPU Model"),
        ("POPTORCH_SMALL_IPU_MODEL", "1", "IPU Model"),
        ("POPTORCH_DEFAULT_OPTIONS", '{"deviceIterations": 2}', "wherever the config does not"),
        ("POPLAR_ENGINE_OPTIONS", '{"target.deterministicWorkers": "false"}', "overrides the engine option target"),
    ],
)
def test_variables_are_reported_by_builders_and_show_but_not_check(name, value, words, monkeypatch, cli, write):
    monkeypatch.setenv(name, value)
    with pytest.warns(ipuopts.ConfigWarning, match=f"{name}=.*{words}"):
        build({"replicas": 1})
    assert name in cli("show", write("replicas: 1")).out
    assert rules({"replicas": 1}) == []


def test_variables_feed_the_rules(monkeypatch):
    monkeypatch.setenv("POPTORCH_IPU_MODEL", "1")
    with pytest.raises(ipuopts.ConfigError, match="POPTORCH_IPU_MODEL selects"):
        build({"compile_only": True})
    assert build({"compile_only": True, "use_ipu_model": False}).connection_type == 2
    monkeypatch.setenv("POPTORCH_DEFAULT_OPTIONS", "{")
    with pytest.raises(ipuopts.ConfigError, match="POPTORCH_DEFAULT_OPTIONS must be"):
        build({"replicas": 1})


def test_a_forced_pipeline_needs_depth_too():
    forced = {"execution": "sharded", "ipus_per_replica": 4, "popart": {"enablePipelining": True}}
    assert rules(forced) == ["pipeline-accumulation-too-small", "pipeline-iterations-too-small"]
    assert rules(forced, device_iterations=7) == []


def test_the_full_ipu_model_beats_the_small_one(monkeypatch):
    monkeypatch.setenv("POPTORCH_SMALL_IPU_MODEL", "1")
    with pytest.raises(ipuopts.ConfigError, match="4 tiles"):
        build({"num_io_tiles": 32})
    monkeypatch.setenv("POPTORCH_IPU_MODEL", "1")
    assert build({"num_io_tiles": 32}).toDict()["numIOTiles"] == 32


def test_fewer_layer_counts_than_inherited_stages():
    assert rules("bert-large", layers_per_ipu=[12, 12]) == ["layout-conflict"]


def test_poptorchs_own_settings_are_no_raw_keys():
    assert rules({"popart": {"device_iterations": 4}}) == ["raw-key-collides"]


def test_a_pattern_that_a_library_may_register_is_never_removed(cli, write):
    text = "patterns: {RemoveAllReducePattern: true}\nreplicas: 4\n"
    file = write(text)
    assert "[pattern-invalid]" in cli("check", file, "--fix", "--unsafe-fixes").out
    assert Path(file).read_text() == text
