"""The schema is held to files as they are written, and to what `check` makes of them."""

import json

import pytest
import yaml
from conftest import ROOT

import ipuopts
from ipuopts.cli import main
from ipuopts.config.loading import Loader
from ipuopts.options import OPTIONS

jsonschema = pytest.importorskip("jsonschema")

FILES = [*sorted((ROOT / "presets").glob("*.yaml")), ROOT / "examples" / "config.yaml"]
VALUES = """off|Yes|'false'|1|0|'4'|32|1e-4|0.2|3.3|16.16|.inf|None|~|AdamW|FP16|torch.float16|
OutputMode.All|every-n|Pod16|auto|name|a b|0 4 4 4|(0.9, 0.999)|[1, 2]|[0.1, 1e-1]|[a, b]|[]|
{IPU0: 0.2}|{on_chip: no}|[[a], [b]]|[{blocks: a, ipu: 1}]
""".replace("\n", "").split("|")


@pytest.fixture
def validator(capsys):
    main(["schema"])
    return jsonschema.Draft7Validator(json.loads(capsys.readouterr().out))


def faults(validator, text):
    return [error.message[:200] for error in validator.iter_errors(yaml.safe_load(text))]


def test_the_shipped_files_are_valid(validator):
    validator.check_schema(validator.schema)
    assert {path.name: found for path in FILES for found in [faults(validator, path.read_text())] if found} == {}


@pytest.mark.parametrize(
    "text",
    [
        "half_partial: 'off'",  # as a YAML 1.2 parser reads a bare off
        "optimizer: AdamW",
        "engine_options: {opt: {useAutoloader: true}}",
        "popart: {accumulateOuterFragmentSettings: {schedule: Serial}, engineOptions.opt.useAutoloader: true}",
        "popart: {autoRecomputation: pipeline, outlineThreshold: 1e3, enableOutlining: null}",
        "small: {inference: {replicas: '2'}}",
        "{replicas: 2, epochs: 3, model: {seed: the application's}}",
    ],
)
def test_forms_that_check_takes(text, validator, write):
    assert [found for found in ipuopts.load(write(text)).diagnostics if found.severity != "note"] == []
    assert faults(validator, text) == []


def test_whatever_an_option_reads_is_valid(validator):
    read, refused = 0, []
    for value in VALUES:
        for line in [f"{name}: {value}" for name in OPTIONS if name not in ("extends", "dialect", "version", "unset")]:
            config = Loader().load(yaml.safe_load(line))
            if not config.diagnostics and line.partition(":")[0] not in config.extra:
                read += 1
                refused += [line] if faults(validator, line) else []
    assert (read > 500, refused) == (True, [])


@pytest.mark.parametrize(
    "text",
    [
        "replicas: 0",
        "half_partial: maybe",
        "optimizer: adagrad",
        "a: {replicas: x}",
        "inference: {seed: -1}",
        "popart: {outlineThreshold: x}",
        "engine_options: {a: [1]}",
        "weight_location: {onchip: true}",
    ],
)
def test_bad_values_are_refused(text, validator):
    assert faults(validator, text)
