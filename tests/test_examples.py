"""The Hugging Face example, run as a user runs it."""

import importlib.util
import json
import re

import pytest
from conftest import ROOT

SCRIPT = ROOT / "examples" / "roberta.py"

pytestmark = pytest.mark.skipif(importlib.util.find_spec("transformers") is None, reason="it needs transformers")


@pytest.mark.skipif(importlib.util.find_spec("poptorch") is not None, reason="with PopTorch the example takes IPUs")
def test_a_resumed_run_learns_and_ends_as_an_unbroken_one(warm_python, write):
    # One process makes all three runs, since importing transformers takes longer than they do.
    roberta = {"vocab_size": 100, "hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    roberta["num_hidden_layers"] = 3
    smaller = {"micro_batch_size": 8, "lr": 0.005, "application_keys": {"roberta": roberta}}
    smaller["enable_stochastic_rounding"] = False  # a checkpoint does not hold its random state
    write(json.dumps({"extends": str(SCRIPT.with_suffix(".yaml")), **smaller}), "small.json")
    code = f"""if True:
        import runpy, sys
        for sys.argv[1:] in ([], ["--checkpoint", "saved.pt", "--epochs", "1"], ["--checkpoint", "saved.pt"]):
            sys.argv += ["--config", "small.json"]
            runpy.run_path({str(SCRIPT)!r}, run_name="__main__")
            print("next")
    """
    done = warm_python("-c", code)
    assert done.status == 0, done.err
    unbroken, first, resumed = (run.splitlines() for run in done.out.split("next\n")[:3])
    assert first[0] == unbroken[0]
    assert resumed == ["resuming after epoch 1", *unbroken[1:]]
    assert int(re.fullmatch(r"validation: (\d+) of 150 right", unbroken[-1])[1]) > 135


def test_it_traces_in_both_modes_with_nothing_to_report(warm_python, write):
    done = warm_python("-m", "ipuopts", "trace", "--strict", "--compiles", "2", "--format", "json", SCRIPT)
    compiles = [(one["mode"], one["stage_ipus"], one["micro_batch_size"]) for one in json.loads(done.out)["compiles"]]
    assert (done.status, compiles) == (0, [("train", [0, 1, 2, 3], 4), ("inference", [0, 1, 2, 3], 8)]), done.out
