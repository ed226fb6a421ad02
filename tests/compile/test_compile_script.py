"""`ipuopts compile SCRIPT` through real child processes, against the scripted PopTorch."""

import importlib.util
import json

import pytest
from scripted_sdk.harness import Run, run_script, start_command

pytestmark = pytest.mark.skipif(importlib.util.find_spec("torch") is None, reason="torch is not installed")

START = """\
import os, subprocess, sys, poptorch, torch

class Net(torch.nn.Linear):
    def forward(self, x, y=None):
        out = super().forward(x)
        return {"out": out} if y is None else (out, torch.nn.functional.mse_loss(out, y))

net, x = Net(3, 3), torch.ones(24, 3)
options, plain = poptorch.Options().deviceIterations(2), poptorch.Options().deviceIterations(4)
options.Training.gradientAccumulation(3)

def training():
    return poptorch.trainingModel(net, options, poptorch.optim.SGD(net.parameters(), lr=0.1))
"""
WHOLE = f"""{START}
assert sys.argv[1:] == ["--model", "resnet", "--search"]
if not poptorch.ipuHardwareIsAvailable(4):
    sys.exit("no IPUs")
options.useIpuId(3).enableExecutableCaching("cache")
plain.useIpuModel(True).logCycleCount(True).enableExecutableCaching("other-cache")
model, unused = training(), training()
for epoch in range(3):
    model.attachToDevice()
    out, loss = model(x, y=x)
    assert (out.shape, loss.item()) == ((4, 3), 0)
    model.detachFromDevice()
    assert poptorch.inferenceModel(net, plain)(x)["out"].shape == (24, 3)
    torch.save(net.state_dict(), "weights.pt")
os.remove("precious")
subprocess.run([sys.executable, "-c", "import poptorch; poptorch.PoplarExecutor.__call__(None)"])
"""


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    (folder / "precious").write_text("mine")
    return run_script(folder, WHOLE, arguments=["--model", "resnet", "--search"], warm=False, POPTORCH_IPU_MODEL="1")


def outcomes(done):
    return [(one["mode"], one["outcome"]) for one in done.data["results"]]


def test_a_search_that_is_asked_of_the_script_is_pointed_out(whole):
    assert "The script was given --search. Flags for ipuopts go before train.py." in whole.err


def test_the_training_and_the_validation_model_are_each_compiled_once(whole):
    assert (whole.status, outcomes(whole)) == (0, [("train", "compiled"), ("inference", "compiled")]), whole.out
    assert [call["args"] for call in whole.compiles] == [[[24, 3]], [[24, 3]]]
    assert whole.data["results"][0]["config"] == "train.py:13"


def test_a_model_that_the_script_never_uses_is_skipped(whole):
    assert [one["mode"] for one in whole.data["skipped"]] == ["train"]


def test_nothing_attaches_whatever_the_script_or_its_children_ask_for(whole):
    for call in whole.compiles:
        options = call["options"]
        assert (options["connection_type"], options["ipu_version"], options["use_model"]) == (2, 2, False)
        assert "ipu_id" not in options and not options["instrumentWithHardwareCycleCounter"]
    log = (whole.folder / whole.data["results"][0]["log"]).read_text()
    assert "ATTACHED" not in log and "only in the process that it started" in log


def test_only_the_cache_that_the_real_run_will_read_is_changed(whole):
    made = {path.name for path in whole.folder.iterdir()}
    assert made == {"train.py", "precious", "record", "ipuopts-logs", "cache"}
    assert [path.suffix for path in (whole.folder / "cache").iterdir()] == [".popef"]
    assert {path.suffix for path in (whole.folder / "ipuopts-logs").iterdir()} == {".log", ".json"}
    assert any("the cache was not filled" in note for note in whole.data["results"][1]["notes"])


