"""What a script sees of its executors and options, and which of its lines a finding names."""

import pytest

from ipuopts.report.reference import example_lines
from ipuopts.rules.every import RULES
from ipuopts.rules.rule import SCRIPT

LOSS = "model.forward = lambda x: F.mse_loss(model.second(model.first(x)), x)\n"
PIPELINE = LOSS + "poptorch.BeginBlock(model.second, ipu_id=1)\n"
OF_SCRIPTS = {name: rule for name, rule in RULES.items() if rule.form == SCRIPT}


@pytest.mark.parametrize("rule", OF_SCRIPTS.values(), ids=OF_SCRIPTS)
def test_a_rules_examples(rule, traced):
    failing, passing = (traced("\n".join(example_lines(rule, passes)), may_fail=True) for passes in (False, True))
    assert (passing.findings, passing.ending.kind) == ([], "finished")
    if rule.id in ("script-not-traced", "script-ended-early"):  # the command makes these from the ending
        assert (failing.ending.kind, bool(failing.compiles)) == ("cut short", rule.id == "script-ended-early")
    else:
        assert [(name, file) for name, file, _ in failing.findings] == [(rule.id, "script.py")]


@pytest.mark.parametrize(
    ("setter", "rows"),
    [
        ("outputMode(poptorch.OutputMode.Final)", 2),
        ("outputMode(poptorch.OutputMode.Sum)", 2),
        ("outputMode(poptorch.OutputMode.All)", 2 * 4 * 3),
        ("outputMode(poptorch.OutputMode.EveryN, 2)", 4 * 3),
    ],
)
def test_results_have_the_shape_of_a_whole_step(setter, rows, traced):
    done = traced(f"""
        options.replicationFactor(2).deviceIterations(4).{setter}.Training.gradientAccumulation(3)
        def forward(x):
            y = model.first(x)
            return {{"scores": y, "best": y.argmax(1), "name": "kept"}}, F.mse_loss(y, x)
        model.forward = forward
        result, loss = poptorch.trainingModel(model, options)(torch.ones(5 * 24, 4))
        assert (result["scores"].shape, loss.shape, result["name"]) == ((5 * {rows}, 4), ({rows},), "kept")
        assert result["best"].dtype == torch.int32 and loss.sum() == 0
    """)
    assert [(one.mode, one.stage_ipus, one.micro_batch_size) for one in done.compiles] == [("train", [0], 5)]


def test_a_single_result_stays_a_scalar_and_weights_stay_as_they_were(traced):
    done = traced(
        LOSS
        + """
before = model.first.weight.clone()
training = poptorch.trainingModel(model)
assert training(inputs).shape == () and training(x=inputs).shape == ()
assert torch.equal(training.first.weight, before) and training.model is model
"""
    )
    assert len(done.compiles) == 1


def test_the_refused_call_raises_and_counts_even_if_caught(traced):
    done = traced(
        PIPELINE
        + """
try:
    poptorch.trainingModel(model, options)(inputs)
except poptorch.Error as error:
    assert "gradient_accumulation" in str(error)
else:
    raise SystemExit("not refused")
"""
    )
    assert done.findings == [("pipeline-accumulation-too-small", "script.py", 6)]
    assert done.ending.kind == "finished"


@pytest.mark.parametrize(
    "lines",
    [
        "options.Training.gradientAccumulation(2)",
        "options.Training.gradient_accumulation = 2",
        "options.Training.gradientAccumulation(2)\noptions = options.clone()",
        "options.Training.gradientAccumulation(2)\nimport pickle; options = pickle.loads(pickle.dumps(options))",
        "options.Training.gradientAccumulation(2)\noptions.clone().Training.gradientAccumulation(1)",
    ],
)
def test_a_finding_points_at_the_setter(lines, traced):
    done = traced(f"{PIPELINE}{lines}\npoptorch.trainingModel(model, options)(inputs)")
    assert done.findings == [("pipeline-accumulation-too-small", "script.py", 4)]


