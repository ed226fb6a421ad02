"""The first fix of a finding clears it, and brings no new error."""

import random

import pytest
from random_configs import random_config

import ipuopts
from ipuopts.diagnostics import fixes_of
from ipuopts.fixes import RemoveKey, RenameKey, SetKey
from ipuopts.rules import run


def written_in(config, fix):
    """Apply a fix as its user would, by editing their own keys."""
    config = dict(config)
    for step in fix.steps:
        if isinstance(step, SetKey):
            config[step.key] = step.value
        elif isinstance(step, RemoveKey):
            config = {key: value for key, value in config.items() if not f"{key}.".startswith(f"{step.key}.")}
        elif isinstance(step, RenameKey):
            config = {key.replace(step.old, step.new): value for key, value in config.items()}
        else:
            config["unset"] = [*config.get("unset", ()), *step.keys]
    return config


def errors(diagnostics):
    return {(one.rule, one.key) for one in diagnostics if one.severity == "error"}


def failures_of_first_fixes(config):
    """Yield None for each first fix that mends, and else what went wrong."""
    before = ipuopts.check(config)
    for finding in before:
        if finding.severity != "note" and finding.fixes and not fixes_of(finding)[0].is_advice:
            after = ipuopts.check(written_in(config, fixes_of(finding)[0]))
            remaining = [one for one in after if one.message == finding.message and one.severity != "note"]
            new = errors(after) - errors(before)
            yield (config, str(finding), new) if remaining or new else None


@pytest.mark.parametrize("seed", range(3))
def test_the_first_fix_mends(seed):
    rng = random.Random(seed)
    results = [result for _ in range(100) for result in failures_of_first_fixes(random_config(rng))]
    assert len(results) > 150
    assert [result for result in results if result] == []


def first_fix(rule, **config):
    return next(one for one in ipuopts.check(config) if one.rule == rule).fixes[0]


def test_a_fix_that_would_bring_an_error_is_completed():
    assert first_fix("ipus-not-power-of-two", replicas=3, input_group_size=3) == "replicas: 2 and input_group_size: 2"


def test_a_fix_that_would_turn_a_warning_into_an_error_is_not_offered_alone():
    config = {"num_io_tiles": 64, "overlap_io": True, "ipus_per_replica": 2, "output_mode": "all"}
    (found,) = [one for one in ipuopts.check(config, tuning="reference") if one.rule == "io-tiles-force-sharded"]
    assert found.fixes[0] == "execution: sharded"
    assert "num_io_tiles: 0" not in found.fixes


def test_a_fix_reaches_the_inference_section():
    assert first_fix("ipus-not-power-of-two", replicas=4, inference={"replicas": 3}) == "inference.replicas: 2"


def test_a_finding_of_both_modes_gets_one_fix_for_both():
    fix = first_fix("ipus-not-power-of-two", replicas=3, inference={"replicas": 3})
    assert fix == "replicas: 2 and inference.replicas: 2"


def test_the_rules_run_once_for_a_config_with_hundreds_of_faults(monkeypatch):
    runs, run_rules = [], run.run_rules
    monkeypatch.setattr(run, "run_rules", lambda *arguments: runs.append(1) or run_rules(*arguments))
    found = ipuopts.check({"mode": "train", "matmul_options": {f"key{number}": "x" for number in range(200)}})
    assert (sum(one.severity == "error" for one in found), len(runs)) == (200, 1)
