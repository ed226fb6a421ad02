"""Suggestions against brute force, and applied to the config that they were made for."""

import itertools
import random

import pytest

import ipuopts
from ipuopts.fit import partition as partitioning
from ipuopts.fit.bound import lower_bound
from ipuopts.fit.partition import partition
from ipuopts.fit.suggest import suggest
from ipuopts.fit.target import target_of
from ipuopts.model.outline import Blocks, Outline, Part, Tensor

MILLION = 10**6
ADAM = {"optimizer": "adam", "gradient_accumulation": 64, "precision": "16.16"}


def stack(first, blocks, last):
    parts = [Part(""), Part("first", (Tensor(first, 2),)), Part("blocks", (), False)]
    for index, size in enumerate(blocks):
        parts.append(Part(f"blocks.{index}"))
        parts += [Part(f"blocks.{index}.{half}", (Tensor(size // 2, 2),)) for half in "ab"]
    edges = tuple(range(3, len(parts) + 1, 3))
    return Outline((*parts, Part("last", (Tensor(last, 2),))), Blocks("blocks", edges))


def bound_of(outline, config, **overrides):
    return lower_bound(outline, target_of(ipuopts.load(config, **overrides), "train"))


def every_count(items, stages):
    for cuts in itertools.combinations_with_replacement(range(items + 1), stages - 1):
        yield [after - before for before, after in zip((0, *cuts), (*cuts, items))]


def fullest(sizes, path, fixed, counts):
    loads, rest = dict(fixed), iter(sizes)
    for ipu, count in zip(path, counts):
        loads[ipu] = loads.get(ipu, 0) + sum(itertools.islice(rest, count))
    return max(loads.values())


@pytest.mark.parametrize("seed", range(10))
def test_partition_equals_brute_force(seed):
    rng = random.Random(seed)
    for _ in range(150):
        sizes = [rng.choice([0, 1, 2, 3, 5, 8, 20]) for _ in range(rng.randint(1, 8))]
        stages = rng.randint(1, 5)
        path = rng.choice([list(range(stages)), [rng.randrange(4) for _ in range(stages)]])
        fixed = {rng.randrange(5): rng.randrange(20) for _ in range(rng.randrange(3))}
        least = rng.choice([[0] * stages, [1] * stages, [rng.randrange(2) for _ in path]])
        allowed = [counts for counts in every_count(len(sizes), stages) if all(map(int.__ge__, counts, least))]
        found = partition(sizes, path, fixed, least)
        if not allowed:
            assert found is None
            continue
        best = min(fullest(sizes, path, fixed, counts) for counts in allowed)
        assert found.is_exact and found.counts in allowed
        assert found.fullest == fullest(sizes, path, fixed, found.counts) == best
        assert partition(sizes, path, fixed, least, best - 1) is None


def test_partition_stays_exact_on_long_pipelines():
    assert partition([7] * 512, range(256), {}, [1] * 256)[1:] == (14, True)
    assert partition([7] * 49, [*range(8)] * 2, {0: 3}, [0] * 16)[1:] == (49, True)
    transformer = [16_000, *[2048, 2048, 2048, 2048, 5504, 5504, 5504, 1, 1] * 32, 16_000]
    assert partition(transformer, [*range(8), 0], {}, [1] * 9).is_exact


def test_a_search_that_is_cut_off_says_so(monkeypatch):
    monkeypatch.setattr(partitioning, "MOST_STEPS", 20)
    rng = random.Random(0)
    found = partition([rng.randrange(1, 1000) for _ in range(40)], [0, 1, 2] * 3, {}, [0] * 9)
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
    bounds = [bound_of(outline, config, layers_per_ipu=counts) for counts in every_count(outline.blocks.length, stages)]
    split = suggest(rng.choice(bounds)).split
    assert split.fullest == min(bound.fullest for bound in bounds)
    assert bound_of(outline, config, layers_per_ipu=split.value).fullest == split.fullest
    assert bound_of(outline, config).fullest <= split.fullest


@pytest.mark.parametrize("seed", range(8))
def test_names_equal_brute_force(seed):
    rng = random.Random(seed)
    outline = random_stack(rng)
    config = {**ADAM, "stage_ipus": rng.choice([[0, 1, 2], [0, 1, 0]])}
    names = [part.name for part in outline.parts[2:] if part.tensors]
    bounds = [bound_of(outline, config, pipeline_splits=pair) for pair in itertools.combinations(names, 2)]
    split = suggest(rng.choice(bounds)).split
    assert split.fullest == min(bound.fullest for bound in bounds)
    assert bound_of(outline, config, pipeline_splits=split.value).fullest == split.fullest


@pytest.mark.parametrize("seed", range(8))
def test_fewest_ipus_equal_brute_force(seed):
    outline = random_stack(random.Random(seed), MILLION)
    blocks = outline.blocks.length
    config = {**ADAM, "accum_type": "float32", "layers_per_ipu": [blocks]}
    fewest = next(
        ipus
        for ipus in itertools.count(1)
        for counts in every_count(blocks, ipus)
        if bound_of(outline, config, layers_per_ipu=counts).verdict == "not-ruled-out"
    )
    remedy = suggest(bound_of(outline, config)).fewest_ipus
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
    suggestion = suggest(bound_of(outline, config))
    assert suggestion.fewest_ipus and suggestion.settings
    for remedy in (suggestion.fewest_ipus, *suggestion.settings):
        mended = bound_of(outline, config, **remedy.changes)
        assert (mended.verdict, mended.fullest, len(mended.loads)) == ("not-ruled-out", remedy.fullest, remedy.ipus)
    rules = {found.rule for found in bound_of(outline, config, **suggestion.fewest_ipus.changes).target.diagnostics}
    assert rules.isdisjoint({"layout-conflict", "pipeline-accumulation-too-small"})


def test_a_c600_is_never_told_to_offload():
    suggestion = suggest(bound_of(stack(2, [100 * MILLION], 2), {**ADAM, "system": "c600", "layers_per_ipu": [1]}))
    assert (suggestion.fewest_ipus, suggestion.settings) == (None, [])


def test_among_equal_splits_it_keeps_the_current_one_or_leaves_no_stage_idle():
    outline = stack(0, [10] * 5, 0)
    assert suggest(bound_of(outline, {"layers_per_ipu": [1, 1, 1, 2]})).split.value == [1, 1, 1, 2]
    assert sorted(suggest(bound_of(outline, {"layers_per_ipu": [5, 0, 0, 0]})).split.value) == [1, 1, 1, 2]


def test_names_are_the_outermost_and_keep_the_separator_of_the_config():
    outline = stack(10, [10] * 4, 10)
    assert suggest(bound_of(outline, {"pipeline_splits": ["blocks/0/b"]})).split.value == ["blocks/2"]
    assert suggest(bound_of(outline, {"pipeline_splits": ["blocks.0.b"]})).split.value == ["blocks.2"]
