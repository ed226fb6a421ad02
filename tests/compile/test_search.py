"""The search's choices, against simulated compilers with hidden limits. No process is started."""

import pytest
from scripted_sdk import simulated
from scripted_sdk.simulated import ONE_IPU, PIPELINE, Compiler, search

from ipuopts.compile import failures
from ipuopts.compile.results import ModelFacts, Result

PROPORTION = "available_memory_proportion"


def keys_tried(rounds):
    return list(dict.fromkeys(trial.lever.key for trials in rounds for trial in trials if trial.lever))


@pytest.mark.parametrize("curve", simulated.CURVES)
def test_one_ipus_proportion_takes_at_most_eight_compiles(curve):
    for seed in range(40):
        compiler = simulated.one_proportion(curve, seed)
        changes, rounds = search(compiler)
        assert len(rounds) <= 8 and list(changes) == [PROPORTION], seed
        assert compiler.compile(changes)[1].outcome == "compiled"
        assert {ipu for ipu, share in enumerate(changes[PROPORTION]) if share != 0.6} <= compiler.curves.keys()


@pytest.mark.parametrize("make", [simulated.several_proportions, simulated.other_levers])
@pytest.mark.parametrize("at_once", [1, 3])
def test_what_is_found_compiles_at_the_same_global_batch(make, at_once):
    for seed in range(12):
        compiler = make(seed)
        changes, rounds = search(compiler, at_once, budget=60)
        config, result = compiler.compile(changes)
        assert (result.outcome, config.global_batch_size, config.half_partial) == ("compiled", 512, False), seed
        tried = [repr(sorted(trial.changes.items())) for trials in rounds for trial in trials]
        assert len(set(tried)) == len(tried)


def test_a_proportion_that_is_too_low_is_raised():
    changes, rounds = search(Compiler({**ONE_IPU, PROPORTION: 0.15}, {0: lambda share: (0.3 - share) / 2}))
    assert list(changes) == [PROPORTION] and changes[PROPORTION] >= 0.3 and len(rounds) <= 8


def test_what_compiles_as_it_is_takes_one_compile():
    changes, rounds = search(Compiler(ONE_IPU, {0: lambda share: -1}), at_once=4)
    assert (changes, list(map(len, rounds))) == ({}, [1])


def test_levers_are_tried_from_the_cheapest_and_the_search_ends_when_nothing_helps():
    gains = dict.fromkeys(("state", "recompute", "layer", "samples"), 0.05)
    changes, rounds = search(Compiler(PIPELINE, {2: lambda share: 1 + share / 10}, {**gains, "half": 9}), budget=99)
    assert changes is None and len(rounds) < 20
    order = [PROPORTION, "enable_optimizer_rts", "offload_optimizer", "checkpoint_modules", "layers_per_ipu"]
    assert keys_tried(rounds) == [*order, "micro_batch_size", "exchange_memory_target"]


def test_the_results_change_only_if_that_is_allowed():
    compiler = Compiler(ONE_IPU, {0: lambda share: 0.3 + share / 10}, {"half": 0.4})
    assert search(compiler)[0] is None
    assert search(compiler, allowed=["half_partial"])[0]["half_partial"] is True


def test_a_lever_that_showed_no_effect_is_taken_away_again():
    changes, rounds = search(Compiler(ONE_IPU, {0: lambda share: 0.3 + share / 10}, {"recompute": 0.4}))
    assert "offload_optimizer" in keys_tried(rounds)
    assert changes.keys() == {PROPORTION, "recompute_mode"}


def test_a_lever_that_does_harm_is_dropped():
    changes, _ = search(Compiler(ONE_IPU, {0: lambda share: 0.3 + share / 10}, {"state": -0.2, "recompute": 0.4}))
    assert changes.keys() == {PROPORTION, "recompute_mode"}


def test_levers_that_help_only_together_are_found_without_figures():
    gains = {"state": 0.1, "recompute": 0.1}
    changes, _ = search(Compiler(ONE_IPU, {0: lambda share: share - 0.05}, gains, gives_figures=False))
    assert list(changes) == [PROPORTION]
    compiler = Compiler(ONE_IPU, {0: lambda share: 0.19}, gains, gives_figures=False)
    assert search(compiler)[0] == {"offload_optimizer": True, "recompute_mode": "auto"}


def test_several_jobs_take_fewer_rounds():
    rounds = [sum(len(search(simulated.other_levers(seed), jobs, 60)[1]) for seed in range(8)) for jobs in (1, 4)]
    assert rounds[1] < rounds[0]


class Failing(Compiler):
    """Gives another result for the trials that `instead` picks."""

    def compile(self, changes):
        config, result = super().compile(changes)
        return config, self.instead(changes, result) or result


def test_a_trial_that_fails_in_another_way_is_a_dead_end_and_no_more():
    compiler = Failing(ONE_IPU, {0: lambda share: 0.3 + share / 10}, {"state": 0.1, "recompute": 0.3})
    compiler.instead = lambda changes, _: "enable_optimizer_rts" in changes and Result("timeout")
    assert search(compiler)[0].keys() == {PROPORTION, "offload_optimizer", "recompute_mode"}


def test_a_failure_that_no_lever_mends_ends_the_search():
    compiler = Failing(ONE_IPU, {0: lambda share: 1})
    compiler.instead = lambda *_: failures.classify("Unsupported ops found in compiled model: [aten::histc]", True)
    changes, rounds = search(compiler)
    assert (changes, len(rounds)) == (None, 1)


def test_no_proportion_is_tried_while_the_bound_rules_the_config_out():
    def instead(changes, result):
        result.is_ruled_out = "offload_optimizer" not in changes

    compiler = Failing(ONE_IPU, {0: lambda share: 0.2 + share}, {"state": 0.5})
    compiler.instead = instead
    assert keys_tried(search(compiler)[1]) == ["enable_optimizer_rts", "offload_optimizer", PROPORTION]


def test_batch_norm_keeps_its_micro_batch_unless_allowed():
    compiler = Failing(ONE_IPU, {0: lambda share: 0.3 + share / 10}, {"samples": 0.9})
    compiler.instead = lambda _, result: setattr(result, "model", ModelFacts(has_batch_norm=True))
    assert search(compiler)[0] is None
    assert search(compiler, allowed=["micro_batch_size"])[0]["micro_batch_size"] == 4


def test_a_stream_that_is_too_large_has_its_own_levers():
    stream = failures.classify("Out of memory. Single stream of length 99", True)
    compiler = Failing({**ONE_IPU, "buffering_depth": 3}, {0: lambda share: -1})
    compiler.instead = lambda changes, _: "buffering_depth" not in changes and stream
    assert search(compiler)[0] == {"buffering_depth": 1}
