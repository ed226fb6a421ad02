"""The package imports its names on first use, and an editor must still find them."""

import pytest
from conftest import ROOT

jedi = pytest.importorskip("jedi")


def completions(code):
    script = jedi.Script(code, project=jedi.Project(ROOT), environment=jedi.InterpreterEnvironment())
    return {completion.name for completion in script.complete()}


def test_the_builders_complete():
    assert {"build_train_options", "build_inference_options"} <= completions("import ipuopts\nipuopts.build_")


def test_a_loaded_configs_options_complete():
    assert completions("import ipuopts\nconfig = ipuopts.load('resnet50')\nconfig.rep") == {"replicas"}
