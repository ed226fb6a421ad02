"""The parts of `ipuopts compile` that need no child process."""

import argparse
import collections
import io
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

import ipuopts
from ipuopts.compile import failures, formats, progress, target
from ipuopts.compile.results import Result, Task
from ipuopts.compile.tasks import plan_tasks
from ipuopts.config.loading import Loader
from ipuopts.model import function as model_function
from ipuopts.rules.checking import Checker

FAMILY = "base: {mode: train, layers_per_ipu: [1, 1]}\nreal: {extends: base, gradient_accumulation: 4}\n"


def offline(values, mode="train", version=None):
    return target.offline_config(ipuopts.load(values).for_mode(mode), version)


@pytest.mark.parametrize(
    ("text", "outcome", "facts"),
    [
        ("Out of memory: Cannot fit all variable data onto one or more tiles.", "out-of-memory", {"tile": None}),
        ("Out of memory: no room.\nProfile saved to: a b/profile.pop", "out-of-memory", {"profile": "a b/profile.pop"}),
        ("Tile 3 receives more data than it has total memory in exchange 'x'", "out-of-memory", {"tile": 3}),
        ("tile 0 _poplar_start must be 0 not 638976 bytes from the start of memory", "out-of-memory", {"tile": 0}),
        ("'poplar_stream_memory_allocation_error': Out of memory.", "stream-too-large", {"stream_length": None}),
        ("Operations using aten::nonzero are unsupported", "unsupported-op", {"ops": ["aten::nonzero"]}),
        ("Unknown floating point option x", "invalid-options", {}),
        ("Unknown set / vector option x", "invalid-options", {}),
        ("Training.gradientAccumulation must be greater than or equal to", "invalid-options", {}),
        ("Too many IPUs requested (128).", "invalid-options", {}),
        ("bidirectional LSTM not supported", "unsupported-op", {"ops": ["LSTM"]}),
        ("Only GRU with 1 layer supported", "unsupported-op", {"ops": ["GRU"]}),
        ('Parameter "weight" is unsupported for aten::nll_loss_nd', "unsupported-op", {"ops": ["aten::nll_loss_nd"]}),
        ("poptorch.for_loop() is only supported in inference.", "unsupported-op", {"ops": ["poptorch.for_loop"]}),
        ("poptorch.set_overlap_for_input must be the only op applied to an input.", "unsupported-op", {}),
        ("Overlapped IO is not supported with poptorch.PipelinedExecution.", "invalid-options", {}),
        ("No IO tiles allocated. You must allocate at least 32 IO tiles", "invalid-options", {}),
        ("Unsupported output mode for overlapped IO.", "invalid-options", {}),
        ("PopTorch does not support broadcasting buffers.", "invalid-options", {}),
        ("Unreachable: Unsupported optimizer.", "crashed", {}),
        ("'std::exception': std::bad_alloc", "crashed", {}),
    ],
)
def test_the_sdks_texts_are_told_apart(text, outcome, facts):
    result = failures.classify(text, is_sdk_error=True)
    assert (result.outcome, result.error) == (outcome, text)
    assert facts.items() <= result.facts.items()


def test_the_hosts_memory_is_not_the_tiles():
    assert failures.classify("Out of memory while loading the data", is_sdk_error=False).outcome == "crashed"


@pytest.mark.parametrize(
    ("values", "flag", "version"),
    [
        ({"replicas": 1}, None, 2),
        ({"system": "c600"}, None, 21),
        ({"system": "c600", "offline_target_ipu_version": 2}, None, 2),
        ({"offline_target_ipu_version": 21}, 1, 1),
    ],
)
def test_the_version_is_the_flags_then_the_configs_then_the_systems(values, flag, version):
    assert offline(values, version=flag).offline_target_ipu_version == version


@pytest.mark.parametrize(
    "values",
    [
        {"use_ipu_model": True},
        {"connection_type": "never"},
        {"inference": {"ipu_id": 2, "compile_only": False}},
        {"popart": {"instrumentWithHardwareCycleCounter": True}},
        {"replicas": 8, "distributed_processes": 2, "distributed_process_id": 1},
        {"distributed_env_vars": ["MY_SIZE", "MY_RANK"]},
    ],
)
def test_every_config_becomes_an_offline_one(values, monkeypatch):
    monkeypatch.setenv("MY_SIZE", "4")
    config = offline(values, "inference")
    settings = ipuopts.build_inference_options(config, backend="offline").toDict()
    assert target.hazards(settings, 2, config.distributed_processes or 1) == []
    assert (settings["connection_type"], settings["distributed_process_id"]) == (2, 0)


