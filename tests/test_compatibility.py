"""What users have written against, and saved, keeps working. The recorded files may grow, and never change."""

import argparse
import inspect
import json
import pickle
from pathlib import Path

import pytest
from records import build, differences

import ipuopts
from ipuopts.cli.parsers import COMMANDS, parser_of
from ipuopts.config.catalogue import presets
from ipuopts.options import SPELLINGS
from ipuopts.rules import every_rule
from ipuopts.training.flags import add_flags

HERE = Path(__file__).parent
MODEL = ["--model", f"{HERE.parent / 'examples' / 'model.py'}:build"]


def parameters(function):
    return [str(one.replace(annotation=one.empty)) for one in inspect.signature(function).parameters.values()]


def flags(parser):
    for action in parser._actions:
        yield from (f"{flag} {choice}".strip() for flag in action.option_strings for choice in action.choices or [""])


def public(thing):
    return [name for name in dir(thing) if not name.startswith("_")]


def python_surface():

    script = argparse.ArgumentParser()
    add_flags(script)
    functions = {name: getattr(ipuopts, name) for name in ipuopts.__all__ if inspect.isfunction(getattr(ipuopts, name))}
    return {
        "names": ipuopts.__all__,
        "parameters": [
            f"{name} {n} {text}" for name, one in functions.items() for n, text in enumerate(parameters(one))
        ],
        "Config": [name for name in public(ipuopts.load({})) if name not in SPELLINGS],
        "Diagnostic": public(ipuopts.Diagnostic),
        "Origin": public(ipuopts.Origin),
        "offline": [*ipuopts.offline.__all__, *ipuopts.offline.popart.__all__, *public(ipuopts.offline.Options)],
        "commands": [f"{command} {flag}" for command in COMMANDS for flag in flags(parser_of(command))],
        "script flags": list(flags(script)),
        "keys": [f"{name} {option.name}" for name, (option, _) in SPELLINGS.items()],
        "choices": [
            f"{name} {one}"
            for name, (option, _) in SPELLINGS.items()
            if name == option.name
            for one in getattr(option.kind, "names", ())
        ],
        "rules": list(every_rule()),
        "presets": [config.name for config in presets() + presets(bases=True)],
    }


def shape(value, path=""):
    if isinstance(value, list):
        return shape(value[0], path + "[]") if value else [path + "[]"]
    if isinstance(value, dict) and path not in (".config", ".options", ".compiles[].options"):
        return [key for name, item in value.items() for key in shape(item, f"{path}.{name}")]
    return [path]


JSON_COMMANDS = {
    "show": ["resnet50"],
    "check": ["resnet50", "--set", "replicas=3"],
    "scale": ["resnet50", "--ipus", "4"],
    "diff": ["resnet50", "resnet50:pod4"],
    "presets": [],
    "compile": ["resnet50", "--set", "replicas=3", *MODEL],
    "fit": [HERE.parent / "examples" / "config.yaml", "--suggest", *MODEL],
    "diagnose": ["run.log", "resnet50"],
    "trace": [HERE.parent / "examples" / "train.py", "--config", HERE.parent / "examples" / "config.yaml"],
    "check with edits": ["faulty.yaml", "--quiet"],
}


def pinned():
    return json.loads((HERE / "public_surface.json").read_text())


def test_nothing_public_is_lost_or_goes_unrecorded():
    recorded = pinned()
    for part, names in python_surface().items():
        assert sorted(set(recorded[part]) - set(names)) == [], f"gone from {part}"
        assert sorted(set(names) - set(recorded[part])) == [], f"add these to {part} in public_surface.json"


@pytest.mark.parametrize("command", JSON_COMMANDS)
def test_json_shapes(command, cli, write, no_sdk):
    if command in ("fit", "trace"):
        pytest.importorskip("torch")
    write("Out of memory on tile 0: 826928 bytes used but tiles only have 638976 bytes of memory", "run.log")
    write("replicas: 3", "faulty.yaml")
    output = json.loads(cli(command.split()[0], "--format", "json", *JSON_COMMANDS[command]).out)
    assert set(pinned()[f"json of {command}"]) <= set(shape(output))


