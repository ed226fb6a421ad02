import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml
from conftest import ROOT
from records import build, differences

import ipuopts
from ipuopts.cli.parsers import COMMANDS
from ipuopts.options import OPTIONS
from ipuopts.rules.every import RULES

BAD = "pipeline_splits: [a, b, c]\ngradient_accumulation: 4\n"
HOSTILE = '<&>"\'%0A\n::error::x,\x1b[31m\u202e$(touch ran)`touch ran`"""\\'


def test_the_text_of_a_diagnostic(cli, write):
    result = cli("check", write(BAD), "--quiet")
    assert (result.status, result.err) == (1, "")
    assert result.out.splitlines()[:5] == [
        "config.yaml:2:24: error: 4 pipeline stages need gradient_accumulation of at least 7, not 4 "
        "[pipeline-accumulation-too-small]",
        "   2 | gradient_accumulation: 4",
        "     |                        ^",
        "   pipeline_splits: [a, b, c] comes from config.yaml:1",
        "   fix: gradient_accumulation: 7, or execution: sharded, "
        "or an accumulation of 54, which keeps the stages working 90% of the time (7 gives 54%), "
        "or if this config is never trained, say mode: inference",
    ]
    assert "Nothing was compiled" in result.out
    assert "does not state: layout" in cli("check", write("replicas: 2")).out


@pytest.mark.parametrize(
    "argv, status",
    [
        ("check resnet50 --strict", 0),
        ("check resnet50 --set enable_optimizer_rts=true --set replicas=1", 0),
        ("check resnet50 --set enable_optimizer_rts=true --set replicas=1 --strict", 1),
        ("check resnet50 --strict bert-large --set ignore=all --set ignore=cache-path-empty", 0),
        ("check resnet50 --set replicas=many", 1),
        ("check resnet50:infer --mode train", 1),
        ("check gpt2-xl --mode train", 1),
        ("check resnet50 --set replicas", 2),
        ("check resnet5", 2),
        ("check", 2),
        ("show resnet50:pod17", 2),
        ("show resnet50 --set replicas=3", 1),
        ("show resnet50 --set num_io_tiles=3", 1),
        ("show resnet50 --set popart={", 1),
        ("show resnet50:infer --mode train", 1),
        ("show .", 2),
        ("scale resnet50 --ipus 0", 2),
        ("scale resnet50 --ipus 12", 1),
        ("scale bert-large --ipus 2", 1),
        ("diff resnet50", 2),
        ("diff .", 3),
        ("explain replica_count", 2),
        ("presets nothing", 2),
        ("chek", 2),
        ("", 2),
        ("--version", 0),
    ],
)
def test_exit_status(argv, status, cli, write):
    assert cli(*argv.split()).status == status


@pytest.mark.parametrize("command", COMMANDS)
def test_help(command, cli):
    assert command in cli("--help").out
    assert cli(command, "--help").out.startswith(f"usage: ipuopts {command}")


def test_folders(cli, write):
    write(BAD, "configs/deep/a.yml")
    write("mode: inference\nreplicas: 2", "configs/b.yaml")
    write("version: '3'\nservices: {}", "configs/compose.yaml")
    write("[1]", "configs/list.json")
    write(BAD, "configs/.hidden/c.yml")
    result = cli("check", "configs", "--format", "json", "--quiet")
    assert [one["file"] for one in json.loads(result.out)["diagnostics"]] == ["configs/deep/a.yml"]
    assert "Checked 2 configs" in result.err
    assert "compose.yaml (no IPU option)" in result.err
    assert cli("check", "configs", "--mode", "inference").status == 0
    assert "b.yaml (not for train)" in cli("check", "configs", "--mode", "train").out


def test_machine_formats(cli, write):
    file = write(BAD, "a,b c.yml")
    github = cli("check", file, "--format", "github", "-q").out
    assert github.startswith("::error file=a%2Cb c.yml,line=2,col=24,title=pipeline-accumulation-too-small::4 pipeline")
    run = json.loads(cli("check", file, "--format", "sarif", "-q").out)["runs"][0]
    assert run["results"][0]["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "a%2Cb%20c.yml"},
        "region": {"startLine": 2, "startColumn": 24, "endLine": 2, "endColumn": 25},
    }
    assert run["tool"]["driver"]["rules"][0]["id"] == run["results"][0]["ruleId"]
    suite = ElementTree.fromstring(cli("check", file, "--format", "junit").out)
    assert [(case.get("name"), case.find("failure") is not None) for case in suite.iter("testcase")] == [
        ("train", True),
        ("inference", False),
    ]


def test_users_text_stays_text(cli, write):
    file = write(json.dumps({HOSTILE: {"replicas": HOSTILE, HOSTILE: 1}}))
    assert cli("check", file).out.replace("\n", "").isprintable()
    annotations = cli("check", file, "--format", "github").out.splitlines()
    assert [line.split()[0] for line in annotations] == ["::error", "::notice"]
    assert ElementTree.fromstring(cli("check", file, "--format", "junit").out).get("failures") == "2"

    file = write(json.dumps({"model_cache_path": HOSTILE}), "it's $(touch ran).yaml")
    assert cli("show", file).out.replace("\n", "").isprintable()
    assert yaml.safe_load(cli("show", file, "--format", "yaml").out)["model_cache_path"] == HOSTILE
    line = cli("show", file, "--format", "poprun").out
    words = subprocess.check_output(["sh", "-c", "poprun() { printf '%s\\0' \"$@\"; }; " + line]).decode().split("\0")
    assert (words[6], words[-2]) == (f"--executable-cache-path={HOSTILE}", file)
    source = cli("show", file, "--format", "python").out.replace("import poptorch", "")
    scope = {"poptorch": ipuopts.offline}
    exec(source, scope)
    assert (os.path.dirname(scope["build_options"]().toDict()["cachePath"]), Path("ran").exists()) == (HOSTILE, False)