@pytest.mark.parametrize(("before", "filled"), [("", 1), ("validation.compile(x)", 2)])
def test_a_model_that_may_have_learnt_from_zeros_fills_no_cache(tmp_path, before, filled):
    script = f"""{START}
validation = poptorch.inferenceModel(net, plain)
{before}
net.threshold = training()(x, x)[1].item()
validation(x)
"""
    done = run_script(tmp_path, script, POPTORCH_CACHE_DIR="cache")
    assert (done.status, len(done.compiles), len(list((tmp_path / "cache").iterdir()))) == (0, 2, filled)
    assert ("has had zeros as results" in done.out) == (filled == 1)


def test_a_script_is_compiled_with_the_environments_default_options_but_offline(tmp_path):
    defaults = '{"useIpuId": 1, "broadcastBuffers": false}'
    (call,) = run_script(tmp_path, f"{START}training()(x, x)", POPTORCH_DEFAULT_OPTIONS=defaults).compiles
    assert call["options"]["broadcast_buffers"] is False and "ipu_id" not in call["options"]


def test_one_line_is_compiled_again_if_its_model_or_optimizer_has_changed(tmp_path):
    script = f"""{START}
for trains_bias, optimizer in [(False, "SGD"), (False, "SGD"), (True, "SGD"), (True, "AdamW")]:
    net.bias.requires_grad = trains_bias
    poptorch.trainingModel(net, options, getattr(poptorch.optim, optimizer)(net.parameters(), lr=0.1))(x, x)
"""
    assert [call["optimizer"][0] for call in run_script(tmp_path, script).compiles] == ["SGD", "SGD", "AdamW"]


def test_one_line_is_compiled_again_if_its_blocks_have_moved(tmp_path):
    script = f"""{START}
class Mark:  # as PopTorch's BeginBlock leaves on a module
    _user_id = "first"
    def __call__(self, module, inputs): pass
mark = Mark()
net.register_forward_pre_hook(mark)
for mark._ipu_id in (0, 0, 1):
    poptorch.inferenceModel(net, plain)(x, x)
"""
    assert len(run_script(tmp_path, script).compiles) == 2


def test_a_failure_ends_the_script_even_if_it_catches_everything(tmp_path):
    script = f"""{START}
options.modelName("tile")
validation = poptorch.inferenceModel(net, plain)
try:
    training().compile(x, x)
except BaseException:
    validation(x)
"""
    done = run_script(tmp_path, script)
    (result,) = done.data["results"]
    assert (done.status, result["outcome"], result["ipu"], len(done.compiles)) == (1, "out-of-memory", 0, 1)
    keys = {lever["key"] for lever in result["levers"]}
    assert "recompute_mode" in keys and keys.isdisjoint({"offload_optimizer", "convolution_dithering"})
    assert [one["mode"] for one in done.data["unfinished"]] == ["inference"]


def test_a_refusal_after_the_first_compile_has_its_rule_and_fix(tmp_path):
    done = run_script(tmp_path, f"{START}training()(x, x)\npoptorch.inferenceModel(net, options)\n")
    refused = done.data["results"][1]
    assert (done.status, refused["rule"]) == (1, "inference-with-accumulation")
    assert refused["diagnostics"][0]["fixes"] == ["build separate options for inference"]


@pytest.mark.parametrize(
    ("flags", "before", "status", "unfinished"),
    [([], "", 0, 0), (["--compiles", "all"], "", 3, 0), ([], "poptorch.inferenceModel(net, plain)", 3, 1)],
)
def test_a_script_that_never_ends_passes_only_if_nothing_waits(tmp_path, flags, before, status, unfinished):
    script = f"{START}{before}\nmodel = training()\nwhile True:\n    model(x, x)\n"
    done = run_script(tmp_path, script, "--budget-calls", "5", *flags)
    assert (done.status, outcomes(done), len(done.data["unfinished"])) == (status, [("train", "compiled")], unfinished)
    assert "was stopped after 5 calls" in done.err


