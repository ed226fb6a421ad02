"""The pipeline's schedule, and what `show`, `check` and `explain` say about speed."""

import json
import re
from pathlib import Path

import pytest

import ipuopts
from ipuopts.options import OPTIONS
from ipuopts.sdk.pipeline import Schedule

FOUR = "layers_per_ipu: [3, 3, 3, 3]\n"


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("stages", [2, 3, 5])
def test_the_utilisation_is_that_of_micro_batches_that_move_on_each_cycle(stages, training):
    schedule = Schedule(tuple(range(stages)), training, 20)
    waiting, line, busy = 20, [False] * (2 * stages - 1 if training else stages), []
    while any(line := [waiting > 0, *line[:-1]]):
        waiting -= 1
        assert line == [schedule.works(stage, len(busy)) for stage in range(len(line))]
        busy.append(sum(line) / len(line))
    assert schedule.utilisation == pytest.approx(sum(busy) / len(busy))
    enough = schedule.micro_batches_for(90)
    assert [schedule._replace(micro_batches=n).utilisation >= 0.9 for n in (enough - 1, enough)] == [False, True]


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (FOUR + "gradient_accumulation: 7\ndevice_iterations: 100", (4, 7 / 13)),
        (FOUR + "mode: inference\ndevice_iterations: 4", (4, 4 / 7)),
        ("stage_ipus: [0, 0, 1, 0]\ngradient_accumulation: 8", (3, 8 / 12)),
        (FOUR + "execution: sharded", None),
        ("replicas: 2", None),
    ],
)
def test_show_gives_the_pipeline_as_data(cli, write, config, expected):
    pipeline = json.loads(cli("show", write(config), "--format", "json").out)["pipeline"]
    assert pipeline == (expected and {"stages": expected[0], "utilisation": pytest.approx(expected[1])})


def test_show_draws_the_schedule(cli, write):
    out = cli("show", write("ipus_per_replica: 2\ngradient_accumulation: 4")).out
    assert "  stage 0  ff##bb\n  stage 1  .####.\n" in out
    assert "4 of 6 cycles, which is 67%; gradient_accumulation: 18 reaches 90%" in out


def test_a_long_schedule_stays_a_few_lines(cli):
    lines = cli("show", "gpt2-large:pod16").out.partition("\nPipeline\n")[2].partition("\n\n")[0].splitlines()
    assert len(lines) == 11 and max(map(len, lines)) < 100 and lines[-1].endswith("which is 99%")


def test_show_does_not_guess_which_of_an_ipus_stages_has_its_layers(cli, write):
    config = "layers_per_ipu: [1, 3, 4, 4]\npinned_modules.embedding: 0\nstage_ipus: [0, 1, 2, 0, 2, 3, 0]\n"
    out = cli("show", write(config + "gradient_accumulation: 16")).out
    assert "stage 1 on IPU 1, 3 layers\n    stage 2 on IPU 2\n" in out and "IPU 2, over stages 2 and 4: 4 layers" in out


@pytest.mark.parametrize(
    ("mode", "written", "enough", "share"),
    [("train", "gradient_accumulation: 7", 54, "54%"), ("inference", "device_iterations: 4", 27, "57%")],
)
def test_the_fix_for_too_short_a_batch_says_how_idle_it_leaves_the_stages(cli, write, mode, written, enough, share):
    path = write(f"{FOUR}mode: {mode}\n")
    (found,) = ipuopts.check(path)
    assert found.fixes[0] == written
    assert f" of {enough}, " in found.fixes[-1] and found.fixes[-1].endswith(f"gives {share})")
    result = cli("check", path, "--fix", "--unsafe")
    assert result.status == 0 and found.fixes[-1] in result.out + result.err
    assert written in Path(path).read_text()


def test_each_lever_for_speed_is_an_option(cli):
    status, out, _ = cli("explain", "slow")
    levers = [re.split(r"  +|:", line.strip())[0] for line in out.partition("What can help:\n")[2].splitlines()]
    assert status == 0 and len(levers) > 10
    assert [key for lever in levers for key in lever.split(", ") if key not in OPTIONS] == []


@pytest.mark.parametrize(
    ("config", "severities"),
    [
        ({"lr": 5e-5}, ["warning"]),
        ({"lr": 0.1}, ["note"]),
        ({}, ["note"]),
        ({"lr": 5e-5, "enable_stochastic_rounding": True}, []),
        ({"lr": 5e-5, "enable_stochastic_rounding": False}, []),
        ({"lr": 5e-5, "precision": "16.32"}, []),
        ({"mode": "inference"}, []),
    ],
    ids=str,
)
def test_float16_weights_without_stochastic_rounding(config, severities):
    found = ipuopts.check({"precision": "16.16", **config})
    assert [one.severity for one in found if one.rule == "half-weights-not-rounded"] == severities
