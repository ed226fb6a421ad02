"""`ipuopts compile --search` through real child processes, against the scripted PopTorch."""

import importlib.util
import json
import os
import time

import pytest
from scripted_sdk.harness import Run, run, start

import ipuopts

pytestmark = pytest.mark.skipif(importlib.util.find_spec("torch") is None, reason="torch is not installed")

LIMITS = """\
import os, time

def overshoot(settings, mode):
    share = settings["available_memory_proportion"].get(0, 0.6)
    if share != 0.6 and os.path.exists("hang"):
        os.rename("hang", "hanging")
        time.sleep(600)
    return share > (0.25 if mode == "train" else 0.1) and (0, share / 2)
"""


def shares(done):
    return [call["options"]["available_memory_proportion"].get("0") for call in done.compiles]


def test_the_output_is_a_config_that_extends_the_source(tmp_path, monkeypatch):
    (tmp_path / "limits.py").write_text(LIMITS)
    done = run(
        tmp_path,
        "micro_batch_size: 2",
        "--search",
        "--format",
        "text",
        "--set",
        "replicas=2",
        "--set",
        "matmul_proportion=0.6",
    )
    assert (done.status, shares(done)) == (0, [0.6, 0.2, 0.2, 0.1]), done.err
    assert "[1 of at most 30 compiles done] c.yml (train) with available_memory_proportion: 0.2: started" in done.err
    (tmp_path / "fits.yml").write_text(done.out)
    monkeypatch.chdir(tmp_path)
    config = ipuopts.load("fits.yml")
    assert [config.for_mode(mode).available_memory_proportion for mode in config.modes] == [(0.2,), (0.1,)]
    assert (config.micro_batch_size, config.replicas) == (2, 2) and "extends: c.yml" in done.out
    saved = json.loads((tmp_path / "ipuopts-logs" / "compile-results.json").read_text())
    found = {"available_memory_proportion": 0.2, "inference.available_memory_proportion": 0.1}
    assert saved["search"] == {"set": found, "compiles": 4}
    assert not list((tmp_path / "ipuopts-logs").glob("search-*"))


def test_a_killed_search_goes_on_where_it_was(tmp_path):
    (tmp_path / "limits.py").write_text(LIMITS)
    (tmp_path / "hang").touch()
    process = start(tmp_path, "mode: train", "--search", warm=True)
    while not (tmp_path / "hanging").exists():
        os.kill(process.pid, 0)  # raises if it has ended
        time.sleep(0.05)
    process.kill()
    Run(tmp_path, process)
    done = run(tmp_path, "mode: train", "--search")
    assert (done.data["search"]["compiles"], shares(done)) == (2, [None, 0.2, 0.2])


def test_the_budget_ends_it_and_a_changed_model_is_compiled_anew(tmp_path):
    (tmp_path / "limits.py").write_text(LIMITS)
    for count, source in enumerate(["", "# changed"], 1):
        (tmp_path / "net.py").write_text(f"from scripted_models import build\n{source}")
        done = run(tmp_path, "mode: train", "--search", "--budget", "1", "--jobs", "3", model="net:build")
        assert (done.status, done.data["search"], len(done.compiles)) == (1, {"set": None, "compiles": 1}, count)
    assert done[""]["outcome"] == "out-of-memory" and "larger --budget" in done.err


def test_what_the_bound_rules_out_is_not_compiled(tmp_path):
    (tmp_path / "net.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Linear):\n"
        "    def forward(self, x):\n"
        "        return torch.nn.functional.mse_loss(super().forward(x), x)\n"
        "def build(config):\n"
        "    return Net(10_000, 10_000, device='meta'), torch.ones(1, 10_000, device='meta')\n"
    )
    done = run(tmp_path, "mode: train\noptimizer: adamw\nlr: 0.1", "--search", model="net:build")
    assert (done.data["search"], len(done.compiles)) == ({"set": {"offload_optimizer": True}, "compiles": 1}, 1)
    assert "not compiled, since the bound" in done.err
