"""Costs and placement, on outlines written out by hand. None of this needs torch."""

import pytest

import ipuopts
from ipuopts.fit import report
from ipuopts.fit.placing import Subject, lower_bound
from ipuopts.model.outline import Outline, Part, Tensor
from ipuopts.rules.assembling import job_of

N = 10_000
ADAM = {"optimizer": "adam", "gradient_accumulation": 8}
MOMENTUM = {"momentum": 0.9, "gradient_accumulation": 8}
PHASED = {"execution": "serial_phased", "execution_phases": ["a", "b"], **ADAM}
STACK = Outline(
    (
        Part(""),
        Part("embedding", (Tensor(1000, 4),)),
        Part("blocks", (), False),
        *(
            part
            for index in range(6)
            for part in (
                Part(f"blocks.{index}"),
                Part(f"blocks.{index}.up", (Tensor(60, 4),)),
                Part(f"blocks.{index}.down", (Tensor(40, 4),)),
            )
        ),
        Part("head", (Tensor(1, 4),)),
    ),
    (tuple(f"blocks.{index}" for index in range(6)),),
)


def measured(outline, config, mode="train"):
    parts = [
        part._replace(tensors=tuple(one._replace(name=f"{part.name}.{n}") for n, one in enumerate(part.tensors)))
        for part in outline.parts
    ]
    subject = Subject.declared(outline._replace(parts=tuple(parts)))
    return subject, lower_bound(subject, job_of(ipuopts.load(config), mode))


def bound_of(outline, config, mode="train"):
    return measured(outline, config, mode)[1]


def alone(tensor):
    return Outline((Part("", (tensor,)),))


def of_one(tensor, config, mode="train"):
    return bound_of(alone(tensor), config, mode)


@pytest.mark.parametrize(
    ("config", "per_element"),
    [
        ({}, (2, 0, 0)),
        ({"optimizer": "sgd", "momentum": 0, "gradient_accumulation": 8}, (2, 2, 0)),
        ({"global_batch_size": 8}, (2, 2, 0)),
        ({"optimizer": "sgd", **MOMENTUM}, (2, 2, 4)),
        ({"optimizer": "sgd", "accum_type": "float32", "velocity_accum_type": "float16", **MOMENTUM}, (2, 4, 2)),
        ({"optimizer": "sgd_combined", "accum_type": "float32", **MOMENTUM}, (2, 2, 0)),
        ({"optimizer": "sgd_combined", "nesterov": True, **MOMENTUM}, (2, 4, 0)),
        ({"optimizer": "sgd_combined", "offload_optimizer": True, **MOMENTUM}, (2, 2, 0)),
        ({"optimizer": "sgd_combined", "accumulator_location.on_chip": False, **MOMENTUM}, (2, 0, 0)),
        ({"optimizer": "sgd_combined", "momentum": 0.9}, (2, 0, 2)),
        ({"optimizer": "sgd_combined", "momentum": 0.9, "offload_optimizer": True}, (2, 0, 0)),
        ({"optimizer": "sgd_combined"}, (2, 0, 0)),
        ({"optimizer": "rmsprop"}, (2, 0, 4)),
        ({"optimizer": "rmsprop_tf", "first_order_momentum_accum_type": "float16", **MOMENTUM}, (2, 2, 6)),
        ({"optimizer": "lamb_no_bias_correction"}, (2, 0, 8)),
        ({**ADAM, "second_order_momentum_accum_type": "float16"}, (2, 2, 6)),
        ({**ADAM, "offload_optimizer": True}, (2, 2, 0)),
        ({**ADAM, "enable_optimizer_rts": True}, (2, 2, 8)),
        ({**ADAM, "enable_optimizer_rts": True, "replicas": 4}, (2, 2, 2)),
        ({**ADAM, "enable_optimizer_rts": True, "replicas": 8, "distributed_processes": 4}, (2, 2, 4)),
        ({**ADAM, "weight_location.replicated_tensor_sharding": True, "replicas": 2}, (1, 2, 8)),
        ({**ADAM, "accumulator_location.replicated_tensor_sharding": True, "replicas": 2}, (2, 1, 8)),
        ({**ADAM, "weight_location.on_chip": False}, (0, 2, 8)),
        ({**ADAM, "offload_optimizer": True, "optimizer_location.min_elements_for_off_chip": N + 1}, (2, 2, 8)),
        (PHASED, (0, 0, 0)),
        ({**PHASED, "weight_location.min_elements_for_sharding": 8}, (2, 0, 0)),
    ],
    ids=str,
)
def test_bytes_of_weights_accumulators_and_state(config, per_element):
    assert of_one(Tensor(N, 2), config).loads == [(N, *(N * size for size in per_element), 0, 0, 0)]