def test_a_raw_key_is_placed_at_its_line(traced):
    done = traced("options._Popart.set('outlineTreshold', 1.0)\npoptorch.inferenceModel(model, options)(inputs)")
    assert done.findings == [("raw-key-unknown", "script.py", 2)]


def test_a_file_of_calls_is_placed_at_its_own_lines(traced, write):
    write("# few\nTraining.gradientAccumulation(2)\n", "few.config")
    done = traced(f"{PIPELINE}options.loadFromFile('few.config')\npoptorch.trainingModel(model, options)(inputs)")
    assert done.findings == [("pipeline-accumulation-too-small", "few.config", 2)]
    write("deviceIterations(2)\nanchorMode(1)\n", "old.config")
    assert traced("options.loadFromFile('old.config')").findings == [("missing-setter", "old.config", 2)]


@pytest.mark.parametrize(
    ("line", "rule"),
    [
        ("options.TensorLocations.numIOTiles(7)", "io-tiles-range"),
        ("options.anchorMode(1)", "missing-setter"),
        ("import popdist.poptorch; popdist.poptorch.Options().Distributed.disable()", "popdist-owns-replication"),
        ("poptorch.inferenceModel(model, options); options.deviceIterations(2)", "options-frozen"),
        ("poptorch.BeginBlock(poptorch.BeginBlock(model.first, ipu_id=0), ipu_id=1)", "block-assigned-twice"),
        ("poptorch.trainingModel(model, None, torch.optim.Adagrad(model.parameters()))", "optimizer-unsupported"),
        (
            "poptorch.trainingModel(model, None, torch.optim.Adam(model.parameters(), amsgrad=1))",
            "optimizer-unsupported",
        ),
        ("poptorch.optim.Adam(model.parameters(), accum_type=torch.double)", "accumulator-dtype"),
        (
            "options.Training.gradientAccumulation(2)\npoptorch.inferenceModel(model, options)",
            "inference-with-accumulation",
        ),
    ],
)
def test_what_poptorchs_python_layer_refuses(line, rule, traced):
    done = traced(line)
    assert (done.findings, done.ending.kind) == ([(rule, "script.py", 2)], "refused")
    assert rule in RULES


def test_another_packages_exception_is_no_finding(traced):
    done = traced("error = ValueError('no'); error.rule = 'theirs'; error.diagnostics = 1; raise error", may_fail=True)
    assert (done.findings, done.ending.reason) == ([], "raised ValueError: no")


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("poptorch.getIpuTensorId(inputs)", "poptorch.getIpuTensorId"),
        ("from poptorch._impl import NameScopeHook", "poptorch._impl.NameScopeHook"),
        ("import poptorch.testing", "poptorch.testing"),
        ("import popart; popart.Builder()", "popart.Builder"),
        ("import popdist; popdist.getDeviceId()", "popdist.getDeviceId"),
        ("import popxl", "popxl"),
        ("options._progress_bar", "poptorch.Options._progress_bar"),
        ("poptorch.inferenceModel(model)._debugGetPopartIR()", "PoplarExecutor._debugGetPopartIR"),
    ],
)
def test_a_name_that_is_lacking_says_so(line, name, traced):
    done = traced(f"assert not hasattr(poptorch, 'AnchorMode')\n{line}", may_fail=True)
    assert (done.ending.kind, done.ending.line, done.findings) == ("lacking", 3, [])
    assert done.ending.reason.endswith(f"has no {name}")


@pytest.mark.parametrize(
    ("line", "fixes"),
    [
        ("poptorch.Dataloader(options, inputs)", ("write DataLoader",)),
        ("poptorch.AnchorMode.All", ("write OutputMode",)),
        ("poptorch.inferenceModel(model).detachFromDevise()", ("write detachFromDevice",)),
        ("from poptorch import TrainingModel", ("write trainingModel",)),
        ("from poptorch.optim import Lion", ()),
        ("import poptorch.experimental", ()),
    ],
)
def test_a_name_that_the_sdk_lacks_too_is_the_scripts_mistake(line, fixes, traced):
    done = traced(f"assert getattr(poptorch, 'Nothing', None) is None\n{line}")
    assert (done.findings, done.diagnostics[0].fixes) == ([("name-not-in-sdk", "script.py", 3)], fixes)


