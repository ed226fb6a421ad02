"""The rules on options with traced facts, `check_model`, and `check --model`."""

import json

import pytest

import ipuopts
from ipuopts import offline
from ipuopts.diagnostics import Origin

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

from ipuopts.model import ops  # noqa: E402
from ipuopts.trace.verdict import check_compile  # noqa: E402

X = torch.ones(2, 4)


class Model(nn.Module):
    def __init__(self, *ipus):
        super().__init__()
        self.layers = nn.Sequential(*(nn.Linear(4, 4) for _ in range(max(2, len(ipus)))))
        for position, ipu in enumerate(ipus):
            ops.BeginBlock(self.layers[position], f"block{position}", ipu)

    def forward(self, x):
        result = self.layers(x)
        return result.argmax(1), nn.functional.mse_loss(result, x)


def pipelined(accumulation):
    options = offline.Options().setExecutionStrategy(offline.PipelinedExecution(offline.AutoStage.AutoIncrement))
    options.Training.gradientAccumulation(accumulation)
    return options


def rules(found):
    return [one.rule for one in found if one.severity != "note"]


def test_a_finding_points_at_the_setter_and_names_the_block():
    origins = {"gradient_accumulation": Origin("script", "train.py", 7)}
    verdict = check_compile(Model(0, 1, 0), (torch.ones(8, 4),), {}, pipelined(4), "train", origins=origins)
    [found] = verdict.diagnostics
    assert (found.rule, found.place, found.mode) == ("pipeline-accumulation-too-small", "train.py:7", "train")
    assert [detail.partition(__file__)[0] for detail in found.details] == [
        "stage_ipus: [0, 1, 0] comes from the model, at "
    ]
    assert found.fixes[0] == "options.Training.gradientAccumulation(5)"
    assert verdict.refused
    assert verdict.error().diagnostics == [found]


@pytest.mark.parametrize(
    ("change", "setting", "rule"),
    [
        (lambda options: options._Popart.set("noSuchKey", 1), "noSuchKey", "raw-key-unknown"),
        (lambda options: options.replicationFactor(128), "replication_factor", "more-than-64-ipus"),
        (
            lambda options: options.setAvailableMemoryProportion({"IPU3": 0.2}),
            "available_memory_proportion",
            "memory-proportion-unused-ipu",
        ),
    ],
)
def test_each_kind_of_setting_leads_to_its_line(change, setting, rule):
    options = offline.Options()
    change(options)
    origins = {setting: Origin("script", "train.py", 7)}
    verdict = check_compile(Model(), (torch.ones(128, 4),), {}, options, "train", origins=origins)
    assert [found.place for found in verdict.diagnostics if found.rule == rule] == ["train.py:7"]


def test_a_compile_that_passes_gives_its_outputs_and_its_config():
    model = Model(0, 1, 0).half()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.5)
    verdict = check_compile(model, (torch.ones(15, 4).half(),), {}, pipelined(5), "train", optimizer)
    assert [(found.rule, found.severity) for found in verdict.diagnostics] == [("half-weights-not-rounded", "note")]
    assert [(tuple(one.shape), one.dtype) for one in verdict.output] == [((3,), torch.int32), ((), torch.float16)]
    config = verdict.config
    assert (list(config.stage_ipus), config.micro_batch_size, config.precision) == ([0, 1, 0], 3, "16.16")
    assert (config.optimizer, config.lr, config.gradient_accumulation) == ("adamw", 0.5, 5)


def test_an_uneven_step_is_refused_before_the_model_runs():
    verdict = check_compile(Model(), (torch.ones(6, 4),), {}, pipelined(4), "train")
    assert (rules(verdict.diagnostics), verdict.trace) == (["batch-not-divisible"], None)


def test_a_fault_of_the_models_own_is_no_refusal():
    verdict = check_compile(Model(), (torch.ones(2, 3),), {}, offline.Options(), "train")
    assert (rules(verdict.diagnostics), verdict.refused) == (["model-not-traced"], False)
    assert isinstance(verdict.failure, RuntimeError)
    assert verdict.diagnostics[0].line == Model.forward.__code__.co_firstlineno + 1


def test_the_rules_see_the_precision_the_optimizer_and_the_overlap():
    model, scaled = Model(), offline.Options()
    scaled.Training.setAutomaticLossScaling(True)
    assert (
        rules(ipuopts.check_model(model, X, scaled)) == rules(ipuopts.check(scaled, "train", precision="32.32")) != []
    )
    assert rules(ipuopts.check_model(Model().half(), X.half(), scaled)) == []
    for optimizer, rule in [
        (torch.optim.Adagrad(model.parameters()), "optimizer-unsupported"),
        (torch.optim.Adam(model.parameters(), eps=0.0), "optimizer-value-invalid"),
    ]:
        assert rules(ipuopts.check_model(model, X, offline.Options(), optimizer=optimizer)) == [rule]

    def overlapped(x):
        return ops.set_overlap_for_input(x, ops.OverlapMode.OverlapAccumulationLoop) + 1

    found = ipuopts.check_model(overlapped, X, offline.Options(), "inference")
    assert set(rules(found)) == {"overlap-needs-non-pipelined", "overlap-needs-io-tiles"}


