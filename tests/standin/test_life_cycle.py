"""The script's side of a verdict: what PopTorch refuses between one call and the next."""

import pytest

TRAINING = """\
model.forward = lambda x: F.mse_loss(model.first(x), x)
optimizer = {}
training = poptorch.trainingModel(model, options, optimizer); training(inputs)
"""
SGD = TRAINING.format("poptorch.optim.SGD(model.parameters(), lr=0.1)")
STEP = "schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5); schedule.step(); "


@pytest.mark.parametrize(
    ("optimizer", "line", "rule"),
    [
        (
            "poptorch.optim.AdamW(model.parameters())",
            STEP + "training.setOptimizer(optimizer)",
            "optimizer-cannot-change",
        ),
        ("poptorch.optim.AdamW(model.parameters(), 0.1)", STEP + "training.setOptimizer(optimizer)", None),
        (
            "poptorch.optim.SGD(model.parameters(), 0.1)",
            "training.setOptimizer(poptorch.optim.Adam(model.parameters(), 0.1))",
            "optimizer-cannot-change",
        ),
        ("torch.optim.Adam(model.parameters())", STEP + "training(inputs)", "optimizer-change-not-sent"),
        (
            "poptorch.optim.SGD(model.parameters(), 0.1, loss_scaling=2.0)",
            "optimizer.loss_scaling = 4.0; training(inputs)",
            "optimizer-change-not-sent",
        ),
        (
            "torch.optim.Adam(model.parameters())",
            STEP + "training.setOptimizer(optimizer); " + STEP + "training(inputs)",
            None,
        ),
    ],
)
def test_a_change_to_the_optimizer(optimizer, line, rule, traced):
    assert traced(TRAINING.format(optimizer) + line).findings == ([(rule, "script.py", 5)] if rule else [])


@pytest.mark.parametrize(
    ("line", "rule"),
    [
        ("del training; poptorch.trainingModel(model)", "model-wrapped-twice"),
        ("training.destroy(); poptorch.trainingModel(model)(inputs)", None),
        ("model.destroy(); assert not training.isCompiled() and type(model) is torch.nn.Sequential", None),
        ("training.destroy(); training(inputs); training.destroy()", "executor-wrong-state"),
        ("training.attachToDevice()", "executor-wrong-state"),
        ("training.getAnchoredTensor('absent')", "executor-wrong-state"),
        ("poptorch.inferenceModel(model).rng_state", "executor-wrong-state"),
        ("poptorch.inferenceModel(model).setOptimizer(optimizer)", "executor-wrong-state"),
        ("import contextlib\nwith contextlib.suppress(poptorch.Error): training.attachToDevice()", None),
        ("assert optimizer.has_state() and type(model).__name__ == 'PoptorchSequential'", None),
        ("import copy; assert not hasattr(copy.deepcopy(model), 'destroy')", None),
    ],
)
def test_a_call_in_the_life_of_an_executor(line, rule, traced):
    assert traced(SGD + line).findings == ([(rule, "script.py", 5)] if rule else [])


def test_a_warm_up_that_is_sent_after_each_step_is_no_finding(traced):
    done = traced("""
        model.forward = lambda x: F.mse_loss(model.first(x), x)
        optimizer = torch.optim.Adam(model.parameters())
        training = poptorch.trainingModel(model, options, optimizer)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: step / 10)
        for _ in range(3):
            training(inputs), optimizer.step(), schedule.step(), training.setOptimizer(optimizer)
    """)
    assert (done.findings, done.ending.kind) == ([], "finished")


def test_a_layer_with_buffers_belongs_to_one_training_model(traced):
    done = traced("""
        norm = torch.nn.BatchNorm1d(4)
        poptorch.trainingModel(torch.nn.Sequential(norm))
        poptorch.trainingModel(torch.nn.Sequential(norm))
    """)
    assert done.findings == [("model-wrapped-twice", "script.py", 4)]


def test_a_saved_model_loads_as_another_compile(traced):
    done = traced("""
        poptorch.inferenceModel(model).compileAndExport("model.poptorch", inputs)
        assert poptorch.load("model.poptorch")(inputs).shape == (2, 4)
    """)
    assert (len(done.compiles), done.findings) == (2, [])


def test_a_plain_argument_must_keep_its_value(traced):
    done = traced("""
        model.forward = lambda x, dtype: model.first(x).to(dtype)
        run = poptorch.inferenceModel(model)
        run(inputs, torch.half); run(dtype=torch.half, x=inputs)
        run(inputs, torch.float)
    """)
    assert done.findings == [("inputs-differ-from-compile", "script.py", 5)]


def test_the_args_parser_binds_a_call_as_forward_gets_it(traced):
    done = traced("""
        from poptorch._args_parser import ArgsParser
        call = ArgsParser(lambda x, scale=2, **more: x)([inputs], {"mask": inputs}, False)
        assert (call.arg_names, call.args[1], list(call.kwargs)) == (["x", "scale"], 2, ["mask"])
        assert len(call.asPackedFlatTuple()) == 2
    """)
    assert done.ending.kind == "finished"


TWO_MODELS = """\
import ipuopts; model.forward = lambda x: F.mse_loss(model.first(x), x); step = torch.ones(16, 4)
training = poptorch.trainingModel(model, ipuopts.build_train_options("job.yaml")); training(step)
validation = poptorch.inferenceModel(model, ipuopts.build_inference_options("job.yaml"))
"""


@pytest.mark.parametrize(
    ("config", "lines", "refused_at"),
    [
        ("system: pod16", "validation(step)", 5),
        ("system: pod16", "training.detachFromDevice(); validation(step)\ntraining(step)", 6),
        ("system: pod16", "training.detachFromDevice(); validation(step); validation.destroy(); training(step)", None),
        ("system: pod16", "del training; validation(step)", None),
        ("system: pod32", "validation(step)", None),
        ("system: pod16\nignore: [ipus-still-attached]", "validation(step)", None),
        ("", "validation(step)", None),
    ],
)
def test_attached_models_must_fit_the_system_together(config, lines, refused_at, traced, write):
    write(f"replicas: 16\n{config}\n", "job.yaml")
    done = traced(TWO_MODELS + lines)
    assert done.findings == ([("ipus-still-attached", "script.py", refused_at)] if refused_at else [])
    if refused_at:
        assert done.diagnostics[-1].message == "training and validation together need 32 IPUs, and a Pod16 has 16"
