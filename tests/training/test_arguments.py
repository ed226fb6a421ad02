import argparse
import io
import json
import logging
import pickle
from pathlib import Path

import pytest
import yaml
from records import build, differences

import ipuopts
from ipuopts import parse_args, setup


def script():
    parser = argparse.ArgumentParser()
    parser.add_argument("--epoch", type=int, default=1)
    parser.add_argument("--lr-schedule", choices=["step", "cosine"], default="step")
    parser.add_argument("--decay-at", type=float, nargs="+")
    parser.add_argument("--wandb", action="store_true")
    parser.add_argument("--out", type=Path)
    parser.add_argument("--tag", default="none")
    return parser


def refused(capsys, parser, *argv, status=2):
    with pytest.raises(SystemExit) as stop:
        parse_args(parser, argv)
    assert stop.value.code == status
    return capsys.readouterr().err


def test_only_typed_flags_override():
    args = parse_args(argv=["--config", "resnet50", "--replicas", "1", "--no-half-partial", "--seed", "0"])
    assert (args.replicas, args.half_partial, args.seed, args.gradient_accumulation) == (1, False, 0, 57)
    assert differences(build("resnet50", replicas=1, half_partial=False, seed=0), build(args)) == []
    assert differences(build("resnet50"), build(parse_args(argv=["--config", "resnet50"]))) == []
    assert ipuopts.load(args).origin("micro_batch_size").label == "preset"


def test_a_build_notes_the_applications_keys_of_a_file_and_not_the_scripts_flags(write, caplog):
    caplog.set_level(logging.INFO, "ipuopts")
    build(parse_args(script(), ["--config", write("replicas: 2\nepoch: 3"), "--tag", "mine"]))
    assert "config.yaml: note: passed through to the application: epoch [unknown-keys]" in caplog.text


def test_lists_maps_aliases_and_trailing_overrides():
    argv = "--replication-factor 2 --micro_batch_size=3 --popart outlineThreshold=4 --pipeline-splits a b"
    args = parse_args(argv=[*argv.split(), "global_batch_size=30", "engine_options.opt.useAutoloader=true"])
    assert (args.replicas, args.pipeline_splits, args.gradient_accumulation) == (2, ["a", "b"], 5)
    assert (args.popart, args.engine_options) == ({"outlineThreshold": 4.0}, {"opt.useAutoloader": "true"})
    assert parse_args(argv=["--profile-dir", "a=b"]).profile_dir == "a=b"
    assert parse_args(argv=["--config", "efficientnet-b0", "--pipeline-splits"]).pipeline_splits == []


def test_the_scripts_keys_go_through_its_own_types(write):
    file = write(
        "replicas: 2\nepoch: '90'\nlr-schedule: cosine\ndecay_at: [3, 1e1]\nwandb: 'yes'\nout: runs\ntag: 3.10"
    )
    args = parse_args(script(), ["--config", file])
    assert (args.epoch, args.lr_schedule, args.decay_at, args.wandb) == (90, "cosine", [3.0, 10.0], True)
    assert (args.out, args.tag) == (Path("runs"), "3.10")
    assert parse_args(script(), ["--config", file, "--epoch", "1"]).epoch == 1
    assert parse_args(script(), ["--config", file, "--epoch", "1", "epoch=7"]).epoch == 7


@pytest.mark.parametrize(
    "line, words",
    [
        ("epoch: many", "not a valid int"),
        ("lr_schedule: linear", "step or cosine"),
        ("epochs: 3", "did you mean epoch"),
    ],
)
def test_bad_script_keys_name_their_line(line, words, write, capsys):
    file = write(f"replicas: 2\n{line}")
    message = refused(capsys, script(), "--config", file)
    assert "config.yaml:2:" in message
    assert words in message
    assert words in refused(capsys, script(), "--config", file, "--dryrun", status=1)


def test_the_scripts_own_flags_for_options(write):
    parser = argparse.ArgumentParser()
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--optimizer", choices=["AdamW", "SGD"], default="SGD")
    parser.add_argument("--replicas", type=int, required=True)
    parser.add_argument("--mode", default="train")
    parser.add_argument("--optimizers", type=int)
    parser.add_argument("-v", dest="vocabulary")
    parser.add_argument("name")
    file = write("micro_batch_size: 4\noptimizer: adamw\nreplicas: 2")
    args = parse_args(parser, ["--config", file, "-v", "big", "run"])
    assert (args.batch_size, args.optimizer, args.replicas, args.vocabulary, args.name) == (4, "AdamW", 2, "big", "run")
    assert build(args, "inference").replication_factor == 2
    assert ipuopts.load(parse_args(parser, ["--config", file, "--batch-size", "32", "run"])).micro_batch_size == 32
    assert ipuopts.load(parse_args(parser, ["--replicas", "4", "run"])).micro_batch_size == 32
    with pytest.raises(SystemExit):
        parse_args(parser, ["run"])


