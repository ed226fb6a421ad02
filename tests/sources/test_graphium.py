import pytest
from records import build, rules

import ipuopts
from ipuopts import load

GRAPHIUM = """\
accelerator:
  ipu_config:
    - deviceIterations(30)  # a comment
    - replicationFactor(4)
    - Precision.enableStochasticRounding(True)
  ipu_inference_config:
    - replicationFactor(1)
  accelerator_kwargs:
    gnn_layers_per_ipu: [4, 4, 4, 4]
"""


def test_graphium(write):
    file = write(GRAPHIUM)
    inference = load(file).for_mode("inference")
    assert (inference.replicas, inference.device_iterations, inference.enable_stochastic_rounding) == (1, 30, True)
    assert (load(file).replicas, load(file).ipus_per_replica, load(file).origin("replicas").line) == (4, 4, 4)
    assert rules(file) == []
    assert rules(file, gradient_accumulation=2) == ["pipeline-accumulation-too-small"]


WHOLE = """\
constants: {name: toy, seed: 11}
accelerator:
  type: ipu
  config_override:
    datamodule: {args: {batch_size_training: 12, batch_size_inference: 20}}
    trainer:
      trainer:
        accumulate_grad_batches: 6
        precision: 16-true
  ipu_config:
    - deviceIterations(3)
    - outputMode(poptorch.OutputMode.Sum)
  accelerator_kwargs: {gnn_layers_per_ipu: [2, 2]}
"""


def test_what_its_loader_adds_reaches_both_modes(write):
    file = write(WHOLE)
    for mode, accumulation, batch in (("train", 6, 12), ("inference", 1, 20)):
        options = build(file, mode).toDict()
        assert options["gradient_accumulation"] == accumulation
        assert (options["random_seed"], options["model_name"], options["output_mode"]) == (11, "toy_train", 2)
        assert (options["partialsTypeMatMuls"], options["device_iterations"]) == ("half", 3)
        assert load(file).for_mode(mode).micro_batch_size == batch
    assert rules(file) == []


@pytest.mark.parametrize("precision", ["16", "16-mixed", "32"])
def test_only_true_half_precision_has_half_partials(precision, write):
    assert "partialsTypeMatMuls" not in build(write(WHOLE.replace("16-true", precision))).toDict()


def test_too_little_accumulation_is_found_at_its_line(write):
    file = write(WHOLE.replace("batches: 6", "batches: 2"))
    (error,) = [found for found in ipuopts.check(file) if found.severity != "note"]
    assert (error.rule, error.line, error.fixes[0]) == (
        "pipeline-accumulation-too-small",
        8,
        "accumulate_grad_batches: 3",
    )
    assert rules(write(WHOLE.replace("accumulate_grad_batches: 6", ""))) == ["pipeline-accumulation-too-small"]


@pytest.mark.parametrize(
    "old, new",
    [
        ("outputMode(poptorch.OutputMode.Sum)", "Training.gradientAccumulation(N)"),
        ("constants:", "trainer: {trainer: {accumulate_grad_batches: N}}\nconstants:"),
    ],
)
def test_a_second_accumulation_must_agree(old, new, write):
    assert rules(write(WHOLE.replace(old, new.replace("N", "6"))), "error") == []
    assert rules(write(WHOLE.replace(old, new.replace("N", "8"))), "error") == ["conflicting-spellings"]


def test_a_config_goes_over_the_file_that_it_names(write):
    write(WHOLE, "expts/base.yaml")
    config = load(write("constants: {seed: 5, config_override: expts/base.yaml}", "expts/runs/gin.yaml"))
    assert (config.seed, config.gradient_accumulation) == (5, 6)
    assert str(config.origin("gradient_accumulation")) == "expts/base.yaml:8"
    (error,) = ipuopts.check(write("constants: {config_override: gone.yaml}"))
    assert (error.rule, error.line) == ("source-not-found", 1)


def test_references_to_other_keys_are_filled_in(write):
    text = WHOLE.replace("seed: 11", "seed: 11, steps: 9").replace("batches: 6", "batches: ${constants.steps}")
    config = load(write(text.replace("Iterations(3)", "Iterations(${constants.steps})")))
    assert (config.gradient_accumulation, config.device_iterations) == (9, 9)
    assert rules(write(WHOLE.replace("batches: 6", "batches: ${constants.gone}"))) == ["invalid-value"]


def test_another_accelerator_gets_a_note(write):
    (note,) = load(write(WHOLE.replace("type: ipu", "type: gpu"))).diagnostics
    assert (note.severity, note.line) == ("note", 3)