@pytest.mark.parametrize(
    "change", [{"connection_type": 1}, {"ipu_id": 0}, {"use_model": True}, {"compileEngine": False}, {"ipu_version": 1}]
)
def test_built_options_are_verified(change):
    config = offline({"replicas": 2})
    settings = ipuopts.build_train_options(config, backend="offline").toDict()
    assert target.hazards({**settings, **change}, 2) == [f"{key} is {value}" for key, value in change.items()]


def test_an_incomplete_base_is_skipped_unless_it_is_asked_for(write):
    name = write(FAMILY)
    base, real = plan_tasks(Checker(Loader()), [name], "m:f", None)
    assert (base.result.outcome, real.result) == ("skipped", None)
    (base,) = plan_tasks(Checker(Loader()), [f"{name}:base"], "m:f", None)
    assert base.result.outcome == "invalid-options"


def test_an_entry_that_two_sources_cover_is_compiled_once(write):
    name = write("a: {replicas: 1}\nb: {mode: train, replicas: 2}")
    tasks = plan_tasks(Checker(Loader()), [name, f"{name}:b"], "m:f", None)
    assert [task.label for task in tasks] == [f"{name}:a (train)", f"{name}:a (inference)", f"{name}:b (train)"]


def test_static_errors_are_shown_in_place_and_start_no_process(cli, write, monkeypatch):
    monkeypatch.delattr("subprocess.Popen")
    sources = write("replicas: 3\n"), write("replicas: [\n", "broken.yaml")
    status, out, _ = cli("compile", *sources, "--model", "m:f", "--mode", "train")
    assert status == 1
    assert "config.yaml (train): invalid-options" in out and "config.yaml:1:11: error" in out
    assert "broken.yaml: invalid-options" in out


def test_nothing_to_compile_is_not_green(cli, write):
    name = write("a: {mode: train, replicas: 1}\nb: {mode: train, replicas: 2}")
    status, out, err = cli("compile", name, "--model", "m:f", "--mode", "inference")
    assert (status, out) == (3, "No config to compile. Nothing was compiled.\n")
    assert "not for inference" in err


@pytest.mark.parametrize(
    "words",
    [["nowhere.yaml"], ["--jobs", "0"], ["--timeout", "nan"], ["--ipu-version", "3"], ["--log-dir", "config.yaml"]],
)
def test_wrong_usage(cli, write, words):
    assert cli("compile", write("replicas: 1"), *words, "--model", "m:f")[:2] == (2, "")


@pytest.fixture
def tasks():
    config = offline({"replicas": 1})
    results = {
        "fine": Result("compiled", seconds=75),
        "big": failures.classify("Out of memory on tile 1: 30 bytes used but tiles only have 20 bytes", True),
        "odd\x1b": failures.classify("first\n::error::\x1b[2J<second>", True),
        "slow": Result("timeout", "no result"),
        "base": Result("skipped", "incomplete"),
        "late": None,
    }
    return [Task(name, "train", config, log="a.log", result=result) for name, result in results.items()]


def test_text(tasks):
    text = formats.as_text(tasks)
    assert "fine (train): compiled for ipu2 in 1 min 15 s\nbig (train): out-of-memory: tile 1 is 10 bytes over" in text
    assert "   not tried yet:\n     available_memory_proportion: 0.2" in text
    assert "odd\\x1b (train): crashed: first\n   | first\n   | ::error::\\x1b[2J<second>\n   log: a.log\n" in text
    assert "1 timeout, 1 skipped, 1 unfinished. Offline target only: nothing was run.\n" in text


def test_junit_passes_only_what_compiled(tasks):
    cases = list(ElementTree.fromstring(formats.as_junit(tasks)).iter("testcase"))
    assert [case[0].tag for case in cases] == ["system-out", "failure", "failure", "error", "error"]
    assert "<second>" in cases[2][0].text