@pytest.mark.parametrize("mode", ["train", "inference"])
@pytest.mark.parametrize("file", ["config.yaml", "config.pickle"])
def test_format_version_1_loads_to_the_same_options(file, mode):
    folder = HERE / "saved" / "version-1"
    config = pickle.loads((folder / file).read_bytes()) if file.endswith("pickle") else ipuopts.load(folder / file)
    assert differences(json.loads((folder / "options.json").read_text())[mode], build(config, mode)) == []
    assert config.extra == {"epochs": 90, "lr_schedule": "cosine", "steps": [30, 60], "replicaz": "1e-4"}


def test_a_saved_rank_still_compares(cli):
    assert cli("diff", HERE / "saved" / "version-1").out == "Compared 1 rank: no differences.\n"


def as_json(value):
    return json.loads(json.dumps(value))


@pytest.fixture
def checkpoint():
    """What release 1.0.0 pickled, as torch.save does, and what it held then."""
    folder = HERE / "saved" / "version-1"
    return pickle.loads((folder / "checkpoint.pickle").read_bytes()), json.loads(
        (folder / "checkpoint.json").read_text()
    )


def test_pickled_arguments_build_the_same_options(checkpoint):
    saved, held = checkpoint
    args = saved["args"]
    assert as_json({name: value for name, value in vars(args).items() if value is not None}) == held["args"]
    assert as_json(build(args).toDict()) == held["options of args"]
    assert ipuopts.load(args).origin("gradient_accumulation").line == 2
    args.device_iterations = 16
    assert build(pickle.loads(pickle.dumps(args))).device_iterations == 16


def test_a_pickled_config_and_its_parts_are_whole(checkpoint):
    saved, held = checkpoint
    config = saved["config"]
    assert config.to_dict() == held["config"]
    assert config.extra == saved["extra"] == {"epochs": 90, "schedule": {"steps": [30, 60]}, "amp": 0.2}
    assert (config.popart, config.execution_stages) == (saved["popart map"], saved["stages"])
    assert (
        config.origin("replicas") == saved["origin"] == ipuopts.Origin("file", "train.yml", 3, 21, "replication_factor")
    )
    assert config.for_mode("inference") == saved["inference config"]
    assert [found.rule for found in config.diagnostics] == ["ambiguous-key"]


def test_pickled_findings_are_whole(checkpoint):
    saved, held = checkpoint
    assert as_json([found.to_dict() for found in saved["diagnostics"]]) == held["diagnostics"]
    assert str(saved["error"]) == "\n".join(map(str, saved["error"].diagnostics)) == held["error"]
    assert str(saved["warning"]) == str(saved["warning"].diagnostic) == held["warning"]


@pytest.mark.parametrize("name", ["options", "phased options"])
def test_pickled_offline_options_are_whole_and_usable(checkpoint, name):
    saved, held = checkpoint
    options = saved[name]
    assert as_json(options.toDict()) == held[name]
    options.outputMode(saved["enum"]).TensorLocations.setActivationLocation(saved["location"])
    options._Popart.set("autoRecomputation", int(saved["popart enum"]))
    config = ipuopts.from_options(options.clone(), "train")
    assert (config.output_mode, config.activation_location) == ("sum", {"on_chip": False})
    assert len(config.execution_stages) + len(config.execution_phases) == (4 if name == "options" else 2)


@pytest.mark.parametrize("part", ["config.yaml", "config", "args"])
def test_what_release_1_1_saved_keeps_its_options_and_its_placement(part, cli):
    folder = HERE / "saved" / "version-1-placement"
    saved = {**pickle.loads((folder / "checkpoint.pickle").read_bytes()), "config.yaml": folder / "config.yaml"}
    config = ipuopts.load(saved[part])
    for mode, options in json.loads((folder / "options.json").read_text()).items():
        assert differences(options, build(config, mode)) == []
    assert (config.layer_modules, config.pinned_modules) == (("encoder.layer.*",), {"lm_head": 0})
    assert config.checkpoint_modules == ("encoder.layer.*", "!encoder.layer.11")
    assert (config.tuning, config.stages, config.total_ipus) == ("standard", 5, 8)
    assert (config.extra["epochs"], config.extra["schedule"]) == (3, {"accum": 16, "steps": [30, 60]})
    assert cli("diff", folder).out == "Compared 1 rank: no differences.\n"
