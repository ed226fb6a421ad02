import json

import pytest

from ipuopts.compile import refusals
from ipuopts.rules.every import RULES

TILE = "Out of memory on tile {}: {} bytes used but tiles only have 638976 bytes of memory"
NOISE = "UserWarning: pin_memory is not supported here\nGraph compilation:  10%|#   | 10/100 [00:01<00:09]\r"


def raised(message, kind="poptorch_cpp_error"):
    return (
        'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\n    model.compile(x)\n'
        f"poptorch.poptorch_core.Error: In poptorch/source/File.cpp:76: '{kind}': {message}\n"
        "Error raised in:\n  [0] Compiler::compileAndPrepareDevice\n\n"
    )


@pytest.fixture
def diagnosed(cli, write):
    def diagnosed(log, *argv):
        result = cli("diagnose", write(log, "run.log"), *argv, "--format", "json")
        data = json.loads(result.out)
        assert result.status == (3 if data["outcome"] == "unrecognised" else 1)
        return data

    return diagnosed


@pytest.mark.parametrize(
    "log, expected",
    [
        (raised(TILE.format(7, 876476)), {"outcome": "out-of-memory", "tile": 7, "bytes_over": 237500}),
        (TILE.format(7, 876476) + "\nProfile saved to: p/profile.pop\nbye", {"tile": 7, "profile": "p/profile.pop"}),
        (raised("Out of memory. Single stream of length 12 in bufferIndex 1"), {"stream_length": 12}),
        (raised("Unsupported ops found in compiled model: [aten::histc]"), {"ops": ["aten::histc"]}),
        (raised("bidirectional LSTM not supported"), {"outcome": "unsupported-op", "ops": ["LSTM"]}),
        (raised("No IO tiles allocated. You must allocate at least 32"), {"outcome": "invalid-options"}),
        (raised("never seen"), {"outcome": "crashed", "message": "never seen"}),
        ("Traceback (most recent call last):\n  File x\nKeyError: 'a'\nbye", {"message": "KeyError: 'a'"}),
        ("Traceback (most recent call last):\n  File x\nRuntimeError: CUDA Out of memory", {"outcome": "crashed"}),
        (
            "Traceback (most recent call last):\n  File x\n"
            "ipuopts.diagnostics.ConfigError: c.yml:1: error: bad\n   fix: x",
            {"outcome": "invalid-options", "message": "c.yml:1: error: bad"},
        ),
        ("Traceback (most recent call last):\nOSError: retrying\n" + raised("never seen"), {"message": "never seen"}),
        ("mpirun noticed that process rank 1 exited on signal 9 (Killed).", {"outcome": "crashed"}),
        ("ipuopts: c.yml (train): crashed: the process died", {"outcome": "crashed", "message": "the process died"}),
        ("epoch 1: loss 0.3\nOut of memory is what we fear\n", {"outcome": "unrecognised", "levers": []}),
        ("", {"outcome": "unrecognised", "notes": ["the compile was last seen at 10/100"]}),
    ],
)
def test_the_failure_is_named(log, expected, diagnosed):
    assert expected.items() <= diagnosed(NOISE + log).items()


@pytest.mark.parametrize(
    "prefix", ["[1,{}]<stderr>:", "[rank{}]: ", "{}: ", "2023-01-02T03:04:05.678Z [1,{}]<stderr>:"]
)
def test_the_fullest_tile_of_ranks_that_print_at_once(prefix, diagnosed):
    reports = [raised("a peer has gone"), raised(TILE.format(1, 700000)), raised(TILE.format(2, 900000))]
    lines = [[prefix.format(rank) + line for line in report.split("\n")] for rank, report in enumerate(reports)]
    log = "\r\n".join(f"\x1b[31m{line}\x1b[0m" for row in zip(*lines) for line in row).encode() + b"\xff"
    result = diagnosed(log)
    assert (result["tile"], result["error"]) == (2, "poptorch" + reports[2].partition("\npoptorch")[2].rstrip())


def test_the_levers_are_those_that_the_config_has_not_used(diagnosed, cli):
    def keys(*argv):
        return {lever["key"] for lever in diagnosed(raised(TILE.format(7, 876476)), *argv)["levers"]}

    assert keys("resnet50") < keys()
    assert keys("resnet50") - keys("resnet50", "--set", "offload_optimizer=true") == {"offload_optimizer"}
    assert "offload_optimizer" not in keys("resnet50", "--mode", "inference")
    assert all(key in cli("explain", "out-of-memory").out for key in keys())
    text = cli("diagnose", "run.log", "resnet50").out
    assert (
        text.startswith("resnet50:pod16 (train): out-of-memory: tile 7 is 237,500 bytes over")
        and "not tried yet" in text
    )


def test_it_has_the_fields_of_a_compiles_result(diagnosed, cli):
    (compiled, *_) = json.loads(
        cli("compile", "resnet50", "--set", "replicas=3", "--model", "m:f", "--format", "json").out
    )["results"]
    assert diagnosed(raised("never seen"), "resnet50").keys() == compiled.keys()


