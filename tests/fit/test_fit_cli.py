"""`ipuopts fit` as a user runs it."""

import importlib.util
import json
import sys
import textwrap

import pytest
import yaml

needs_torch = pytest.mark.skipif(importlib.util.find_spec("torch") is None, reason="fit needs torch")

SMALL = "layers_per_ipu: [2, 4]\ngradient_accumulation: 8\noptimizer: adam\nprecision: '16.16'\nreplicas: 2\n"
STACK = ("--model", "fit_models:stack")


@pytest.fixture(autouse=True)
def restore_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@needs_torch
def test_json_gives_each_term_for_each_ipu(cli, write):
    status, out, err = cli("fit", write(SMALL), *STACK, "--format", "json")
    data = json.loads(out)
    assert (status, err, data["verdict"], data["suggestion"]) == (0, "", "not-ruled-out", None)
    assert data["ipus"] == [
        {
            "ipu": ipu,
            "parameters": n,
            "weights": 2 * n,
            "accumulators": 2 * n,
            "optimizer_state": 8 * n,
            "activations": stash + one_op,
            "one_op": one_op,
            "multiply_adds": work,
            "bytes": 12 * n + stash + one_op,
        }
        for ipu, (n, stash, one_op, work) in enumerate([(50_000, 3 * 4, 200, 40_000), (81_000, 0, 200, 81_000)])
    ]


@needs_torch
def test_a_refused_config_exits_1_and_each_suggestion_can_be_passed_back(cli, write):
    command = ("fit", write(SMALL + "width: 4000\n"), *STACK, "--format", "json")
    status, out, _ = cli(*command, "--suggest")
    data = json.loads(out)
    suggestion = data["suggestion"]
    assert (status, data["verdict"], suggestion["layers_per_ipu"]) == (1, "cannot-fit", [3, 3])
    assert (suggestion["verdict"], suggestion["fewest_ipus"]["ipus"]) == ("cannot-fit", 3)
    assert len(suggestion["settings"]) == 2
    for remedy in (suggestion["fewest_ipus"], *suggestion["settings"]):
        status, out, _ = cli(*command, *(f"--set={key}={value}" for key, value in remedy["set"].items()))
        assert (status, max(ipu["bytes"] for ipu in json.loads(out)["ipus"])) == (0, remedy["bytes"])


@needs_torch
@pytest.mark.parametrize(
    ("width", "status", "bar", "is_warned"),
    [
        (100, 0, "|#=+~" + " " * 36 + "|", False),
        (2500, 0, "|####=====+++++++++++++++++~" + " " * 13 + "|", True),
        (4000, 1, "|#######======+++++++++++|++++++++++++++++~", False),
    ],
)
def test_text_draws_bars_names_what_is_left_out_and_never_says_fits(cli, write, width, status, bar, is_warned):
    result = cli("fit", write(SMALL), *STACK, "--set", f"width={width}", "--suggest")
    assert result.status == status and bar + "\n" in result.out
    assert all(word in " ".join(result.out.split()) for word in ("activations", "code", "exchange buffers"))
    assert result.out.isascii() and "fits" not in result.out + result.err
    assert ("above half of SRAM on IPU 1," in result.err) == is_warned


@needs_torch
@pytest.mark.parametrize("layout", ["ipus_per_replica: 2\nreplicas: 1\n", 'replicas: 1\npipeline_splits: ["1"]\n'])
def test_the_printed_suggestion_is_yaml_for_the_config(layout, cli, write):
    source = """
        import torch
        def build(config):
            layers = [torch.nn.Embedding(50, 8), *(torch.nn.Linear(8, 8) for _ in range(12)), torch.nn.Linear(8, 50)]
            if not config.pipeline_splits:
                layers[-1].weight = layers[0].weight
                layers[1:-1] = [torch.nn.Sequential(*layers[1:-1])]
            return torch.nn.Sequential(*layers), (torch.zeros(1, dtype=torch.long),)
    """
    command = ("fit", write(layout), "--model", write(textwrap.dedent(source), "model.py") + ":build", "--suggest")
    printed = cli(*command).out.partition("best split")[2].partition("\n")[2].partition("\n\n")[0]
    changes = json.loads(cli(*command, "--format", "json").out)["suggestion"]["set"]
    assert yaml.safe_load(printed) == changes
    assert len(changes) > 1 or changes["pipeline_splits"][0].isdigit()


