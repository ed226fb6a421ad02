"""What --fix leaves alone: the training, what a file means to say, the files that extend it, and the file itself."""

import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest

import ipuopts
from ipuopts.cli import fix as command
from ipuopts.fix import heirs, saving
from ipuopts.fix.workspace import Workspace

PIPELINE = "layers_per_ipu: [1, 1]\ngradient_accumulation: 4\n"
IGNORED = PIPELINE + "recompute_mode: auto\n"
MENDED = PIPELINE + "recompute_mode: none\n"


@pytest.mark.parametrize(
    "text",
    [
        "replicas: 4\nmicro_batch_size: 4\nglobal_batch_size: 50\n",
        "replicas: 2\nmicro_batch_size: 4\nglobal_batch_size: 512\ngradient_accumulation: 2\n",
        "optimizer: adamw\nlr: 0.01\nmomentum: 0.99  # of the moving average\nreplicas: 2\n",
        "replicas: 2\nsave_optimiser_state: false\n",
        "enable_optimizer_rts: true\n",
        "compile_only: true\nlog_cycle_count: true\n",
    ],
)
def test_what_a_file_means_is_changed_only_with_consent(text, cli, write):
    result = cli("check", write(text), "--fix")
    assert (Path("config.yaml").read_text(), "Held back" in result.err) == (text, True)


@pytest.mark.parametrize("folder", ["configs", "other"])
def test_a_file_that_was_not_named_keeps_what_it_inherits(folder, cli, write):
    write(IGNORED, "configs/base.yaml")
    write("extends: ../configs/base.yaml\n", f"{folder}/middle.yaml")
    heir = write("extends: middle.yaml\nlayers_per_ipu: [2]\n", f"{folder}/heir.yaml")
    result = cli("check", "configs/base.yaml", "--fix")
    assert (Path("configs/base.yaml").read_text(), f"changes in {heir}" in result.err) == (IGNORED, True)
    cli("check", ".", "--fix")
    assert (Path("configs/base.yaml").read_text(), ipuopts.load(heir).recompute_mode) == (MENDED, "auto")


@pytest.mark.parametrize("name", ["heir.json", "heir.jsonc", "heir.yml"])
def test_an_heir_is_found_under_any_suffix_of_a_config(name, cli, write):
    write('{"extends": "base.yaml", "layers_per_ipu": [2]}', name)
    assert f"changes in {name}" in cli("check", write(IGNORED, "base.yaml"), "--fix").err
    assert Path("base.yaml").read_text() == IGNORED


def test_a_file_that_shares_the_fault_shares_the_fix(cli, write):
    write("extends: base.yaml\nseed: 1\n", "heir.yaml")
    assert cli("check", write(IGNORED, "base.yaml"), "--fix", "--strict").status == 0


def test_a_fault_that_only_an_override_brings_is_no_reason_to_change_the_file(cli, write):
    text = "gradient_accumulation: 4\nrecompute_mode: auto\n"
    assert "without --set" in cli("check", write(text), "--fix", "--set", "layers_per_ipu=[1, 1]").err
    assert Path("config.yaml").read_text() == text
    cli("check", write(IGNORED), "--fix", "--set", "ignore=unknown-keys")
    assert Path("config.yaml").read_text() == MENDED


def test_no_fix_is_safe_where_the_heirs_cannot_be_looked_for(cli, write, monkeypatch):
    monkeypatch.setattr(heirs, "_MOST_FILES_LISTED", 0)
    assert "too many files" in cli("check", write(IGNORED), "--fix").err
    assert Path("config.yaml").read_text() == IGNORED


def test_a_full_disk_changes_no_file(write):
    write(IGNORED, "a.yaml")
    write("extends: a.yaml\nlayers_per_ipu: [2]\n" + "# padding\n" * 200, "b.yaml")
    before = {name: Path(name).read_text() for name in os.listdir()}
    done = subprocess.run(
        [sys.executable, "-B", "-m", "ipuopts", "check", ".", "--fix"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1024, 1024)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "cannot write b.yaml" in done.stderr) == (3, True)
    assert {name: Path(name).read_text() for name in os.listdir()} == before


@pytest.mark.parametrize("base, heir", ["az", "za"])
def test_an_interruption_between_two_files_loses_no_value(base, heir, cli, write, monkeypatch):
    write(IGNORED, f"{base}.yaml")
    write(f"extends: {base}.yaml\nlayers_per_ipu: [2]\n", f"{heir}.yaml")
    replace = os.replace

    def replace_one(*paths):
        replace(*paths)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", replace_one)
        cli("check", ".", "--fix")
    assert ipuopts.load(f"{heir}.yaml").recompute_mode == "auto"
    assert cli("check", ".", "--fix", "--strict").status == 0
    assert (ipuopts.load(f"{heir}.yaml").recompute_mode, sorted(os.listdir())) == ("auto", ["a.yaml", "z.yaml"])


def test_a_run_that_is_overtaken_by_another_keeps_both_edits(cli, write, monkeypatch):
    write("a: {num_io_tiles: 5}\nb: {num_io_tiles: 7}\n")

    def after_another_run(*contents):
        monkeypatch.setattr(command, "save", saving.save)
        cli("check", "config.yaml:b", "--fix")
        saving.save(*contents)

    monkeypatch.setattr(command, "save", after_another_run)
    assert cli("check", "config.yaml:a", "--fix").status == 0
    assert Path("config.yaml").read_text() == "a: {num_io_tiles: 32}\nb: {num_io_tiles: 32}\n"


def test_several_runs_at_once_lose_no_edit(write):
    write("".join(f"{name}: {{num_io_tiles: 5}}\n" for name in "abcd"))
    check = [sys.executable, "-m", "ipuopts", "check", "--fix"]
    runs = [subprocess.Popen([*check, f"config.yaml:{name}"], stdout=subprocess.DEVNULL) for name in "abcd"]
    assert [run.wait() for run in runs] == [0] * 4
    assert Path("config.yaml").read_text().count("32") == 4


@pytest.mark.parametrize("is_linked", [False, True])
def test_the_owner_the_mode_and_hard_links_stay(is_linked, cli, write):
    os.chmod(write(IGNORED), 0o664)
    if os.geteuid() == 0:
        os.chown("config.yaml", 1234, 5678)
    if is_linked:
        os.link("config.yaml", "twin.yaml")
    before = os.stat("config.yaml")
    assert cli("check", ".", "--fix", "--strict").status == 0
    for name in os.listdir():
        after = os.stat(name)
        assert Path(name).read_text() == MENDED
        for field in ("st_uid", "st_gid", "st_mode", "st_nlink"):
            assert getattr(after, field) == getattr(before, field)


def test_the_files_are_read_as_often_for_many_entries_as_for_few(cli, write, monkeypatch):
    def readings(count):
        entry = "e{0}: {{<<: *base, recompute_mode: auto, replicas: 3}}\nh{0}: {{extends: e{0}, layers_per_ipu: [2]}}\n"
        write("base: &base {layers_per_ipu: [1, 1], ga: 4}\n" + "".join(map(entry.format, range(count))))
        paths.clear()
        assert cli("check", "config.yaml", "--fix", "--unsafe-fixes", "--strict").status == 0
        return len(paths)

    paths, read = [], Workspace.read
    monkeypatch.setattr(Workspace, "read", lambda self, path: paths.append(path) or read(self, path))
    assert readings(2) == readings(12)
