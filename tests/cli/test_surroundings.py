"""Pipes, a full disk, and pre-commit."""

import argparse
import json
import os
import shlex
import subprocess
import sys

import pytest
import yaml
from conftest import ROOT

import ipuopts

LOGGING = "version: 1\nhandlers:\n  console: {class: logging.StreamHandler, level: INFO}\nroot: {level: INFO}\n"


@pytest.fixture
def pipe():
    ends = []

    def pipe(text):
        reading, writing = os.pipe()
        os.write(writing, text.encode())
        os.close(writing)
        ends.append(reading)
        return f"/dev/fd/{reading}"

    yield pipe
    for end in ends:
        os.close(end)


def test_a_pipe_is_read_once(pipe, cli):
    text = "replicas: 4\ngradient_accumulation: 8\n"
    scaled = json.loads(cli("scale", pipe(text), "--ipus", 8, "--format", "json").out)["config"]
    assert (scaled["replicas"], scaled["gradient_accumulation"]) == (8, 4)
    assert ipuopts.scale(pipe(text), 8).gradient_accumulation == 4
    assert cli("scale", pipe(text), "--ipus", 8, "--format", "extends").status == 2


def test_parse_args_reads_a_pipe_once(pipe):
    parser = argparse.ArgumentParser()
    parser.add_argument("--batch-size", type=int, default=1)
    args = ipuopts.parse_args(parser, ["--config", pipe("batch_size: 64\nmicro_batch_size: 2\n")])
    assert (args.batch_size, args.micro_batch_size) == (64, 2)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
@pytest.mark.parametrize("argv", ["show resnet50", "schema", "check resnet50 --format json"])
def test_a_full_disk(argv):
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "ipuopts", *argv.split()]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, cwd=ROOT, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (3, False)
    assert done.stderr.endswith("ipuopts: error: the output cannot be written: No space left on device\n")


def test_the_hooks_command_skips_other_tools_files(cli, write):
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    command = shlex.split(hook["entry"])[1:]
    others = write(LOGGING, "configs/logging.yaml"), write("[1]", "configs/labels.json"), write("", "configs/new.yml")
    assert cli(*command, "--strict", *others).status == 0
    assert cli(*command, "--fix", *others).status == 0
    for text in ("replicas: 3", "replics: 4", "replicas: ["):
        assert cli(*command, *others, write(text, "configs/ipu.yaml")).status == 1
    assert cli("check", others[0]).status == 1


def test_the_hook_under_pre_commit(write, python):
    """The hook runs with this interpreter, so that the test installs nothing."""
    pytest.importorskip("pre_commit")
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    hook.update(language="system", entry=f"{shlex.quote(sys.executable)} -m {hook['entry']}")
    write(json.dumps({"repos": [{"repo": "local", "hooks": [hook]}]}), ".pre-commit-config.yaml")
    subprocess.run(["git", "init", "-q"], check=True)
    for name, text, status in (("logging.yaml", LOGGING, 0), ("train.yaml", "replicas: 3", 1)):
        subprocess.run(["git", "add", ".pre-commit-config.yaml", write(text, f"configs/{name}")], check=True)
        result = python("-m", "pre_commit", "run", PRE_COMMIT_HOME=os.path.abspath(".git/pre-commit"))
        assert (result.status, "Passed" in result.out) == (status, status == 0), result.out + result.err


@pytest.mark.parametrize("argv", ["diff {0} {0}", "scale {0} --ipus 4 --format extends", "compile {0} --model m:f"])
def test_no_verdict_on_a_config_that_was_partly_read(argv, cli, write):
    result = cli(*argv.format(write("global_batch_size: 64\ntraining: {device_iterations: 8}")).split())
    assert (result.status, "[nested-options]" in result.out + result.err) == (1, True)