@pytest.mark.parametrize(
    ("tensor", "precision", "size"),
    [
        (Tensor(N, 4), None, 4),
        (Tensor(N, 8), None, 4),
        (Tensor(N, 4), "16.16", 2),
        (Tensor(N, 4), "16.32", 4),
        (Tensor(N, 2), "32.32", 2),
        (Tensor(N, 4, is_float=False), "16.16", 4),
    ],
)
def test_a_weight_has_the_narrower_of_its_own_type_and_the_precision(tensor, precision, size):
    assert of_one(tensor, {"precision": precision}).fullest == N * size


def test_frozen_weights_and_inference_carry_nothing_more():
    assert of_one(Tensor(N, 2, is_trainable=False), ADAM).fullest == 2 * N
    for config in (ADAM, {"optimizer": "sgd_combined", **MOMENTUM}):
        assert of_one(Tensor(N, 2), config, "inference").fullest == 2 * N


def test_small_state_tensors_are_not_sharded():
    config = {"optimizer": "adam", "enable_optimizer_rts": True, "replicas": 4}
    assert [of_one(Tensor(size, 2), config).loads[0].optimizer_state for size in (8191, 8192)] == [8 * 8191, 2 * 8192]


def test_sharding_reaches_only_the_replicas_that_one_process_can_drive():
    config = {"optimizer": "adam", "enable_optimizer_rts": True, "replicas": 128}
    assert of_one(Tensor(64 * N, 2), config).loads[0].optimizer_state == 8 * N


def test_a_pipeline_accumulates_unless_the_config_says_otherwise():
    def accumulators(**config):
        return bound_of(STACK, {"layers_per_ipu": [3, 3], **config}).loads[0].accumulators

    assert [accumulators(), accumulators(gradient_accumulation=1), accumulators(execution="sharded")] == [5200, 0, 0]


@pytest.mark.parametrize(
    ("config", "mib"),
    [
        ({}, 897),
        ({"system": "c600"}, 897),
        ({"offline_target_ipu_version": 1}, 304),
        ({"offline_target_ipu_version": 1, "system": "pod16"}, 897),
        ({"offline_target_ipu_version": 1, "system": "pod16", "compile_only": True}, 304),
    ],
)
def test_the_verdict_turns_at_the_last_byte_of_the_chip(config, mib):
    verdicts = [of_one(Tensor(mib * 2**20 + over, 1), config).verdict for over in (0, 1)]
    assert verdicts == ["not-ruled-out", "cannot-fit"]


def test_only_what_is_absent_is_listed_as_assumed():
    bare = " ".join(report.assumptions(*measured(alone(Tensor(N, 2)), {"gradient_accumulation": 2})))
    assert all(word in bare for word in ("layout", "Mk2", "precision", "optimizer", "accum_type", "momentum"))
    full = {"pipeline_splits": [], "system": "pod4", "precision": "16.16", "optimizer": "sgd", "momentum": 0}
    assert list(report.assumptions(*measured(alone(Tensor(N, 2)), full))) == [
        "the forward pass uses every parameter, in the order that the model declares them"
    ]