@needs_torch
def test_inference_takes_its_own_section_and_counts_only_weights_and_one_op(cli, write):
    config = write(SMALL + "inference: {layers_per_ipu: [6]}\n")
    data = json.loads(cli("fit", config, *STACK, "--mode", "inference", "--format", "json").out)
    assert [ipu["bytes"] for ipu in data["ipus"]] == [2 * 131_000 + 200]


@needs_torch
def test_a_wrong_name_is_reported_at_its_line_as_plain_text(cli, write):
    status, out, err = cli("fit", write('replicas: 1\npipeline_splits: ["blocks/3\\e"]\n'), *STACK)
    assert (status, out) == (1, "")
    assert err.startswith("config.yaml:2:") and "did you mean blocks/3?" in err and "\x1b" not in err


@needs_torch
def test_other_trouble_with_the_config_is_mentioned(cli, write):
    status, _, err = cli("fit", write(SMALL), *STACK, "--set", "gradient_accumulation=2", "--set", "precision=8.8")
    assert status == 0 and "pipeline-accumulation-too-small" in err and "unreadable-fact" in err


@needs_torch
@pytest.mark.parametrize(
    ("code", "spec", "status", "message"),
    [
        ("", "model.py", 2, "expected MODULE:FUNCTION"),
        ("", "absent.py:build", 2, "there is no file absent.py"),
        ("def build(config): ...", "model.py:biuld", 2, "did you mean build?"),
        ("import not_installed", "model.py:build", 3, "No module named 'not_installed'"),
        ("def build(config): ...", "model.py:build", 3, "must return (model, example_inputs)"),
        ("def build(config): 1 / 0", "model.py:build", 3, 'model.py", line 1, in build'),
        ("def build(config): raise SystemExit(0)", "model.py:build", 3, "raised SystemExit"),
        ("import torch\ndef build(config): return torch.nn.LazyLinear(2), ()", "model.py:build", 3, "weight is lazy"),
    ],
)
def test_a_model_that_cannot_be_had(cli, write, code, spec, status, message):
    write(code, "model.py")
    result = cli("fit", write(SMALL), "--model", spec, "--format", "json")
    assert (result.status, result.out) == (status, "") and message in result.err


@needs_torch
def test_a_function_that_needs_its_weights_gets_real_ones(cli, write):
    code = "import torch\ndef build(config):\n line = torch.nn.Linear(3, 2)\n line.bias.tolist()\n return line, ()"
    status, out, err = cli("fit", write("replicas: 1"), "--model", write(code, "loader.py") + ":build")
    assert status == 0 and "8 parameters" in out and "took real memory" in err


def test_without_torch_nothing_was_checked(python, write):
    script = "import sys; sys.modules['torch'] = None; from ipuopts.cli import run; run()"
    status, out, err = python("-c", script, "fit", write(SMALL), *STACK)
    assert (status, out) == (3, "") and "fit needs torch" in err and "Traceback" not in err


@needs_torch
def test_what_the_model_prints_stays_off_stdout(python, write):
    code = """
        import ctypes, os, sys, torch
        print("on import")
        WIDTH = int(torch.tensor(3))

        def build(config):
            print("from Python")
            print("past redirection", file=sys.__stdout__)
            os.write(1, b"from a descriptor\\n")
            ctypes.CDLL(None).puts(b"from C")
            return torch.nn.Linear(WIDTH, 2), ()
    """
    write(textwrap.dedent(code), "noisy.py")
    command = ("-m", "ipuopts", "fit", write("replicas: 1"), "--model", "noisy:build", "--format", "json")
    status, out, err = python(*command, LC_ALL="C")
    assert (status, json.loads(out)["parameters"]) == (0, 8)
    assert all(line in err for line in ("on import", "from Python", "past redirection", "from a descriptor", "from C"))