def test_a_long_compile_shows_signs_of_life(tasks, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    stream = io.StringIO()
    progress.Progress(stream, tasks).show(
        [SimpleNamespace(task=tasks[-1], activity="compiling, at 84/100", seconds=61)]
    )
    assert stream.getvalue() == "[5/6] late (train): compiling, at 84/100, 1 min 1 s\n"


class TestInputs:
    @pytest.fixture(autouse=True)
    def _torch(self):
        self.torch = pytest.importorskip("torch")
        self.full_step = pytest.importorskip("ipuopts.model.inputs").full_step

    def test_a_lone_tensor_is_repeated(self):
        (x,), kwargs = self.full_step(self.torch.tensor([[1], [2]]), 2)
        assert (x.tolist(), kwargs) == ([[1], [2], [1], [2]], {})

    def test_structure_and_other_values_stay(self):
        x, pair = self.torch.ones(2, dtype=self.torch.half), collections.namedtuple("pair", "a b")
        example = [pair(x, None), {"in": [x, "text"]}, 3, self.torch.tensor(1.0)]
        (named, nested, number, scalar), _ = self.full_step(example, 3)
        assert (named.a.shape, named.a.dtype, named.b) == ((6,), x.dtype, None)
        assert (nested["in"][0].shape, nested["in"][1], number, scalar.shape) == ((6,), "text", 3, (3,))
        assert example[1]["in"][0] is x

    def test_a_mapping_gives_keywords(self):
        args, kwargs = self.full_step(collections.UserDict(ids=self.torch.ones(2, 5), flag=True), 4)
        assert (args, kwargs["ids"].shape, kwargs["flag"]) == ((), (8, 5), True)

    def test_within_an_argument_only_what_poptorch_divides_is_expanded(self):
        x = self.torch.ones(2, 5)
        example = (collections.UserDict(ids=x), collections.OrderedDict(ids=x))
        (encoding, ordered), _ = self.full_step(example, 4)
        assert (encoding["ids"].shape, ordered["ids"].shape) == ((2, 5), (8, 5))
        (parsed, _), _ = self.full_step(example, 4, lambda value: isinstance(value, collections.UserDict))
        assert parsed["ids"].shape == (8, 5)

    @pytest.mark.sdk
    def test_poptorch_divides_exactly_what_was_expanded(self):
        from poptorch._utils import flattenTensorStructure

        x = self.torch.ones(2, 5)
        args, _ = self.full_step((collections.UserDict(ids=x), {"a": [x]}), 4)
        assert ([len(one) for one in flattenTensorStructure(args)], len(args[0]["ids"])) == ([8], 2)

    def test_a_large_step_starts_with_the_example(self):
        (x,), _ = self.full_step(self.torch.ones(2, 1024), 32768)
        assert x.shape == (65536, 1024) and x.is_contiguous() and x[:2].eq(1).all()

    @pytest.mark.parametrize("example", [None, {0: 1}])
    def test_what_cannot_be_arguments_is_refused(self, example):
        with pytest.raises(model_function.ModelError, match="example_inputs"):
            self.full_step(example, 2)


class TestModelFunction:
    @pytest.fixture(autouse=True)
    def _own_imports(self, monkeypatch):
        monkeypatch.setattr(sys, "path", list(sys.path))

    @pytest.mark.parametrize("spec", ["model", "model:", ":build", "a/b:build", "model:build()"])
    def test_syntax(self, spec):
        with pytest.raises(argparse.ArgumentTypeError, match="MODULE:FUNCTION"):
            model_function.validate(spec)

    def test_a_file_finds_its_siblings_and_replaces_no_module(self, write):
        write("VALUE = 7", "models/sibling_of_model.py")
        name = write("from sibling_of_model import VALUE\ndef build(config): return VALUE", "models/argparse.py")
        assert model_function.load_function(f"{name}:build")(None) == 7
        assert sys.modules["argparse"] is argparse

    @pytest.mark.parametrize(
        ("spec", "said"),
        [
            ("absent.py:build", "there is no file absent.py"),
            ("absent.model:build", "there is no module absent.model"),
            ("needs_more:build", "importing needs_more raised ModuleNotFoundError: No module named 'absent'"),
            ("os:sep", "is an object of type str, not a function"),
        ],
    )
    def test_what_cannot_be_loaded(self, write, spec, said):
        write("import absent", "needs_more.py")
        with pytest.raises(model_function.ModelError, match=said):
            model_function.load_function(spec)

    @pytest.mark.parametrize(
        ("function", "said"),
        [(lambda: 0, "must take the Config"), (lambda _: (1, 2, 3), "a tuple of 3"), (lambda _: (1, 2), "nn.Module")],
    )
    def test_what_is_no_model_function(self, function, said):
        pytest.importorskip("torch")
        with pytest.raises(model_function.ModelError, match=said):
            model_function.make_model(function, None)