def test_the_device_state_is_poptorchs(traced):
    done = traced("""
        import pytest
        run = poptorch.inferenceModel(model)
        assert not run.isCompiled() and not run._executable
        with pytest.raises(poptorch.Error, match="no executable"):
            run.copyWeightsToHost()
        run.compile(inputs)
        assert run.isCompiled() and run.isAttachedToDevice()
        run.detachFromDevice()
        with pytest.raises(poptorch.Error, match="has no device"):
            run.detachFromDevice()
        run(inputs)
        assert run.isAttachedToDevice()
        run.destroy()
        run(torch.ones(3, 4))
    """)
    assert [one.micro_batch_size for one in done.compiles] == [2, 3]


def test_a_half_accumulator_switches_to_the_running_mean(traced):
    line = "poptorch.trainingModel(model, None, poptorch.optim.LAMB(model.parameters(), accum_type=torch.half))(inputs)"
    (one,) = traced(LOSS + line, saves_configs=True).compiles
    assert one.options["meanAccumulationAndReplicationReductionStrategy"] == 0
    assert "optimizer: lamb\n" in one.config.text and "accum_type: float16\n" in one.config.text


BUILT = f"""{PIPELINE}import ipuopts
config = ipuopts.setup(ipuopts.load("run.yaml"))
options = ipuopts.build_train_options(config{{more}})
{{change}}
optimizer = ipuopts.build_optimizer(model, config)
assert type(options) is poptorch.Options and type(optimizer) is poptorch.optim.LAMB
poptorch.trainingModel(model, options, optimizer)(torch.ones(6, 4))
"""


@pytest.mark.parametrize("more", ["", ", options, backend='poptorch'"])
def test_a_built_setting_is_placed_in_its_config(more, traced, write):
    write("optimizer: lamb\ngradient_accumulation: 2\ntuning: none\n", "run.yaml")
    done = traced(BUILT.format(more=more, change=""))
    assert done.findings == [("pipeline-accumulation-too-small", "run.yaml", 2)]


def test_a_later_call_takes_the_setting_over_from_the_config(traced, write):
    write("optimizer: lamb\ngradient_accumulation: 3\ntuning: none\n", "run.yaml")
    assert traced(BUILT.format(more="", change="")).findings == []
    done = traced(BUILT.format(more="", change="options.Training.gradientAccumulation(2)"))
    assert done.findings == [("pipeline-accumulation-too-small", "script.py", 7)]


def test_a_config_that_the_builder_refuses_is_a_finding(traced, write):
    write("optimizer: lamb\nreplicas: 6\n", "run.yaml")
    assert traced(BUILT.format(more="", change="")).findings == [("ipus-not-power-of-two", "run.yaml", 2)]


def test_popdist_reports_poprun_s_variables(traced, monkeypatch):
    source = """
        import popdist, popdist.poptorch, horovod.torch as hvd
        options = popdist.poptorch.Options() if popdist.isPopdistEnvSet() else options
        hvd.init()
        assert hvd.size() == 1 and torch.equal(hvd.allreduce(inputs, op=hvd.Sum), inputs)
        assert popdist.execute_on_instances({0}, max, 1, 2) == 2
        poptorch.inferenceModel(model, options)(torch.ones(8, 4))
    """
    assert traced(source).compiles[0].options["replication_factor"] == 1
    monkeypatch.setenv("POPDIST_NUM_TOTAL_REPLICAS", "8")
    monkeypatch.setenv("POPDIST_NUM_LOCAL_REPLICAS", "4")
    (one,) = traced(source).compiles
    assert (one.options["replication_factor"], one.options["num_distributed_processes"]) == (4, 2)


