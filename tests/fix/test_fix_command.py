import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import ipuopts
from ipuopts.sources.presets import preset_path

DOZEN_FAULTS = """\
# Configs of the team.
---
base: &base
  tuning: standard          # keep momentum
  replication-factor: 6     # not a power of two
  micro_batch_size: 4
  num_io_tiles: &tiles 0
  epochs: 90

small:
  <<: *base
  devise_iterations: 8      # a typo
  num_io_tiles: 16
  available_memory_proportion: [0.2, 0.3]   # one too many
  ipus_per_replica: 1

pipeline:
  <<: *base
  layers_per_ipu:
    - 3   # with the embedding
    - 7
    - 7
    - 7
  ga: 4
  popart: {kahnTieBreaker: 'fastest', defaultBufferingDepth: 0}
  recompute_mode: "auto"

offline:
  <<: *base
  compile_only: yes
  log_cycle_count: Yes      # needs hardware
  offline_target_ipu_version: 3
  loss_scaling: 0

serve:
  mode: inference
  num_io_tiles: *tiles
  gradient_accumulation: 8  # copied from training
  engine_options:
    opt.useAutoLoader: true
"""
MENDED_LINES = [
    ("  replication-factor: 6     # not a power of two", "  replication-factor: 4     # not a power of two"),
    ("  devise_iterations: 8      # a typo", "  device_iterations: 8      # a typo"),
    ("  num_io_tiles: 16", "  num_io_tiles: 32"),
    (
        "  available_memory_proportion: [0.2, 0.3]   # one too many",
        "  available_memory_proportion: [0.2]   # one too many",
    ),
    ("  ga: 4", "  ga: 7"),
    (
        "  popart: {kahnTieBreaker: 'fastest', defaultBufferingDepth: 0}",
        "  popart: {kahnTieBreaker: 'greedy', defaultBufferingDepth: 1}",
    ),
    ('  recompute_mode: "auto"', '  recompute_mode: "none"'),
    ("  log_cycle_count: Yes      # needs hardware", "  log_cycle_count: No      # needs hardware"),
    ("  offline_target_ipu_version: 3", "  offline_target_ipu_version: 2"),
    ("  loss_scaling: 0", "  loss_scaling: 1"),
    ("  gradient_accumulation: 8  # copied from training", "  gradient_accumulation: 1  # copied from training"),
    ("    opt.useAutoLoader: true", "    opt.useAutoloader: true"),
]
TOO_LITTLE = "layers_per_ipu: [3, 7, 7, 7]\nmicro_batch_size: 2\ngradient_accumulation: 4\n"


@pytest.fixture
def fixed(cli, write):
    """Return a file's text after all fixes, which must leave it with no error or warning."""

    def fixed(text, name="config.yaml", *flags):
        result = cli("check", write(text, name), "--fix", "--unsafe-fixes", "--strict", *flags)
        assert result.status == 0, result
        return Path(name).read_bytes().decode() if isinstance(text, str) else Path(name).read_bytes()

    return fixed


def test_a_dozen_faults_go_in_one_run_and_only_their_values_change(cli, fixed):
    after = fixed(DOZEN_FAULTS)
    pairs = zip(DOZEN_FAULTS.split("\n"), after.split("\n"))
    assert [(old, new) for old, new in pairs if old != new] == MENDED_LINES
    assert after.count("\n") == DOZEN_FAULTS.count("\n")
    written = os.stat("config.yaml")
    assert cli("check", "config.yaml", "--fix", "--unsafe-fixes").err == ""
    assert os.stat("config.yaml").st_ino == written.st_ino


def test_a_fix_that_changes_the_training_is_held_back_and_says_how(cli, write):
    held = cli("check", write(TOO_LITTLE + "popart.defaultBufferingDepth: 0\n"), "--fix")
    assert (held.status, Path("config.yaml").read_text()) == (1, TOO_LITTLE + "popart.defaultBufferingDepth: 1\n")
    assert "global batch 8 -> 14" in held.err
    assert "--unsafe-fixes" in held.err
    applied = cli("check", "config.yaml", "--fix", "--unsafe-fixes")
    assert applied.status == 0
    assert "Fixed pipeline-accumulation-too-small in config.yaml: gradient_accumulation: 7" in applied.err
    assert "global batch 8 -> 14" in applied.err


