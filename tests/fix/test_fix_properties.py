"""What --fix promises for any file, on seeded files whose entries share anchors and extend each other."""

import random
from pathlib import Path

import pytest
import yaml
from random_configs import random_config
from records import build

import ipuopts

NAMES = ("base", "first", "second", "third")


def written(value):
    return yaml.safe_dump([value], default_flow_style=True, width=999).strip()[1:-1]


def random_file(rng):
    lines = ["# comment 0"]
    for number, name in enumerate(NAMES):
        config = random_config(rng, most_examples=1)
        if rng.random() < 0.2:
            config["num_io_tiles"] = 5  # few other faults have a safe fix
        lines += [f"{name}: &{name}", f"  epochs: {number}"]
        if number:
            parent = rng.choice(NAMES[:number])
            config.pop("extends", None)
            lines += rng.choice([[f"  <<: *{parent}"], [f"  extends: {parent}"], []])
        for key, value in config.items():
            comment = rng.choice(["", f"  # comment {len(lines)}"])
            if isinstance(value, list) and value and rng.random() < 0.5:
                lines += [f"  {key}:{comment}", *(f"  - {written(item)}" for item in value)]
            else:
                lines.append(f"  {key}: {written(value)}{comment}")
    return "\n".join([*lines, ""])


def comments(text):
    return [line.partition("#")[2] for line in text.split("\n") if "#" in line]


def faults(name):
    return [found for found in ipuopts.check(f"config.yaml:{name}") if found.severity != "note"]


def options_of(name):
    config = ipuopts.load(f"config.yaml:{name}")
    if name in ("base", "first", "second"):  # a base may leave to its entries what a build would need
        config = ipuopts.load(config, ignore="all")
    return [build(config, mode).toDict() for mode in config.modes]


@pytest.mark.parametrize("flags", [(), ("--unsafe-fixes",)], ids=["safe", "unsafe"])
@pytest.mark.parametrize("seed", range(2))
def test_fixing_harms_nothing_and_ends(seed, flags, cli, write):
    rng = random.Random(seed)
    edited = compared = 0
    for _ in range(12):
        before = random_file(rng)
        write(before)
        passing = {name: options_of(name) for name in NAMES if not faults(name)}
        cli("check", "config.yaml", "--fix", *flags)
        after = Path("config.yaml").read_text()
        assert list(yaml.safe_load(after)) == list(NAMES), before
        assert [ipuopts.load(f"config.yaml:{name}").extra["epochs"] for name in NAMES] == [0, 1, 2, 3], before
        assert comments(after) == comments(before), before
        assert {name: options_of(name) for name in passing} == passing, before
        assert [name for name in passing if any(found.severity == "error" for found in faults(name))] == [], before
        cli("check", "config.yaml", "--fix", *flags)
        assert Path("config.yaml").read_text() == after, before
        edited += after != before
        compared += len(passing) if after != before else 0
    assert edited > 2
    assert compared > 0
