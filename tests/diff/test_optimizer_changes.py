"""Each expectation was read from PopART's hash functions: sgd.cpp:775, adam.cpp:617, adaptive.cpp:508."""

import json

import pytest

RECOMPILES, KEEPS = (True, False), (False, False)
OWN_FOLDER = RECOMPILES  # PopART's key misses the change, so it takes the sub-folder to recompile
MOMENTUM = "momentum: 0.9"
NO_MOMENTUM = "gradient_accumulation: 4"


@pytest.fixture
def effects(cli, write):
    def effects(old, new):
        result = cli("diff", write(f"{{{old}}}", "a.yaml"), write(f"{{{new}}}", "b.yaml"), "--format", "json")
        return {one["key"]: (one["recompiles"], one["stale_cache"]) for one in json.loads(result.out)["changes"]}

    return effects


@pytest.mark.parametrize(
    "both, key, old, new, expected",
    [
        (MOMENTUM, "nesterov", "false", "true", OWN_FOLDER),
        (MOMENTUM, "nesterov", "true", "false", OWN_FOLDER),
        (MOMENTUM, "nesterov", "null", "true", RECOMPILES),
        ("optimizer: adam", "nesterov", "false", "true", KEEPS),
        (MOMENTUM, "loss_scaling", "128", "256", KEEPS),
        (MOMENTUM, "loss_scaling", "null", "1", RECOMPILES),
        ("optimizer: adam, auto_loss_scaling: true", "loss_scaling", "null", "8", KEEPS),
        (MOMENTUM, "lr", "null", "0.5", KEEPS),
        ("optimizer: adam", "lr", "null", "0.5", KEEPS),
        ("optimizer: sgd", "momentum", "0", "0.9", KEEPS),
        ("optimizer: sgd", "momentum", "null", "0", RECOMPILES),
        ("optimizer: sgd_combined, loss_scaling: 8", "velocity_scaling", "null", "2", KEEPS),
        ("optimizer: sgd_combined", "velocity_scaling", "null", "2", RECOMPILES),
        (MOMENTUM, "max_grad_norm", "1", "2", RECOMPILES),
        (MOMENTUM, "max_grad_norm", "null", "0", KEEPS),
        (MOMENTUM, "optimizer", "null", "sgd", KEEPS),
        (MOMENTUM, "optimizer", "sgd", "sgd_combined", RECOMPILES),
        (NO_MOMENTUM, "optimizer", "sgd", "sgd_combined", OWN_FOLDER),
        (NO_MOMENTUM + ", precision: '32.32'", "optimizer", "sgd", "sgd_combined", KEEPS),
        (NO_MOMENTUM, "velocity_accum_type", "float32", "float16", KEEPS),
        (MOMENTUM, "velocity_accum_type", "float32", "float16", RECOMPILES),
        (MOMENTUM, "accum_type", "null", "float32", KEEPS),
        (NO_MOMENTUM, "accum_type", "float32", "float16", RECOMPILES),
        (NO_MOMENTUM + ", mean_reduction_strategy: running", "accum_type", "float32", "float16", OWN_FOLDER),
        ("optimizer: adam", "first_order_momentum_accum_type", "null", "float16", RECOMPILES),
        ("optimizer: rmsprop", "second_order_momentum_accum_type", "float32", "float16", RECOMPILES),
        ("optimizer: adamw", "bias_correction", "true", "false", KEEPS),
        ("optimizer: lamb", "bias_correction", "true", "false", RECOMPILES),
        ("optimizer: lamb", "bias_correction", "null", "true", KEEPS),
        ("optimizer: lamb", "max_weight_norm", "10", "0", KEEPS),
        ("optimizer: lamb", "betas", "[0.9, 0.99]", "[0.8, 0.9]", KEEPS),
        ("optimizer: lamb", "optimizer_eps", "null", "1e-6", RECOMPILES),
        ("optimizer: rmsprop", "rmsprop_decay", "0.9", "0.8", KEEPS),
        ("lr: 1, seed: 1", "optimizer", "rmsprop", "rmsprop_tf", OWN_FOLDER),
        ("lr: 1, seed: 1", "optimizer", "adam", "adamw", RECOMPILES),
        ("optimizer: adamw", "weight_decay", "0.1", "0", KEEPS),
        ("optimizer: adamw, weight_decay: 0.1", "decay_biases_and_norms", "false", "true", KEEPS),
        ("optimizer: adamw", "decay_biases_and_norms", "false", "true", RECOMPILES),
        ("optimizer: adam", "decay_biases_and_norms", "false", "true", KEEPS),
    ],
)
def test_one_key(both, key, old, new, expected, effects):
    assert effects(f"{both}, {key}: {old}", f"{both}, {key}: {new}") == {key: expected}


def test_two_spellings_of_one_optimizer_keep_the_cache(effects):
    found = effects("optimizer: lamb, bias_correction: false", "optimizer: lamb_no_bias_correction")
    assert found == {"optimizer": KEEPS, "bias_correction": KEEPS}