@pytest.mark.parametrize(
    "text",
    [
        "replicas: 3",
        "loss_scaling: 0",
        "overlap_io: true\nnum_io_tiles: 32\nexecution: pipelined\nipus_per_replica: 2\ngradient_accumulation: 3",
        "auto_loss_scaling: true\nprecision: '32.32'",
        "optimizer: lamb\nmax_grad_norm: 1",
        "half_partail: true",
        "gradient_acumulation: 8",
    ],
)
def test_the_batch_the_strategy_and_the_numerics_need_consent(text, cli, write):
    result = cli("check", write(text), "--fix")
    assert (Path("config.yaml").read_text(), "--unsafe-fixes" in result.err) == (text, True)


def test_one_fault_can_hide_another(fixed):
    assert fixed("replicass: 3\n") == "replicas: 2\n"


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "latin-1"])
def test_the_encoding_and_the_line_ends_stay(encoding, ending, fixed):
    def saved(text):
        return text.replace("\n", ending).encode(encoding)

    head = "seed: 1 # é\nextends: bert-large\nmicro_batch_size: 1 # café\n"
    before = saved(head + "replicas: 3\nipus_per_replica: 4")
    assert fixed(before) == saved(head + "replicas: 2\nipus_per_replica: 4")
    assert fixed(saved("# é\nipus_per_replica: 2\n")) == saved("# é\nipus_per_replica: 2\ngradient_accumulation: 3\n")


@pytest.mark.parametrize(
    "name, before, after",
    [
        ("a.json", '{"replicas": 3, "note": "é"}', '{"replicas": 2, "note": "é"}'),
        ("a.json", '{\n\t"ipus_per_replica": 2\n}\n', '{\n\t"ipus_per_replica": 2,\n\t"gradient_accumulation": 3\n}\n'),
        ("a.json", '{\n "compile_only": true,\n "ipu_id": 0\n}', '{\n "compile_only": true\n}'),
        ("ipu_config.json", '{"replication_factor": 3}', '{"replication_factor": 2}'),
        (
            "a.config",
            "deviceIterations(4)\nreplicationFactor(3)  # of 4\n",
            "deviceIterations(4)\nreplicationFactor(2)  # of 4\n",
        ),
        ("a.yaml", "compile_only: true\nipu_id: 0  # the first\n", "compile_only: true\n# the first\n"),
        ("a.yaml", "replicas: &count 3\nworkers: 1\n", "replicas: &count 2\nworkers: 1\n"),
        ("a.yaml", "replicas: 4\ninference:\n  replicas: 3\n", "replicas: 4\ninference:\n  replicas: 2\n"),
        (
            "a.yaml",
            "{replicas: 2, ipus_per_replica: 2}",
            "{replicas: 2, ipus_per_replica: 2, gradient_accumulation: 3}",
        ),
    ],
)
def test_each_way_of_writing_keeps_its_form(name, before, after, fixed):
    assert fixed(before, name) == after


def test_an_anchor_that_the_application_shares_is_left_alone(cli, write):
    text = "replicas: &count 3\nworkers: *count\n"
    assert cli("check", write(text), "--fix", "--unsafe-fixes").status == 1
    assert Path("config.yaml").read_text() == text


def test_a_base_does_not_change_for_one_entry(fixed):
    base = "base: &base\n  gradient_accumulation: 4\n  replicas: 2\nflat:\n  <<: *base\n"
    deep = "deep:\n  <<: *base\n  ipus_per_replica: 4\n"
    assert fixed(base + deep) == base + deep + "  gradient_accumulation: 7\n"


def test_a_base_in_another_file_does_not_change_either(fixed, write):
    write("gradient_accumulation: 4\n", "base.yaml")
    assert fixed("extends: base.yaml\nipus_per_replica: 4\n").endswith("gradient_accumulation: 7\n")
    assert Path("base.yaml").read_text() == "gradient_accumulation: 4\n"


def test_an_entry_that_passed_keeps_the_value_that_its_parent_loses(fixed):
    text = "deep:\n  ipus_per_replica: 4\n  gradient_accumulation: 4\nflat:\n  extends: deep\n  ipus_per_replica: 1\n"
    fixed(text)
    assert [ipuopts.load(f"config.yaml:{name}").gradient_accumulation for name in ("deep", "flat")] == [7, 4]