def test_a_block_with_an_ipu_of_the_wrong_parity():
    options = offline.Options().setExecutionStrategy(offline.ParallelPhasedExecution("block0", "block1"))
    assert "parallel-phase-parity" in rules(ipuopts.check_model(Model(0, 0), X, options))
    assert "parallel-phase-parity" not in rules(ipuopts.check_model(Model(0, 1), X, options))


def test_a_config_that_understates_its_stages(write):
    file = write("auto_stage: auto_increment\nlayers_per_ipu: [1, 1]\ngradient_accumulation: 3\n")
    assert rules(ipuopts.check(file)) == []
    found = ipuopts.check_model(Model(0, 1, 0), X, file)
    assert {one.rule: one.line for one in found if one.severity == "error"} == {
        "pipeline-accumulation-too-small": 3,
        "layout-differs-from-model": 2,
    }


@pytest.mark.parametrize(
    ("layout", "ipus", "differs"),
    [
        ({"stage_ipus": [0, 1, 0]}, (0, 1, 0), False),
        ({"stage_ipus": [0, 1, 1]}, (0, 1), False),
        ({"stage_ipus": [0, 1]}, (0, 1, 0), True),
        ({"layers_per_ipu": [0, 2]}, (1, 1), False),
        ({"layers_per_ipu": [1, 1]}, (), True),
        ({"ipus_per_replica": 4}, (0, 2, 1), False),
        ({"ipus_per_replica": 4}, (0, 1), True),
        ({"pipeline_splits": ["layers/1"]}, (0, 1), False),
        ({"pipeline_splits": ["layer.1"]}, (0, 1), True),
        ({"execution_stages": ["block0", "block1"]}, (0, 1), False),
        ({"execution_stages": ["block0", "block1", "block2"]}, (0, 1), True),
        ({}, (0, 1), False),
    ],
)
def test_layout_against_the_model(layout, ipus, differs):
    found = ipuopts.check_model(Model(*ipus), X, {"gradient_accumulation": 9, **layout})
    assert ("layout-differs-from-model" in rules(found)) == differs


def test_static_findings_come_once_and_ignore_reaches_the_new_rules():
    config = {"layers_per_ipu": [1, 1], "gradient_accumulation": 2, "precision": "16.16"}
    assert rules(ipuopts.check_model(Model(0, 1), X, config)) == [
        "pipeline-accumulation-too-small",
        "precision-differs-from-model",
    ]
    ignored = ["pipeline-accumulation-too-small", "precision-differs-from-model"]
    assert rules(ipuopts.check_model(Model(0, 1), X, {**config, "ignore": ignored})) == []
    assert rules(ipuopts.check_model(Model(), X.t(), {"ignore": "all"})) == ["model-not-traced"]


def test_a_source_that_cannot_be_read_does_not_raise():
    assert rules(ipuopts.check_model(Model(), X, "no-such-file.yaml")) == ["source-not-found"]


NET = """\
import torch
import poptorch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = poptorch.BeginBlock(torch.nn.Linear(4, 4), ipu_id=0)

    def forward(self, x):
        print("noise")
        return poptorch.identity_loss(self.layer(x), "sum")

def good(config):
    return Net(), torch.ones(1, 4)

def lossless(config):
    return torch.nn.Linear(4, 4), torch.ones(1, 4)

def misshapen(config):
    return Net(), torch.ones(1, 3)

def sized(config):
    return Net(), torch.ones(config.extra["rows"], 4)
"""


@pytest.mark.parametrize(
    ("function", "status", "found"),
    [
        ("good", 0, []),
        ("lossless", 1, [("no-loss", "net.py", 16, "train")]),
        ("misshapen", 3, [("model-not-traced", "net.py", 11, None)]),
        ("sized", 3, [("model-not-traced", "net.py", 23, None)]),
    ],
)
def test_the_command(cli, write, function, status, found):
    write(NET, "net.py")
    result = cli("check", write("replicas: 1\n"), "--model", f"net.py:{function}", "--format", "json", "-q")
    reported = json.loads(result.out)["diagnostics"]
    assert [(one["rule"], one["file"], one["line"], one["mode"]) for one in reported] == found
    assert result.status == status


def test_the_stand_in_serves_where_the_sdk_is_installed_but_not_enabled(warm_python, write, monkeypatch):
    write(NET, "net.py")
    write("raise ImportError('libpoplar.so: cannot open shared object file')", "sdk/poptorch/__init__.py")
    monkeypatch.setenv("PYTHONPATH", "sdk")
    assert warm_python("-m", "ipuopts", "check", write("replicas: 1\n"), "--model", "net.py:good").status == 0


def test_the_command_excuses_a_base_entry_and_refuses_a_missing_function(cli, write):
    write(NET, "net.py")
    file = write("base: {replicas: 1}\nreal: {extends: base, rows: 2}\n")
    result = cli("check", file, "--model", "net.py:sized")
    assert result.status == 0
    assert "the model of config.yaml:base for train (a base entry)" in result.out
    assert cli("check", file, "--model", "net.py:god").status == 2


def test_a_model_that_cannot_be_traced_is_not_checked_whatever_the_warnings(cli, write):
    write(NET, "net.py")
    file = write("replicas: 1\nignore: [no-such-rule]\n")
    result = cli("check", file, "--model", "net.py:misshapen", "--strict", "--format", "junit")
    assert "unknown-rule" in result.out
    assert (result.status, "<error " in result.out, "<failure " in result.out) == (3, True, False)
