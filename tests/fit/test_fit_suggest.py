"""Suggestions against brute force, and applied to the config that they were made for."""

import itertools
import random

import pytest

import ipuopts
from ipuopts.fit import partition as partitioning
from ipuopts.fit.partition import Cost, Item, Problem, Slot, most_even, smallest
from ipuopts.fit.placing import Subject, lower_bound
from ipuopts.fit.suggest import suggest as suggestion_for
from ipuopts.model.outline import Outline, Part, Tensor
from ipuopts.rules.assembling import job_of
from ipuopts.rules.run import check_job

MILLION = 10**6
ADAM = {"optimizer": "adam", "gradient_accumulation": 64, "precision": "16.16"}


def layer(name, elements):
    return Part(name, (Tensor(elements, 2, name=name),))


def stack(first, blocks, last):
    parts = [Part(""), layer("first", first), Part("blocks", (), False)]
    for index, size in enumerate(blocks):
        parts += [Part(f"blocks.{index}"), *(layer(f"blocks.{index}.{half}", size // 2) for half in "ab")]
    return Outline((*parts, layer("last", last)), (tuple(f"blocks.{index}" for index in range(len(blocks))),))


def bound_of(outline, config, **overrides):
    return lower_bound(Subject.declared(outline), job_of(ipuopts.load(config, **overrides), "train"))


def suggest(outline, bound):
    return suggestion_for(Subject.declared(outline), bound, bound.job)


def every_count(items, stages):
    for cuts in itertools.combinations_with_replacement(range(items + 1), stages - 1):
        yield [after - before for before, after in zip((0, *cuts), (*cuts, items))]


def peaks(problem, counts):
    """The work of the busiest IPU, and the bytes of the fullest."""
    costs, rest = dict(problem.fixed), iter(problem.items)
    for slot, count in zip(problem.slots, counts):
        work, size, one_op = costs.get(slot.ipu, Cost())
        for index, item in enumerate(itertools.islice(rest, count)):
            work += item.work
            size += item.bytes + slot.copies * (item.when_following if index else item.when_first)
            size, one_op = size + max(0, item.one_op - one_op), max(one_op, item.one_op)
        costs[slot.ipu] = work, size, one_op
    return tuple(map(max, zip(*costs.values())))[:2]


def is_allowed(problem, counts):
    is_full = all(count >= slot.least for count, slot in zip(counts, problem.slots))
    return is_full and problem.joined.isdisjoint(itertools.accumulate(counts[:-1]))


@pytest.mark.parametrize("seed", range(10))
def test_partitions_equal_brute_force(seed):
    rng = random.Random(seed)
    for _ in range(80):
        items = [Item(*rng.choices([0, 1, 2, 3, 5, 8, 20], k=5)) for _ in range(rng.randint(1, 7))]
        stages = rng.randint(1, 5)
        path = rng.choice([list(range(stages)), [rng.randrange(4) for _ in range(stages)]])
        slots = [Slot(ipu, int(rng.random() < 0.3), rng.randrange(3)) for ipu in path]
        fixed = {rng.randrange(5): Cost(rng.randrange(20), rng.randrange(20)) for _ in range(rng.randrange(3))}
        problem = Problem(items, slots, fixed, {rng.randrange(8) for _ in range(rng.randrange(3))})
        allowed = [counts for counts in every_count(len(items), stages) if is_allowed(problem, counts)]
        scores, limit = [peaks(problem, counts) for counts in allowed], rng.randrange(10, 100)
        even, least = most_even(problem, limit), smallest(problem)
        assert (even and peaks(problem, even.counts)) == min((one for one in scores if one[1] <= limit), default=None)
        assert (least and peaks(problem, least.counts)) == min(scores, key=lambda one: one[::-1], default=None)
        assert all(found.is_exact and found.counts in allowed for found in (even, least) if found)


def row(sizes, path):
    return Problem([Item(size, size) for size in sizes], [Slot(ipu) for ipu in path], {})


def test_partition_stays_exact_on_long_pipelines():
    assert smallest(row([7] * 128, range(64))) == ([2] * 64, True)
    assert smallest(row([7] * 20, [0, 1, 2, 3] * 2)).is_exact
    assert smallest(row([16_000, *[25_000] * 96, 16_000], [*range(8), 0])).is_exact


def test_a_search_that_is_cut_off_says_so(monkeypatch):
    monkeypatch.setattr(partitioning, "MOST_EFFORT", 20)
    rng = random.Random(0)
    found = smallest(row([rng.randrange(1, 1000) for _ in range(40)], [0, 1, 2] * 3))
    assert sum(found.counts) == 40 and not found.is_exact


def random_stack(rng, scale=1):
    first, last, *blocks = (rng.randrange(2, 40) * scale for _ in range(rng.randint(5, 7)))
    return stack(first, blocks, last)


@pytest.mark.parametrize("seed", range(12))
def test_layers_equal_brute_force_and_bound_an_unknown_split(seed):
    rng = random.Random(seed)
    outline = random_stack(rng)
    path, stages = rng.choice([([0, 1, 2], 3), ([0, 1, 2, 0], 3), ([0, 1, 0, 1], 4)])
    config = {**ADAM, "stage_ipus": path}
    bounds = [
        bound_of(outline, config, layers_per_ipu=counts) for counts in every_count(len(outline.block_lists[0]), stages)
    ]
    split = suggest(outline, rng.choice(bounds)).split
    assert split.bound.fullest == min(bound.fullest for bound in bounds)
    assert bound_of(outline, config, layers_per_ipu=split.value).fullest == split.bound.fullest
    assert bound_of(outline, config).fullest <= split.bound.fullest


@pytest.mark.parametrize("seed", range(8))
def test_names_equal_brute_force_between_blocks(seed):
    rng = random.Random(seed)
    outline = random_stack(rng)
    config = {**ADAM, "stage_ipus": rng.choice([[0, 1, 2], [0, 1, 0]])}
    names = [*outline.block_lists[0], "last"]
    bounds = [bound_of(outline, config, pipeline_splits=pair) for pair in itertools.combinations(names, 2)]
    split = suggest(outline, rng.choice(bounds)).split
    assert split.bound.fullest == min(bound.fullest for bound in bounds)
    assert bound_of(outline, config, pipeline_splits=split.value).fullest == split.bound.fullest


@pytest.mark.parametrize("seed", range(8))
def test_fewest_ipus_equal_brute_force(seed):
    outline = random_stack(random.Random(seed), MILLION)
    blocks = len(outline.block_lists[0])
    config = {**ADAM, "accum_type": "float32", "layers_per_ipu": [blocks]}
    fewest = next(
        ipus
        for ipus in itertools.count(1)
        for counts in every_count(blocks, ipus)
        if bound_of(outline, config, layers_per_ipu=counts).verdict == "not-ruled-out"
    )
    remedy = suggest(outline, bound_of(outline, config)).fewest_ipus
    assert (remedy.ipus if remedy else 1) == fewest


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"ipus_per_replica": 2},
        {"layers_per_ipu": [6], "ipus_per_replica": 2},
        {"layers_per_ipu": [10, 2], "stage_ipus": [0, 1, 0], "global_batch_size": 20},
        {"pipeline_splits": ["blocks/1"], "layers_per_ipu": [1, 11], "gradient_accumulation": 3},
        {"ipus_per_replica": 2, "replicas": 32, "enable_optimizer_rts": True, "offline_target_ipu_version": 1},
    ],
    ids=str,
)
def test_every_remedy_passes_the_check_and_gives_the_bytes_it_states(layout):
    outline = stack(20 * MILLION, [20 * MILLION] * 12, MILLION)
    config = {"optimizer": "adam", "replicas": 4, "auto_round_ipus": True, **layout}
    suggestion = suggest(outline, bound_of(outline, config))
    assert suggestion.fewest_ipus and suggestion.settings
    for remedy in (suggestion.fewest_ipus, *suggestion.settings):
        mended = bound_of(outline, config, **remedy.changes)
        assert (mended.verdict, mended.fullest, len(mended.loads)) == ("not-ruled-out", remedy.fullest, remedy.ipus)
    rules = {found.rule for found in check_job(bound_of(outline, config, **suggestion.fewest_ipus.changes).job)}
    assert rules.isdisjoint({"layout-conflict", "pipeline-accumulation-too-small"})


def test_a_c600_is_never_told_to_offload():
    outline = stack(2, [100 * MILLION], 2)
    suggestion = suggest(outline, bound_of(outline, {**ADAM, "system": "c600", "layers_per_ipu": [1]}))
    assert (suggestion.fewest_ipus, suggestion.settings) == (None, [])


def test_among_equal_splits_it_keeps_the_current_one_or_leaves_no_stage_idle():
    outline = stack(0, [10] * 5, 0)
    assert suggest(outline, bound_of(outline, {"layers_per_ipu": [1, 1, 1, 2]})).split.value == [1, 1, 1, 2]
    assert sorted(suggest(outline, bound_of(outline, {"layers_per_ipu": [5, 0, 0, 0]})).split.value) == [1, 1, 1, 2]


def test_names_are_the_outermost_and_keep_the_separator_of_the_config():
    outline = stack(10, [10] * 4, 10)
    assert suggest(outline, bound_of(outline, {"pipeline_splits": ["blocks/0/b"]})).split.value == ["blocks/2"]
    assert suggest(outline, bound_of(outline, {"pipeline_splits": ["blocks.0.b"]})).split.value == ["blocks.2"]