def test_a_module_that_compiles_nothing_is_not_green(tmp_path):
    (tmp_path / "idle.py").write_text("import poptorch")
    done = Run(tmp_path, start_command(tmp_path, "-m", "idle", warm=True))
    assert done.status == 3 and "the script ran to its end before any compile" in done.out


def test_without_an_sdk_the_script_is_not_run(tmp_path):
    (tmp_path / "sdk").mkdir()
    (tmp_path / "sdk" / "poptorch.py").write_text("raise ImportError('enable the SDK')")
    done = run_script(tmp_path, "open('record/ran', 'w')", path=[tmp_path / "sdk"])
    assert (done.status, outcomes(done), (tmp_path / "record" / "ran").exists()) == (3, [(None, "no-sdk")], False)


def test_a_search_says_which_calls_each_compile_needs(tmp_path):
    (tmp_path / "limits.py").write_text(
        "def overshoot(settings, mode):\n"
        "    share = settings['available_memory_proportion'].get(0, 0.6)\n"
        "    return share > (0.35 if mode == 'train' else 0.45) and (0, 0.1 if mode == 'train' else 0.01)\n"
    )
    script = (
        f"{START}options.enableExecutableCaching('cache')\ntraining()(x, x)\npoptorch.inferenceModel(net, plain)(x)"
    )
    done = run_script(tmp_path, script, "--search")
    found = {"available_memory_proportion": 0.3, "inference.available_memory_proportion": 0.4}
    assert (done.status, done.data["search"], len(done.compiles)) == (0, {"set": found, "compiles": 4}, 4), done.err
    assert [one["calls"] for one in done.data["results"]] == [
        [f"setAvailableMemoryProportion({{'IPU0': {share}}})"] for share in (0.3, 0.4)
    ]
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    ("argv", "said"),
    [
        ("", "name a SCRIPT"),
        ("c.yml", "name a SCRIPT, or a SOURCE and its --model"),
        ("absent.py", "there is no script"),
        ("--set replicas=2 s.py", "--set is for a config"),
        ("--budget 3 s.py", "--budget needs --search"),
        ("c.yml --model m:f --compiles 2", "--compiles is for a script"),
        ("c.yml --model m:f --search", "--search takes one config, not 2"),
        ("c.yml:a --model m:f --search --allow lr", "invalid choice"),
    ],
)
def test_wrong_usage(cli, write, argv, said):
    write("", "s.py"), write("a: {replicas: 1}\nb: {replicas: 2}", "c.yml")
    status, out, err = cli("compile", *argv.split())
    assert (status, out) == (2, "") and said in err


@pytest.mark.sdk
@pytest.mark.parametrize(
    ("change", "results"),
    [
        ("", [("compiled", None), ("compiled", None)]),
        (
            "net.forward = lambda x, y: Net.forward(net, x * x.sum().item(), y)",
            [("unsupported-op", "value-read-on-host")],
        ),
        ("net.register_buffer('a', x[0] + 1); net.register_buffer('b', net.a)", [("unsupported-op", "buffer-shared")]),
        (
            "poptorch.inferenceModel(net, poptorch.Options().randomSeed(1)).compileAndExport('saved', x)\n"
            "poptorch.load('saved')(x)",
            [("compiled", None)] * 4,
        ),
        ("options.replicationFactor(3); x = x.repeat(3, 1)", [("invalid-options", "ipus-not-power-of-two")]),
    ],
)
def test_a_script_with_the_sdks_own_executors(python, write, change, results):
    if python("-c", "import poptorch; print(hasattr(poptorch, 'trainingModel'))").out == "False\n":
        pytest.skip("this PopTorch has options but no compiler")
    script = f"""{START}{change}
model = training()
assert model(x, x)[0].shape == (4, 3)
model.destroy()
assert poptorch.inferenceModel(net, plain)(x)["out"].shape == (24, 3)
"""
    out = python("-m", "ipuopts", "compile", "--format", "json", "--compiles", "all", write(script, "train.py")).out
    assert [(one["outcome"], one["rule"]) for one in json.loads(out)["results"]] == results, out
