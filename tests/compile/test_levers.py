"""Which levers are offered, for which model and which overshoot."""

import pytest

import ipuopts
from ipuopts.compile import failures, target
from ipuopts.compile.levers import advice, every_lever
from ipuopts.compile.results import ModelFacts

TILE = 638976
GPT = {
    "layers_per_ipu": [0, 4, 4, 4],
    "stage_ipus": [0, 1, 2, 3, 0],
    "replicas": 4,
    "micro_batch_size": 2,
    "global_batch_size": 128,
    "precision": "16.16",
    "optimizer": "adamw",
}


def full(ipu=0, overshoot=0.08, model=None):
    used = int(TILE * (1 + overshoot))
    text = f"Out of memory on tile {ipu * 1472 + 5}: {used} bytes used but tiles only have {TILE} bytes"
    result = failures.classify(text, True)
    result.model = model
    return result


def levers(values, result=None, mode="train"):
    config = target.offline_config(ipuopts.load(values).for_mode(mode))
    return {lever.key: lever for lever in advice(config, result or full())}


@pytest.mark.parametrize(
    "start",
    [
        {"replicas": 2, "micro_batch_size": 2, "num_io_tiles": 32, "precision": "16.32", "tuning": "none"},
        {**GPT, "layers_per_ipu": [3, 3, 3, 3]},
    ],
)
def test_each_lever_is_a_valid_change_and_is_then_not_offered_again(start):
    offered = levers(start, full(model=ModelFacts(has_convolutions=True)))
    assert len(offered) >= 9
    for key, lever in offered.items():
        changed = {**start, **lever.changes}
        assert [found for found in ipuopts.check(changed, mode="train") if found.severity == "error"] == []
        assert not lever.changes or levers(changed).get(key) != lever


def test_the_advice_keeps_the_order_of_the_ranking():
    ranking = [lever.key for lever in every_lever("out-of-memory")]
    keys = list(levers({"replicas": 2, "micro_batch_size": 2, "precision": "16.32"}))
    assert keys == [key for key in ranking if key in keys]
    assert keys[:3] == ["available_memory_proportion", "enable_optimizer_rts", "offload_optimizer"]


def test_levers_that_cannot_help_are_not_offered():
    assert levers({"replicas": 2}, mode="inference").keys().isdisjoint({"offload_optimizer", "recompute_mode"})
    assert (
        levers({"system": "c600"}).keys().isdisjoint({"offload_optimizer", "enable_optimizer_rts", "micro_batch_size"})
    )
    assert "offload_optimizer" not in levers({"optimizer": "sgd"})
    assert "half_partial" not in levers({"popart": {"partialsTypeMatMuls": "half"}})
    assert "num_io_tiles" not in levers({"num_io_tiles": 32, "overlap_io": True, "execution": "sharded"})
    assert levers(GPT).keys().isdisjoint({"recompute_mode", "convolution_dithering"})
    assert "convolution_dithering" in levers("resnet50")


def test_a_near_miss_gets_a_small_step_on_its_own_ipu_and_nothing_drastic():
    offered = levers(GPT, full(3, 0.002))
    assert offered["available_memory_proportion"].value == "[0.6, 0.6, 0.6, 0.4]"
    assert offered.keys().isdisjoint({"micro_batch_size", "layers_per_ipu", "half_partial"})


def test_a_tile_that_is_twice_full_gets_only_what_can_free_so_much():
    offered = levers(GPT, full(0, 1.0))
    assert offered.keys().isdisjoint({"available_memory_proportion", "exchange_memory_target", "half_partial"})
    assert offered["micro_batch_size"].changes == {"micro_batch_size": 1, "gradient_accumulation": 32}


def test_layers_are_moved_only_off_an_ipu_that_has_some():
    assert levers(GPT, full(0, 0.3)).keys().isdisjoint({"layers_per_ipu", "checkpoint_modules"})
    model = ModelFacts(ipu_bytes=[9, 5, 7, 3])
    assert levers(GPT, full(2, 0.3, model))["layers_per_ipu"].value == "[0, 4, 3, 5]"


def test_a_split_moves_by_one_block_towards_the_emptier_neighbour():
    values = {"pipeline_splits": ["b/0", "c/1"], "gradient_accumulation": 8}
    blocks = [f"net.{group}.{index}" for group in "abc" for index in range(2)]
    for loads, splits in ([1, 9, 5], ["b/1", "c/1"]), ([5, 9, 1], ["b/0", "c/0"]):
        lever = levers(values, full(1, 0.3, ModelFacts(modules=blocks, ipu_bytes=loads)))["pipeline_splits"]
        assert lever.changes == {"pipeline_splits": splits}


def test_an_ipu_that_the_config_does_not_know_of_gets_its_own_proportion():
    assert levers({"replicas": 1}, full(2))["available_memory_proportion"].value == "{IPU2: 0.3}"


@pytest.mark.parametrize(
    ("values", "model", "changes_results"),
    [({}, None, False), ({}, ModelFacts(has_batch_norm=True), True), ({"reduction_type": "sum"}, None, True)],
)
def test_a_smaller_micro_batch_changes_some_results(values, model, changes_results):
    lever = levers({"micro_batch_size": 9, "gradient_accumulation": 2, **values}, full(0, 0.3, model))[
        "micro_batch_size"
    ]
    assert lever.changes == {"micro_batch_size": 3, "gradient_accumulation": 6}
    assert lever.changes_results == changes_results


def test_a_split_at_a_blocks_first_layer_moves_to_that_of_the_next():
    model = ModelFacts(
        modules=[f"net.layer{block}{leaf}" for block in ("1.0", "1.1", "2.0") for leaf in ("", ".conv", ".bn")]
    )
    assert [model.block_beside("layer1/1/conv", step) for step in (-1, 1)] == ["layer1/0/conv", "layer2/0/conv"]
    assert model.block_beside("layer2/0", 1) is model.block_beside("absent", 1) is None


def test_inference_keeps_the_samples_of_a_step():
    values = {"mode": "inference", "micro_batch_size": 8, "device_iterations": 3}
    changes = levers(values, full(0, 0.3), "inference")["micro_batch_size"].changes
    assert changes == {"micro_batch_size": 4, "device_iterations": 6}
