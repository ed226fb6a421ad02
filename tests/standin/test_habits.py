"""What real scripts do around their compile."""

import pytest


def test_the_script_is_main_and_keeps_its_name(traced, write):
    done = traced("""
        import os, pickle, sys
        class Own: pass
        assert sys.argv[0] == "script.py" and os.path.samefile(__file__, "script.py")
        assert vars(sys.modules["__main__"]) is globals() and type(pickle.loads(pickle.dumps(Own()))) is Own
        assert not os.path.exists("__pycache__")
    """)
    assert done.ending.kind == "finished"


def test_a_training_model_keeps_the_mode_that_it_was_wrapped_in(traced):
    done = traced("""
        class Net(torch.nn.Linear):
            def forward(self, x):
                return F.mse_loss(super().forward(x), x) if self.training else super().forward(x)
        net = Net(4, 4)
        training, validation = poptorch.trainingModel(net), poptorch.inferenceModel(net.eval())
        assert (training(inputs).shape, validation(inputs).shape) == ((), (2, 4))
    """)
    assert (done.findings, len(done.compiles)) == ([], 2)


def test_a_wrapped_model_can_be_copied_pickled_and_destroyed(traced):
    done = traced("""
        import copy, pickle
        class Net(torch.nn.Linear):
            def forward(self, x):
                return F.mse_loss(super().forward(x), x)
        net = poptorch.BeginBlock(Net(4, 4), ipu_id=0)
        training = poptorch.trainingModel(net, options.deviceIterations(2))
        loader = poptorch.DataLoader(options, inputs)
        training(*loader)
        for copied in (copy.deepcopy, lambda thing: pickle.loads(pickle.dumps(thing))):
            poptorch.trainingModel(copied(net), copied(options).clone().deviceIterations(1))(*copied(loader))
            assert copied(training).state_dict().keys() == net.state_dict().keys()
        net.destroy()
        assert not training.isCompiled()
        poptorch.trainingModel(net)(inputs)
    """)
    assert (done.findings, [one.micro_batch_size for one in done.compiles]) == ([], [1, 2, 2, 2])


def test_forward_sees_one_row_of_a_grouped_parameter(traced):
    done = traced("""
        model.scale = torch.nn.Parameter(torch.ones(2, 4, 3))
        model.__class__ = type("Net", (torch.nn.Module,), {"forward": lambda self, x: x @ self.scale})
        run = poptorch.inferenceModel(model, options.replicationFactor(2))
        run.scale.replicaGrouping(poptorch.CommGroupType.NoGrouping, 0, poptorch.VariableRetrievalMode.OnePerGroup)
        assert run(inputs).shape == (2, 3) and model.scale.shape == (2, 4, 3)
    """)
    assert (done.findings, len(done.compiles)) == ([], 1)


@pytest.mark.parametrize(
    ("call", "said"),
    [
        ("scale=2, x={'a': inputs}", None),
        ("{'a': inputs}", None),
        ("{'a': inputs}, 3", "Value mismatch for scale: expected 2 but got 3"),
        ("{'a': inputs.half()}", "Data type mismatch for x['a']: expected torch.float32 but got torch.float16"),
        ("{'a': inputs, 'b': (inputs,)}", "Unexpected arguments: b. x has other items than at the compile"),
    ],
)
def test_later_calls_must_be_like_the_first(call, said, traced):
    done = traced(
        f"run = poptorch.inferenceModel(lambda x, scale=2: x['a'] * scale); run(dict(a=inputs), 2); run({call})"
    )
    errors = list({found.message for found in done.diagnostics if found.severity == "error"})
    assert errors == ([f"this call differs from the compiled one. {said}"] if said else [])


def test_clipping_that_an_optimizer_lacks_is_a_finding(traced):
    done = traced("poptorch.optim.LAMB(model.parameters(), max_grad_norm=1)")
    assert done.findings == [("clipping-unsupported", "script.py", 2)]


def test_a_refusal_that_becomes_an_exit_is_still_a_finding(traced, write):
    write("\nreplicas: many\n", "run.yaml")
    done = traced("import ipuopts; ipuopts.parse_args(argv=['--config', 'run.yaml'])")
    assert (done.findings, done.ending.kind) == ([("invalid-value", "run.yaml", 2)], "refused")


def test_a_builders_warning_is_a_finding_though_the_script_hides_warnings(traced):
    done = traced("""
        import ipuopts, warnings
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ipuopts.build_dataloader(range(5), {"micro_batch_size": 2}, "inference")
    """)
    assert done.findings == [("evaluation-drops-samples", "script.py", 5)]


def test_an_ignored_error_lets_the_script_go_on_only_if_forward_finished(traced):
    source = "poptorch.BeginBlock(model.second, ipu_id=1); poptorch.inferenceModel(model)(inputs)\n"
    assert traced(source).findings == [("pipeline-iterations-too-small", "script.py", 2)]
    done = traced(source, ignored=("pipeline-iterations-too-small",))
    assert (done.findings, done.ending.kind) == ([], "finished")
    done = traced("poptorch.inferenceModel(lambda x: x.sum().item())(inputs)", ignored=("value-read-on-host",))
    assert (done.findings, done.ending.kind) == ([("value-read-on-host", "script.py", 2)], "refused")