@pytest.mark.parametrize(
    ("config", "parameters"),
    [
        ({}, [1601]),
        ({"layers_per_ipu": [6]}, [1601]),
        ({"layers_per_ipu": [0, 4, 2]}, [1000, 400, 201]),
        ({"layers_per_ipu": [6, 0]}, [1600, 1]),
        ({"layers_per_ipu": [1, "auto", "auto"]}, [1100, 200, 301]),
        ({"layers_per_ipu": [2], "ipus_per_replica": 3}, [1200, 200, 201]),
        ({"layers_per_ipu": ["auto"], "ipus_per_replica": 2}, [1300, 301]),
        ({"layers_per_ipu": [2, 4], "stage_ipus": [0, 1, 0]}, [1201, 400]),
        ({"layers_per_ipu": [3], "ipus_per_replica": 2, "stage_ipus": [0, 1, 0]}, [1301, 300]),
        ({"layers_per_ipu": [1, 1, 1, 3], "stage_ipus": [0, 1, 0, 1]}, [1200, 401]),
        ({"layers_per_ipu": [3, 3], "ipus_per_replica": 4}, [1300, 301, 0, 0]),
        ({"pipeline_splits": ["blocks/0", "blocks.2.down"]}, [1000, 260, 341]),
        ({"pipeline_splits": ["blocks", "head"], "stage_ipus": [0, 1, 0]}, [1001, 600]),
        ({"pinned_modules": {"blocks.3": 1}}, [1300, 301]),
        ({"layers_per_ipu": [3, 3], "pinned_modules": {"embedding": 2}}, [300, 301, 1000]),
        ({"layers_per_ipu": [3, 3], "pinned_modules": {"embedding": 1}, "stage_ipus": [1, 0, 1]}, [300, 1301]),
        ({"layers_per_ipu": [1, 1], "layer_modules": ["blocks.[24]"]}, [1400, 201]),
    ],
    ids=str,
)
def test_parameters_on_each_ipu(config, parameters):
    assert [load.parameters for load in bound_of(STACK, config).loads] == parameters


def test_an_unknown_split_is_spread_evenly_but_a_tensor_stays_whole():
    small = Outline((Part("", (Tensor(1, 1),) * 11),))
    assert sorted(load.bytes for load in bound_of(small, {"ipus_per_replica": 4}).loads) == [5, 5, 6, 6]
    subject, bound = measured(STACK, {"ipus_per_replica": 3})
    assert [load.parameters for load in bound.loads] == [1000, 301, 300]
    assert "even spread" in next(report.assumptions(subject, bound))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"layers_per_ipu": [3, 4]}, "places 7 blocks, but the model has 6 blocks in blocks"),
        ({"layers_per_ipu": [2]}, "places 2 blocks"),
        ({"layers_per_ipu": [7, "auto"]}, "places 7 blocks"),
        ({"layers_per_ipu": [2, 2, 2], "stage_ipus": [0, 1]}, "makes 3 stages, but stage_ipus has 2"),
        ({"pipeline_splits": ["head"], "stage_ipus": [0, 1, 2]}, "makes 2 stages, but stage_ipus has 3"),
        ({"pipeline_splits": ["blocks/2/dwon"]}, "did you mean blocks/2/down?"),
        ({"pipeline_splits": ["block.2"]}, "did you mean blocks.2?"),
        ({"pipeline_splits": ["zzz"]}, "its top-level modules are [embedding, blocks, head]"),
        ({"pipeline_splits": ["blocks/4", "blocks/1"]}, "names blocks/1 after blocks/4"),
        ({"pipeline_splits": ["blocks/4", "blocks.4"]}, "names blocks.4 twice"),
    ],
    ids=str,
)
def test_a_layout_that_does_not_match_the_model(config, message):
    with pytest.raises(ipuopts.ConfigError) as raised:
        bound_of(STACK, config)
    assert message in str(raised.value)


def test_weights_above_two_gibibytes_need_a_file():
    def is_hinted(elements, **config):
        subject, bound = measured(alone(Tensor(elements, 4)), {"weight_location.on_chip": False, **config})
        return "saveInitializersToFile" in " ".join(report.warnings_of(subject, bound))

    assert is_hinted(2**29 + 1) and not is_hinted(2**29)
    assert not is_hinted(2**29 + 1, precision="16.16")
    assert not is_hinted(2**29 + 1, popart={"saveInitializersToFile": "weights.bin"})


def test_layers_need_a_list_of_blocks():
    with pytest.raises(ipuopts.ConfigError, match="the model has none"):
        of_one(Tensor(N, 2), {"layers_per_ipu": [1, 1]})