@pytest.mark.parametrize("variables, coloured", [({}, True), ({"NO_COLOR": "1"}, False)])
def test_colour_on_a_terminal(variables, coloured, cli, write, monkeypatch):
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True, raising=False)
    assert ("\033[" in cli("check", write(BAD)).out) == coloured


@pytest.mark.parametrize("mode", ["train", "inference"])
def test_show_formats_agree_with_the_builder(mode, cli, write):
    argv = [
        "show",
        "bert-large",
        "--set",
        "popart.outlineThreshold=3",
        "--set",
        "replicas=2",
        "--mode",
        mode,
        "--format",
    ]
    expected = build("bert-large", mode, replicas=2, popart={"outlineThreshold": 3})
    shown = json.loads(cli(*argv, "json").out)
    assert differences(expected, shown["options"]) == []
    assert differences(expected, build(shown["config"], mode)) == []
    assert differences(expected, build(write(cli(*argv, "yaml").out), mode)) == []
    text = cli(*argv, "text").out
    assert all(
        words in text
        for words in ("override", "preset bert-large.yaml:", "8 IPUs = 2 replicas", "opts.replicationFactor(2)")
    )


def test_the_launch_line_has_64_ipus_a_process(cli):
    result = cli("show", "bert-large", "--set", "replicas=64", "--format", "poprun")
    assert (result.status, shlex.split(result.out)[:7]) == (
        0,
        "poprun --num-instances 4 --num-replicas 64 --ipus-per-replica 4".split(),
    )


def test_show_and_import_load_no_framework(python):
    code = "import sys, ipuopts.cli as c; c.main(['show', 'resnet50', '--format', 'json']); print(sorted(sys.modules))"
    loaded = python("-c", code).out.splitlines()[-1]
    assert "'ipuopts.offline'" in loaded
    assert not [name for name in ("torch", "poptorch", "numpy") if f"'{name}'" in loaded]


@pytest.mark.parametrize("argv", ["presets", "schema", "--help", "check presets"])
def test_a_closed_pipe_is_quiet(argv):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run(
        [sys.executable, "-m", "ipuopts", *argv.split()], stdout=writing, stderr=subprocess.PIPE, cwd=ROOT
    )
    os.close(writing)
    assert done.stderr == b""


def test_explain(cli):
    for name in [*OPTIONS, *RULES, "popart.autoRecomputation", "ipu-id-size", "options-frozen"]:
        assert cli("explain", name).out.startswith(name)
    assert cli("explain", "replication-factor").out.startswith("replicas")
    out = cli("explain", "pipeline-accumulation-too-small").out
    assert out.index("gradient_accumulation: 4") < out.index("gradient_accumulation: 7") < out.index("Compiler.cpp")


def test_json_is_strict_and_repeated_maps_merge(cli):
    sets = ["max_grad_norm=.inf", "popart={outlineThreshold: 1}", "popart={enableOutlining: false}"]
    out = cli("show", "resnet50", "--format", "json", *(f"--set={text}" for text in sets)).out
    config = json.loads(out, parse_constant=pytest.fail)["config"]
    assert config["max_grad_norm"] == ".inf"
    assert {"outlineThreshold", "enableOutlining"} <= set(config["popart"])


def test_a_folder_hides_no_slip_and_faults_no_stranger(cli, write):
    files = {"typo": "replics: 3", "slip": "replicas:3", "broken": "a:\n  replicas: [", "tagged": "a: !foo 1"}
    files["nested"] = "kind: Deployment\nspec:\n  replicas: 3"
    for name, text in files.items():
        write(text, f"configs/{name}.yaml")
    found = json.loads(cli("check", "configs", "--format", "json", "-q").out)["diagnostics"]
    assert sorted(Path(one["file"]).stem for one in found) == ["broken", "slip", "typo"]
    assert "pod4 is not a map" in cli("check", write("base: {replicas: 2}\npod4:\n")).out


def test_the_python_export_spells_infinity(cli):
    source = cli("show", "resnet50", "--set", "popart.outlineThreshold=-.inf", "--format", "python").out
    assert "('outlineThreshold', float('-inf'))" in source


@pytest.mark.parametrize(("name", "text"), [("train.py", "import torch\nfor x in y: z"), ("n.ipynb", '{"cells": []}')])
def test_a_program_given_as_a_config_is_sent_to_trace(name, text, cli, write):
    done = cli("check", write(text, name))
    assert done.status == 1 and f"check the program itself: ipuopts trace {name}" in done.out


def test_diagnose_says_that_the_log_comes_first(cli, write):
    done = cli("diagnose", write("replicas: 2"), write("Out of memory", "train.log"))
    assert done.status == 2 and "name the log first" in done.err