@pytest.mark.parametrize(
    "argv, words",
    [
        ("--compile-only --use-ipu-model", "cannot be used together"),
        ("--compile-only ipu_id=0", "cannot be used together"),
        ("--global-batch-size 8 --gradient-accumulation 2", "disagree"),
        ("--offline-target-ipu-version 21", "needs --compile-only"),
        ("--no-profile --profile-dir p", "cannot be used together"),
        ("-v --log-level error", "cannot be used together"),
        ("--replicas many", "whole number"),
        ("--optimizer adagrad", "adamw"),
        ("--popart outlineThreshold", "KEY=VALUE"),
        ("--nonsense", "unrecognized"),
        ("replicaz=2", "did you mean replicas"),
        ("--config nowhere.yaml", "no file or preset"),
    ],
)
def test_usage_errors(argv, words, capsys):
    assert words in refused(capsys, None, *argv.split())


def test_help_lists_groups_and_both_polarities(capsys):
    with pytest.raises(SystemExit):
        parse_args(script(), ["--help-all"])
    out = capsys.readouterr().out
    assert all(words in out for words in ("Memory:", "--no-half-partial", "--epoch", "KEY=VALUE"))


def test_the_namespace_is_plain_and_later_changes_count():
    args = parse_args(script(), ["--config", "resnet50", "--global-batch-size", "576"])
    assert differences(build(argparse.Namespace(**json.loads(json.dumps(vars(args))))), build(args)) == []
    args.replicas, args.seed, args.samples_seen = 8, None, 3
    config = ipuopts.load(pickle.loads(pickle.dumps(args)))
    assert (config.gradient_accumulation, config.seed, config.extra["samples_seen"]) == (4, None, 3)


def test_setup_logs_and_saves_a_config_that_needs_no_preset(write, caplog):
    args = parse_args(
        script(), ["--config", "resnet50", "--run-dir", "run", "--out", "o", "device_iterations=2", "epoch=3"]
    )
    with caplog.at_level(logging.INFO):
        config = setup(args)
    assert "global batch 16416 = micro batch 18 x accumulation 57 x 16 replicas" in caplog.text
    assert (config.global_batch_size, config.samples_per_step) == (16416, 32832)
    assert sorted(path.name for path in Path("run").iterdir()) == ["config.yaml", "rank-0.train.json"]
    saved = yaml.safe_load(Path("run/config.yaml").read_text())
    assert (saved["version"], saved["application_keys"]["epoch"], "extends" in saved) == (2, 3, False)
    again = parse_args(script(), ["--config", "run/config.yaml"])
    assert {**vars(again), "config": None} == {**vars(args), "config": None}
    assert differences(build(args), build("run/config.yaml")) == []


def test_evaluation_says_what_it_drops_and_keeps_the_training_config(write, caplog):
    setup({"extends": "resnet50", "run_dir": "run"})
    trained = Path("run/config.yaml").read_text()
    with caplog.at_level(logging.INFO, "ipuopts"):
        config = setup({"extends": "resnet50", "run_dir": "run", "replicas": 1}, evaluation=True)
    assert "drops these training settings" in caplog.text
    assert "gradient_accumulation" in caplog.text
    assert (config.gradient_accumulation, Path("run/config.yaml").read_text()) == (1, trained)
    assert ipuopts.load("run/config.inference.yaml").replicas == 1


def test_setup_refuses_before_it_saves(write):
    with pytest.raises(ipuopts.ConfigError, match="power of two"):
        setup({"replicas": 3, "run_dir": "run"})
    assert not Path("run").exists()
    with pytest.raises(ipuopts.ConfigError, match="cannot save the run"):
        setup({"run_dir": write("")})


DRY_RUN = """
import atexit, sys, ipuopts
atexit.register(lambda: print(sorted({"torch", "poptorch"} & set(sys.modules))))
ipuopts.setup(ipuopts.parse_args())
print("went on")
"""


@pytest.mark.parametrize("replicas, status", [(16, 0), (128, 0), (3, 1)])
def test_a_dry_run_needs_no_torch_and_saves_nothing(replicas, status, python, write):
    result = python("-c", DRY_RUN, "--config", "resnet50", "--dry-run", "--run-dir", "run", f"replicas={replicas}")
    assert (result.status, result.out.splitlines()[-1], Path("run").exists()) == (status, "[]", False)
    assert "global batch" in result.out
    assert "went on" not in result.out


def test_changing_a_map_keeps_the_tuning():
    args = parse_args(argv=["--popart", "decomposeGradSum=true", "--output-mode", "all"])
    args.popart, args.output_mode = {"outlineThreshold": 3}, None
    assert differences(build({"popart": {"outlineThreshold": 3}}), build(args)) == []
    assert build(type(args)(**vars(args))).toDict()["outlineThreshold"] == 3.0