def test_an_optimizer_keeps_its_values_through_a_copy_and_a_scheduler(traced):
    done = traced("""
        import copy, pytest
        optimizer = poptorch.optim.SGD(model.parameters(), 0.1, 0.9, use_combined_accum=True, velocity_scaling=8.0)
        twin = copy.deepcopy(optimizer)
        assert twin.use_combined_accum and twin.param_groups[0]["velocity_scaling"] == 8
        assert not twin.variable_attrs.isConstant("momentum") and twin.variable_attrs.isConstant("weight_decay")
        twin.load_state_dict(optimizer.state_dict())
        with pytest.raises(RuntimeError, match="only its own"):
            twin.load_state_dict(torch.optim.SGD(model.parameters(), 0.1).state_dict())
        with pytest.raises(TypeError, match="max_grad_norm"):
            poptorch.optim.LAMB(model.parameters(), max_grad_norm=1.0)
        lamb = poptorch.optim.LAMB(model.parameters(), lr=1.0)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(lamb, 0.5)
        lamb.step(), scheduler.step()
        assert lamb.param_groups[0]["lr"] == 0.5
    """)
    assert done.ending.kind == "finished"


@pytest.mark.parametrize(
    "optimizer",
    ["AdamW(weights, betas=[0.9, 0.98])", "LAMB(weights, eps='1e-6')", "SGD(weights, 0.1, loss_scaling='1e3')"],
)
def test_an_optimizers_values_as_yaml_gives_them_are_refused(optimizer, traced):
    done = traced(
        LOSS
        + f"""weights = model.parameters()
optimizer = poptorch.optim.{optimizer}
poptorch.trainingModel(model, options, optimizer)(inputs)
"""
    )
    assert done.findings == [("optimizer-value-type", "script.py", 5)]


def test_a_tensor_for_a_learning_rate_is_refused_after_the_compile_too(traced):
    done = traced(
        LOSS
        + """optimizer = poptorch.optim.SGD(model.parameters(), 0.1)
training = poptorch.trainingModel(model, options, optimizer)
training(inputs)
optimizer.set_state_dict(optimizer.get_state_dict())
optimizer.param_groups[0]["lr"] = torch.tensor(0.01)
training.setOptimizer(optimizer)
""",
        may_fail=True,
    )
    assert done.findings == [("optimizer-value-type", "script.py", 8)]


@pytest.mark.parametrize(
    ("method", "setter"),
    [("cycleCount", "logCycleCount(True)"), ("copyNamedBuffersToDevice", "updatableNamedBuffers([])")],
)
def test_a_method_that_needs_an_option(method, setter, traced):
    script = "run = poptorch.inferenceModel(model, options{}); run(inputs); run." + method + "()"
    assert traced(script.format(f".{setter}")).ending.kind == "finished"
    assert traced(script.format("")).findings == [("executor-wrong-state", "script.py", 2)]


@pytest.mark.parametrize(
    ("compiled", "given", "is_refused"),
    [
        ("(inputs,)", "[inputs]", True),
        ("{0: inputs}", "__import__('collections').OrderedDict({0: inputs})", True),
        ("[inputs]", "[inputs + 1]", False),
    ],
)
def test_a_later_call_must_pass_the_same_kind_of_container(compiled, given, is_refused, traced):
    done = traced(f"""
        model.forward = lambda batch: model.first(batch[0])
        run = poptorch.inferenceModel(model)
        run({compiled})
        run({given})
    """)
    assert done.findings == [("inputs-differ-from-compile", "script.py", 5)] * is_refused


def test_an_optimizers_facts_are_credited_to_it(traced):
    script = "adam = poptorch.optim.AdamW(model.parameters(), bias_correction=False)\n"
    done = traced(LOSS + script + "poptorch.trainingModel(model, options, adam)(inputs)")
    details = {detail for found in done.diagnostics for detail in found.details}
    assert "optimizer: adamw comes from the optimizer" in details
