"""--fix on files that are laid out, linked or shared in less usual ways."""

import json
import os
from pathlib import Path

import pytest

import ipuopts
from ipuopts.fix.workspace import Workspace

PIPELINE = "layers_per_ipu: [1, 1]\ngradient_accumulation: 4\n"
IGNORED = PIPELINE + "recompute_mode: auto\n"
MENDED = PIPELINE + "recompute_mode: none\n"
UNSAFE = ("--fix", "--unsafe-fixes")


@pytest.mark.parametrize("first", ["---\n", "seed: 1\n", "{seed: 1}\n"])
@pytest.mark.parametrize(
    "text, mended",
    [(IGNORED, MENDED), ("layers_per_ipu: [1, 1]\n", "layers_per_ipu: [1, 1]\ngradient_accumulation: 3\n")],
)
def test_a_later_document_is_mended_too(first, text, mended, cli, write):
    assert cli("check", write(f"{first}---\n{text}"), *UNSAFE, "--strict").status == 0
    assert Path("config.yaml").read_text() == f"{first}---\n{mended}"


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_an_heir_that_knows_its_base_by_a_link_keeps_what_it_inherits(link, cli, write):
    link(write(IGNORED, "base.yaml"), "current.yaml")
    heir = write("extends: current.yaml\nlayers_per_ipu: [2]\n", "heir.yaml")
    assert "changes in heir.yaml" in cli("check", "base.yaml", "--fix").err
    cli("check", "base.yaml", heir, "--fix")
    assert (Path("current.yaml").read_text(), ipuopts.load(heir).recompute_mode) == (MENDED, "auto")


def test_an_heir_in_a_hidden_folder_of_the_checkout_keeps_what_it_inherits(cli, write):
    os.mkdir(".git")
    heir = write("extends: ../base.yaml\nlayers_per_ipu: [2]\n", ".ci/heir.yaml")
    cli("check", write(IGNORED, "base.yaml"), "--fix")
    assert ipuopts.load(heir).recompute_mode == "auto"


@pytest.mark.parametrize("comma", [",\n  ", " ,\n  ", "\n, ", "\n,\n"])
@pytest.mark.parametrize("position", [0, 1, 3])
def test_json_stays_json_wherever_its_commas_stand(comma, position, cli, write):
    pairs = ['"optimizer": "adamw"', '"replicas": 2', '"seed": 1']
    pairs.insert(position, '"momentum": 0.9')
    cli("check", write("{\n" + comma.join(pairs) + "\n}\n", "c.json"), *UNSAFE)
    assert json.loads(Path("c.json").read_text()) == {"optimizer": "adamw", "replicas": 2, "seed": 1}


def test_a_comment_right_after_a_deleted_toml_value_stays(cli, write):
    cli("check", write('replicas = 2\noptimizer = "adamw"\nmomentum = 0.9#as in the paper\n', "c.toml"), *UNSAFE)
    assert Path("c.toml").read_text() == 'replicas = 2\noptimizer = "adamw"\n#as in the paper\n'


def test_a_typo_that_many_entries_inherit_is_tried_once(cli, write, monkeypatch):
    def readings(count):
        entries = "".join(f"e{number}: {{<<: *base, recompute_mode: auto}}\n" for number in range(count))
        write("base: &base {layers_per_ipu: [1, 1], ga: 4, device_iteratons: 2}\n" + entries)
        paths.clear()
        cli("check", "config.yaml", "--fix")
        assert "auto" not in Path("config.yaml").read_text()
        return len(paths)

    paths, read = [], Workspace.read
    monkeypatch.setattr(Workspace, "read", lambda self, path: paths.append(path) or read(self, path))
    assert readings(2) == readings(8)


@pytest.mark.parametrize("section", ["  layers_per_ipu: [1, 1]\n", "  extends: base.yaml\n"])
def test_a_key_is_added_to_the_ipu_section(section, cli, write):
    write("layers_per_ipu: [1, 1]\n", "base.yaml")
    cli("check", write(f"ipu:\n{section}optimizer: sgd\n"), *UNSAFE)
    assert Path("config.yaml").read_text() == f"ipu:\n{section}  gradient_accumulation: 3\noptimizer: sgd\n"


def test_a_value_of_a_hydra_group_is_overridden_in_its_section(cli, write):
    pytest.importorskip("hydra")
    write(IGNORED, "ipu/big.yaml")
    cli("check", write("defaults: [ipu: big, _self_]\n"), "--fix")
    assert Path("config.yaml").read_text() == "defaults: [ipu: big, _self_]\nipu: {recompute_mode: none}\n"


def test_a_file_that_hydra_merges_last_is_not_edited_unless_it_is_named(cli, write):
    pytest.importorskip("hydra")
    write(IGNORED, "base.yaml")
    cli("check", write("defaults: [_self_, base]\nseed: 1\n"), "--fix")
    assert Path("base.yaml").read_text() == IGNORED