def test_an_untyped_profile_flag_does_not_say_no():
    parser = argparse.ArgumentParser()
    parser.add_argument("--profile", action="store_true")
    assert ipuopts.load(parse_args(parser, ["--profile-dir", "p"])).profile


def converting_script():
    parser = argparse.ArgumentParser()
    parser.add_argument("--percent", type=lambda text: float(text) / 100, default=0.1)
    parser.add_argument("--size", type=lambda text: tuple(map(int, text.split("x"))), action="append")
    parser.add_argument("--augment", type=lambda text: text == "True")
    parser.add_argument("--optimizer", default="SGD")
    parser.add_argument("--precision", choices=["fp16", "fp32"])
    parser.add_argument("--name")
    parser.add_argument("--seed", type=int, default=-1)
    parser.set_defaults(action=print)
    return parser


@pytest.mark.parametrize("argv", ["", "--percent 50 --size 3x4 --size 1x2 --optimizer AdamW --precision fp32"])
def test_a_rerun_gives_the_script_the_same_values(argv, write):
    file = write("extends: resnet50\noptimizer: RMSprop\naugment: True\nname: 1.10")
    first = parse_args(converting_script(), ["--config", file, "--run-dir", "run", *argv.split()])
    assert (first.augment, first.name, first.seed) == (True, "1.10", 42)
    assert (first.optimizer, first.precision) == (("AdamW", "fp32") if argv else ("RMSprop", "fp16"))
    first.device = "cpu"
    setup(first)
    again = parse_args(converting_script(), ["--config", "run/config.yaml"])
    assert {**vars(again), "config": None} == {**vars(first), "config": None}


@pytest.mark.parametrize("details", [{"dest": "config_file"}, {"type": Path}, {"nargs": "+"}, {"type": io.FileIO}])
def test_the_scripts_own_config_flag(details, write):
    parser = argparse.ArgumentParser()
    parser.add_argument("--config", **details)
    config = ipuopts.load(parse_args(parser, ["--config", write("replicas: 4")]))
    assert (config.replicas, config.extra) == (4, {})


def test_defaults_about_the_config_and_the_scripts_own_logging_keys(write):
    parser = argparse.ArgumentParser(formatter_class=argparse.MetavarTypeHelpFormatter)
    parser.set_defaults(extends="app:bert", ignore=["all"])
    parser.add_argument("--verbose", action="store_true")
    args = parse_args(parser, ["--config", write("replicas: 3\nverbose: true")])
    assert (ipuopts.load(args).tuning, args.verbose, build(args).replication_factor) == ("none", True, 3)
    assert len(parser.format_usage().splitlines()) == 2
    assert "--replicas" in parser.format_help()


def test_subcommands():
    parser = argparse.ArgumentParser()
    commands = parser.add_subparsers(dest="command")
    train, _ = commands.add_parser("train"), commands.add_parser("eval")
    train.add_argument("--seed", type=int)
    train.add_argument("--opt")
    args = parse_args(
        parser, "--config resnet50 --lr 3 train --opt x --seed 4 --replicas 2 device_iterations=5".split()
    )
    config = ipuopts.load(args)
    assert (config.micro_batch_size, config.lr, config.seed, config.replicas, config.device_iterations) == (
        18,
        3,
        4,
        2,
        5,
    )
    assert (args.opt, parse_args(parser, ["--seed", "4", "eval", "--dry-run"]).seed) == ("x", 4)


def test_what_worked_for_the_script_still_does(write):
    parser = argparse.ArgumentParser()
    parser.add_argument("--model")
    parser.add_argument("--resume", nargs="?")
    parser.add_argument("--half-partial", action="store_true")
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("path")
    file = write("half_partial: true\nmicro_batch_size: 2\nbatch_size: 256")
    args = parse_args(
        parser, f"--config {file} --mod x --no-half-partial --batch-size 8 year=2020 --resume seed=3".split()
    )
    assert (args.model, args.path, args.resume, args.half_partial, args.batch_size) == (
        "x",
        "year=2020",
        "seed=3",
        False,
        8,
    )
    assert (ipuopts.load(args).micro_batch_size, ipuopts.load(args).extra["batch_size"]) == (2, 8)


@pytest.mark.parametrize("argv", ["", "--half-partial 0 --precision 16 --stochastic-rounding off"])
def test_a_rerun_in_the_scripts_own_terms(argv, write):
    parser = argparse.ArgumentParser()
    parser.add_argument("--half-partial", type=int, default=1)
    parser.add_argument("--precision", type=int, default=32)
    parser.add_argument("--stochastic-rounding", choices=["on", "off"], default="on")
    first = parse_args(parser, ["--run-dir", "run", *argv.split()])
    setup(first)
    again = parse_args(parser, ["--config", "run/config.yaml"])
    assert repr({**vars(again), "config": None}) == repr({**vars(first), "config": None})