def test_only_the_entry_that_was_named_is_mended(cli, write):
    write("a:\n  replicas: 3\nb:\n  replicas: 3\n")
    assert cli("check", "config.yaml:b", "--fix", "--unsafe-fixes").status == 0
    assert Path("config.yaml").read_text() == "a:\n  replicas: 3\nb:\n  replicas: 2\n"


def test_a_preset_is_never_edited(cli, fixed):
    path = Path(preset_path("resnet50"))
    before = path.read_bytes()
    assert cli("check", path, "resnet50", "--set", "system=pod4", "--fix", "--unsafe-fixes").status == 1
    assert fixed("extends: resnet50:pod16\nsystem: pod4\n") == "extends: resnet50:pod16\nsystem: pod4\nreplicas: 4\n"
    assert path.read_bytes() == before


def test_a_fault_of_an_override_is_not_written_into_the_file(cli, write):
    assert cli("check", write("replicas: 4\n"), "--set", "replicas=3", "--fix", "--unsafe-fixes").status == 1
    assert Path("config.yaml").read_text() == "replicas: 4\n"


def test_a_link_and_the_permissions_stay(cli, write):
    os.chmod(write("replicas: 3\n", "real.yaml"), 0o640)
    os.symlink("real.yaml", "link.yaml")
    assert cli("check", "link.yaml", "real.yaml", "--fix", "--unsafe-fixes").status == 0
    assert (os.path.islink("link.yaml"), os.stat("real.yaml").st_mode & 0o777) == (True, 0o640)
    assert (Path("real.yaml").read_text(), sorted(os.listdir())) == ("replicas: 2\n", ["link.yaml", "real.yaml"])


def test_a_read_only_file_stops_all_writing(cli, write):
    write("replicas: 3\n", "configs/a.yaml")
    os.chmod(write("replicas: 3\n", "configs/b.yaml"), 0o444)
    result = cli("check", "configs", "--fix", "--unsafe-fixes")
    assert (result.status, "configs/b.yaml: it is read-only" in result.err) == (3, True)
    assert Path("configs/a.yaml").read_text() == "replicas: 3\n"


@pytest.mark.parametrize("text", [DOZEN_FAULTS, DOZEN_FAULTS.replace("\n", "\r\n").rstrip(), "\ufeffreplicas: 3\n"])
def test_diff_changes_nothing_and_prints_the_same_edits_as_a_patch(text, cli, write, fixed):
    result = cli("check", write(text), "--diff", "--unsafe-fixes")
    assert (result.status, Path("config.yaml").read_bytes().decode()) == (1, text)
    subprocess.run(["git", "apply", "-"], input=result.out.encode(), check=True, capture_output=True)
    assert Path("config.yaml").read_bytes().decode() == fixed(text)


@pytest.mark.parametrize("flags", [["--unsafe-fixes"], ["--diff", "--format", "json"]])
def test_flags_that_do_not_go_together(flags, cli):
    assert cli("check", "resnet50", *flags).status == 2


def test_json_carries_the_edits(cli, write):
    (found,) = json.loads(cli("check", write(TOO_LITTLE), "--format", "json", "-q").out)["diagnostics"]
    assert [edit["fix"] for edit in found["edits"]] == ["gradient_accumulation: 7", "execution: sharded"]
    assert found["edits"][0] == {
        "fix": "gradient_accumulation: 7",
        "safe": False,
        "changes": ["global batch 8 -> 14", "gradient_accumulation 4 -> 7"],
        "replacements": [
            {"file": "config.yaml", "start": {"line": 3, "column": 24}, "end": {"line": 3, "column": 25}, "text": "7"}
        ],
    }


def test_sarif_carries_the_edits(cli, write):
    log = json.loads(cli("check", write(TOO_LITTLE), "--format", "sarif", "-q").out)
    (change,) = log["runs"][0]["results"][0]["fixes"][0]["artifactChanges"]
    region = {"startLine": 3, "startColumn": 24, "endLine": 3, "endColumn": 25}
    assert change == {
        "artifactLocation": {"uri": "config.yaml"},
        "replacements": [{"deletedRegion": region, "insertedContent": {"text": "7"}}],
    }


def test_a_pipe_is_still_checked():
    read = f"{sys.executable} -m ipuopts check <(echo 'replicas: 3') --fix --format json"
    done = subprocess.run(["bash", "-c", read], capture_output=True, text=True, check=False)
    assert (done.returncode, json.loads(done.stdout)["diagnostics"][0]["rule"]) == (1, "ipus-not-power-of-two")


