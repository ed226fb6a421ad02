"""Seeded random configs and texts."""

import json
import random
import sys

import pytest
from records import build, differences
from sources.test_dialects import CALLS
from sources.test_graphium import GRAPHIUM

import ipuopts
from ipuopts import offline
from ipuopts.options import OPTIONS
from ipuopts.options.maps import POPART
from ipuopts.options.schema import kinds
from ipuopts.options.schema.maps import Fields, Map
from ipuopts.options.schema.option import META
from ipuopts.options.schema.structures import Structure
from ipuopts.report import export, sarif, text
from ipuopts.sdk.popart_keys import KEYS
from ipuopts.sdk.settings import Settings

TEXTS = ["a", "b/c", "None", "1e-4", "true", "no", "3.10", "x: y", 'it\'s "so"', "caf\u00e9\n#", "${a}", "<<", "half"]


def random_value(kind, rng):
    if isinstance(kind, kinds.Or):
        return kind.word if rng.random() < 0.3 else random_value(kind.kind, rng)
    if isinstance(kind, kinds.List):
        items = [random_value(kind.item, rng) for _ in range(kind.length or rng.choice([1, 1, 2, 4]))]
        return items
    if isinstance(kind, Structure):
        return {
            name: random_value(field, rng)
            for name, field in kind.fields.items()
            if name == kind.main or rng.random() < 0.6
        }
    if kind is POPART:
        return {key: random_value(kind.kind_of(key), rng) for key in rng.sample(list(KEYS), 3)}
    if isinstance(kind, Map):
        keys = rng.sample(list(kind.known or ["x", "y.z"]), 2 if isinstance(kind, Fields) else 1)
        return {key: random_value(kind.kind_of(key), rng) for key in keys}
    choices = {kinds.Bool: [True, False], kinds.Int: [1, 1, 2, 4, 8, 32, 64, 0], kinds.Float: [0.1, 0.25, 1, 1e-7]}
    choices[kinds.Choice] = getattr(kind, "names", ())
    return rng.choice(next((values for base, values in choices.items() if isinstance(kind, base)), TEXTS))


def random_config(rng):
    names = [name for name, option in OPTIONS.items() if option.role != META or name == "tuning"]
    names += ["popart", "execution", "replicas", "gradient_accumulation"] * 4
    config = {name: random_value(OPTIONS[name].kind, rng) for name in rng.sample(names, rng.randint(1, 12))}
    if config.get("execution", "").endswith("phased"):
        config["execution_phases"] = [{"blocks": f"block{n}", "ipu": n % 2} for n in range(rng.randint(1, 3))]
    if rng.random() < 0.3:
        config["inference"] = {name: random_value(OPTIONS[name].kind, rng) for name in rng.sample(names, 2)}
    return config


def hidden(options):
    """Return what toDict() leaves out."""
    own = Settings.of(options).poptorch
    return {key: value for key, value in own.items() if key in ("stages", "phases") or key.startswith("_")}


@pytest.mark.parametrize("backend", ["offline", pytest.param("poptorch", marks=pytest.mark.sdk)])
@pytest.mark.parametrize("seed", range(6))
def test_what_passes_builds_and_survives_every_export(seed, backend, write, monkeypatch):
    rng, passed = random.Random(seed), 0
    if backend == "offline":
        monkeypatch.setitem(sys.modules, "poptorch", offline)
    for _ in range(120):
        source, mode = random_config(rng), rng.choice(["train", "inference"])
        found = ipuopts.check(source, mode)
        if any(one.severity == "error" or one.rule == "more-than-64-ipus" for one in found):
            continue
        if (
            backend == "poptorch"
            and "uffers" in str(source)
            and not hasattr(build({}, backend=backend), "updatableNamedBuffers")
        ):
            continue
        passed += 1
        built, config = build(source, mode, backend), ipuopts.load(source)
        assert [one for one in ipuopts.check(built, mode) if one.rule in ("raw-value-type", "map-value-type")] == []
        scope = {}
        exec(export.python_function(config, mode), scope)
        twins = [scope["build_options"]()]
        for kept in (config, ipuopts.from_options(built, mode)):
            twins.append(build(write(ipuopts.dump(kept)), mode, backend, ignore="all"))
        for twin in twins:
            assert (differences(built, twin), hidden(built)) == ([], hidden(twin)), source
        data = export.options_data(built)
        if data["execution_mode"] != 2:
            assert differences(data, build(ipuopts.from_options(data, mode), mode, backend, ignore="all")) == [], source
    assert passed > 30


SEEDS = [
    CALLS,
    GRAPHIUM,
    "a: &a\n  replicas: 2\n  popart: {outlineThreshold: 1}\nb:\n  <<: *a\n  extends: [a, resnet50]\n  unset: [seed]\n",
    '{"inference_device_iterations": {"pod4": 1}, "layers_per_ipu": [-1, 2], "matmul_proportion": [0.1]}',
    '{"deviceIterations": 2, "_Popart.set": ["a", 1], "outputMode": "OutputMode.All"}',
    "execution: serial_phased\nexecution_phases: [[{blocks: a, ipu: 0}]]",
    "anchored_tensors: {a: b}\ninference: {seed: 1}",
]
PIECES = [
    *"[]{}(),:.-?&*!|>'\"#%\t\n\\\0 \u00a0\x85\ufeff",
    "<<: ",
    "*a",
    "None",
    "-1",
    "1e999",
    "9" * 50,
    "{}",
    "[]",
    "~",
]
PIECES += [
    "inference.",
    "popart.",
    "\nextends: ",
    "\ndialect: optimum\n",
    "\ndialect: graphium\n",
    "\nmode: ",
    "\nignore: ",
]


def mutated(rng):
    text = rng.choice(SEEDS) if rng.random() < 0.6 else json.dumps(random_config(rng), indent=1)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(text) + 1)
        text = text[:at] + rng.choice([*PIECES, ""]) + text[at + rng.choice([0, 0, 1, 5]) :]
    return text


def exercise(file):
    found = ipuopts.check(file)
    assert text.render(found).replace("\n", "").isprintable()
    assert len(json.loads(sarif.sarif(found))["runs"][0]["results"]) == len(found)


@pytest.mark.parametrize("seed", range(4))
def test_no_text_makes_check_raise(seed, write):
    rng = random.Random(seed)
    for _ in range(400):
        exercise(write(mutated(rng), "config"))


ODD = [
    None,
    True,
    -1,
    0,
    2.5,
    float("nan"),
    10**5000,
    "",
    "x",
    b"x",
    [],
    [[]],
    [None],
    {},
    {1: 2},
    {"a": {}},
    {3},
    object(),
]


def test_no_value_makes_check_raise():
    for name in OPTIONS:
        for value in ODD:
            for source in ({name: value}, {name: [value]}, {name: {"on_chip": value}}, {"inference": {name: value}}):
                assert isinstance(ipuopts.check(source), list)


def test_no_hand_built_value_makes_check_raise():
    data = build({}).toDict()
    for key in [*KEYS, *data, "location_weight", "ipu_version", "random_seed"]:
        for value in ODD:
            assert isinstance(ipuopts.check({**data, key: value}, "train", ipus_per_replica=2), list)