@pytest.mark.parametrize(
    "line",
    [
        "Cannot fit all variable data onto one or more tiles.",
        "Tile 3 receives more data than it has total memory in exchange 'x'",
        "Tile 0 _poplar_start must be 0 not 638976",
        "Single stream of length 12",
        "Operations using aten::nonzero are unsupported",
        "run.sh: line 3:  4242 Killed   python train.py",
        "Segmentation fault (core dumped)",
        "slurmstepd: Detected 1 oom-kill event(s)",
        "Aborted (core dumped)",
    ],
)
def test_a_line_alone_is_enough(line, diagnosed):
    assert diagnosed(f"epoch 1\n{line}\nbye\n")["error"] == line


def test_a_message_that_poptorch_moved(diagnosed, write):
    log = raised("See poptorch_error.log for details", "popart_exception")
    assert "diagnose that file" in diagnosed(log)["notes"][0]
    write("a variable\n" * 90 + TILE.format(3, 700000), "poptorch_error.log")
    assert diagnosed(log)["tile"] == 3


def test_a_logs_text_stays_text(cli, write):
    out = cli("diagnose", write(raised("odd \x07\n::error::second"), "run.log")).out
    assert out.replace("\n", "").isprintable() and "   | ::error::second\n" in out


@pytest.mark.parametrize("argv", ["nowhere.log", ".", "run.log nowhere.yaml", "run.log --set replicas=2"])
def test_wrong_usage(argv, cli, write):
    write("", "run.log")
    assert cli("diagnose", *argv.split())[:2] == (2, "")


@pytest.mark.parametrize(("tile", "size", "ipu"), [(1471, 638976, 0), (4500, 638976, 3), (1216, 262144, 1)])
def test_the_ipu_is_named(tile, size, ipu, diagnosed):
    result = diagnosed(raised(f"Out of memory on tile {tile}: 700000 bytes used but tiles only have {size} bytes"))
    assert result["ipu"] == ipu and f"IPU {ipu}" in result["message"]


def test_the_profile_is_found_in_the_line_that_poptorch_logs_first(diagnosed, cli):
    said = "[10:00:00.000] [poptorch:cpp] [error] Out of memory, the graph profile is available here: a b/profile.pop\n"
    result = diagnosed(said + raised(TILE.format(7, 876476)))
    assert (result["tile"], result["profile"]) == (7, "a b/profile.pop")
    assert "profile: a b/profile.pop" in cli("diagnose", "run.log").out


def traceback(exception):
    frames = '  File "net.py", line 4, in forward\n  File "/env/site-packages/torch/nn/module.py", line 1, in call\n'
    return f"Traceback (most recent call last):\n{frames}{exception}\n"


@pytest.mark.parametrize(
    ("exception", "rule", "outcome"),
    [
        (
            "NotImplementedError: Could not run 'aten::_local_scalar_dense' with arguments from the 'Meta' backend.",
            "value-read-on-host",
            "unsupported-op",
        ),
        ("AssertionError: Invalid batch dimension: In the input [3]", "batch-not-divisible", "invalid-options"),
        (
            "poptorch.poptorch_core.Error: 'poptorch_cpp_error': Couldn't find a loss in graph!",
            "no-loss",
            "invalid-options",
        ),
        (
            "poptorch.poptorch_core.Error: 'poptorch_cpp_error': however PopTorch must reserve a minimum of 4",
            "ipus-not-power-of-two",
            "invalid-options",
        ),
    ],
)
def test_a_known_refusal_gets_its_rule_its_fix_and_the_users_line(exception, rule, outcome, diagnosed):
    result = diagnosed(traceback(exception))
    (finding,) = result["diagnostics"]
    assert (result["outcome"], result["rule"], finding["rule"]) == (outcome, rule, rule)
    assert (finding["file"], finding["line"], len(finding["fixes"])) == ("net.py", 4, 1)
    assert diagnosed(f"epoch 1\n{exception}\n")["rule"] == rule


def test_a_rule_is_also_found_by_the_line_of_the_sdk_that_it_cites(diagnosed):
    _, file, line = RULES["one-hot-needs-classes"].source.split(":")
    error = "poptorch.poptorch_core.Error: In {}:{}: 'poptorch_cpp_error': in other words"
    assert diagnosed(error.format(file, line))["rule"] == "one-hot-needs-classes"
    assert diagnosed(error.format(file, 99999))["rule"] is None


def test_with_the_config_the_fix_has_figures(diagnosed, write):
    config = write("layers_per_ipu: [1, 1]\ngradient_accumulation: 2\n")
    result = diagnosed(raised("Training.gradientAccumulation must be greater than or equal to"), config)
    (finding,) = [found for found in result["diagnostics"] if found["rule"] == "pipeline-accumulation-too-small"]
    assert finding["line"] == 2 and "gradient_accumulation: 3" in finding["fixes"][0]


def test_each_row_of_the_refusals_names_a_rule():
    assert {rule for rule, _, _ in (*refusals._OF_THE_JOB, *refusals._OF_AN_OP)} - RULES.keys() == set()