@pytest.mark.parametrize(
    "name, before, after",
    [
        ("a.yaml", "train:\n  ipu: {replication-factor: 3}\nepochs: 2\n", "replication-factor: 2"),
        ("a.yaml", "ipu:\n  replicas: 2\n  devise_iterations: 3\nepochs: 2\n", "  device_iterations: 3\n"),
        ("a.yaml", "ipu:\n  ipus_per_replica: 2\nepochs: 2\n", "replica: 2\n  gradient_accumulation: 3\n"),
        ("a.yaml", "key_map: {replicas: TRAIN.COPIES}\nTRAIN: {COPIES: 3, EPOCHS: 3}\n", "{COPIES: 2, EPOCHS: 3}"),
        ("a.json", '{\n "ipus_per_replica": 2 // all\n}', '2, // all\n "gradient_accumulation": 3'),
        ("a.toml", "[ipu]\nipus_per_replica = 2  # all\n[data]\nx = 1\n", "# all\ngradient_accumulation = 3\n[data]"),
        ("a.toml", "compile_only = true\nipu_id = 0\nreplicas = 3\n", "compile_only = true\nreplicas = 2\n"),
    ],
)
def test_an_option_is_mended_where_the_application_keeps_it(name, before, after, fixed):
    if name.endswith("toml"):
        pytest.importorskip("tomllib" if sys.version_info >= (3, 11) else "tomli")
    assert after in fixed(before, name)


def test_a_key_that_the_script_may_read_is_renamed_only_with_consent_and_never_in_an_applications_file(cli, write):
    text = "replicas: 2\noptimizer: adamw\neps: 1e-6\n"
    assert "the script no longer gets eps" in cli("check", write(text), "--fix").err
    cli("check", "config.yaml", "--fix", "--unsafe-fixes", "--set", "key_map={seed: SEED}")
    assert Path("config.yaml").read_text() == text
    cli("check", "config.yaml", "--fix", "--unsafe-fixes")
    assert Path("config.yaml").read_text() == text.replace("eps", "optimizer_eps")


def test_a_fix_names_the_path_that_the_key_map_reads():
    (found,) = ipuopts.check({"key_map": {"replicas": "TRAIN.COPIES"}, "TRAIN": {"COPIES": 3}}, ignore="unknown-keys")[
        :1
    ]
    assert found.fixes == ("TRAIN.COPIES: 2",)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("layers_per_ipu: [1, 1]\nga:  # later\n", "layers_per_ipu: [1, 1]\nga: 3  # later\n"),
        ("layers_per_ipu: [1, 1]\ngradient_accumulation: null\n", "layers_per_ipu: [1, 1]\ngradient_accumulation: 3\n"),
        ("NAME: x\nIPU:\n  NUM_IO_TILES: 5\n", "NAME: x\nIPU:\n  NUM_IO_TILES: 32\n"),
    ],
)
def test_a_key_that_is_empty_or_in_capitals_is_mended_where_it_stands(before, after, fixed):
    assert fixed(before) == after


def test_a_toml_key_is_added_beside_a_list_of_several_lines(fixed):
    pytest.importorskip("tomllib" if sys.version_info >= (3, 11) else "tomli")
    layers = "layers_per_ipu = [\n  1,\n  1,\n]\n"
    assert fixed(f"[ipu]\n{layers}", "run.toml") == f"[ipu]\ngradient_accumulation = 3\n{layers}"


def test_a_fault_of_a_base_file_is_mended_there_alone(cli, write):
    write("extends: z.yaml\n", "configs/a.yaml")
    write("num_io_tiles: 5\n", "configs/z.yaml")
    assert cli("check", "configs", "--fix").status == 0
    assert [Path(f"configs/{name}.yaml").read_text() for name in "az"] == ["extends: z.yaml\n", "num_io_tiles: 32\n"]


@pytest.mark.parametrize(
    "text",
    [
        "popart: {accumulationFactor: 4}\n",
        "engine_options: {target.deterministicWorkrs: 'false'}\n",
        "layers_per_ipu: [1, 1]\nga: 4\npipeline_split: [decoder]\n",
        'note: "a\u2028b"\nnum_io_tiles: 5\n',
    ],
)
def test_no_safe_fix_is_made_up(text, cli, write):
    cli("check", write(text), "--fix")
    assert Path("config.yaml").read_bytes().decode() == text
