"""`ipuopts compile` through real child processes, against the scripted PopTorch."""

import importlib.util
import json
import os
from pathlib import Path

import pytest
from scripted_sdk.harness import ROOT, run

import ipuopts

pytestmark = pytest.mark.skipif(importlib.util.find_spec("torch") is None, reason="torch is not installed")

GOOD = """
small:
  compiled_model_name: small
  micro_batch_size: 3
  device_iterations: 2
  gradient_accumulation: 5
  replicas: 4
  input_group_size: 2
  optimizer: adamw
  lr: 0.25
  model_cache_path: cache
  compile_only: false
  connection_type: on_demand
  ipu_id: 3
  log_cycle_count: true
  popart: {compileEngine: false}
  inference: {micro_batch_size: 7}
pod:
  compiled_model_name: pod
  mode: train
  replicas: 128
  micro_batch_size: 2
  global_batch_size: 1024
  model_cache_path: cache
  offline_target_ipu_version: 1
  rows: 1
"""
LAUNCH = {
    "POPTORCH_IPU_MODEL": "1",
    "POPTORCH_SMALL_IPU_MODEL": "1",
    "POPTORCH_DEFAULT_OPTIONS": '{"useIpuId": 1}',
    "OMPI_COMM_WORLD_SIZE": "4",
    "OMPI_COMM_WORLD_RANK": "3",
    "POPDIST_NUM_TOTAL_REPLICAS": "16",
    "WORLD_SIZE": "8",
    "RANK": "5",
}
BAD = """
long-1: {mode: inference, compiled_model_name: long-1}
long-2: {mode: inference, compiled_model_name: long-2}
tile: {mode: train, compiled_model_name: tile, replicas: 2, micro_batch_size: 8, half_partial: true}
stream: {mode: inference, compiled_model_name: stream, device_iterations: 8}
op: {mode: inference, compiled_model_name: op}
unknown: {mode: inference, compiled_model_name: unknown}
segfault: {mode: inference, compiled_model_name: segfault}
refused: {mode: inference, compiled_model_name: refused}
base: {mode: inference, rows: null}
broken: {extends: base, rows: many}
"""


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    return run(tmp_path_factory.mktemp("good"), GOOD, "--jobs", "2", **LAUNCH)


@pytest.fixture(scope="module")
def bad(tmp_path_factory):
    return run(tmp_path_factory.mktemp("bad"), BAD, "--jobs", "2")


def test_each_config_and_mode_compiles_in_its_own_process(good):
    assert [(one["config"], one["mode"], one["outcome"]) for one in good.data["results"]] == [
        ("c.yml:small", "train", "compiled"),
        ("c.yml:small", "inference", "compiled"),
        ("c.yml:pod", "train", "compiled"),
    ]
    assert good.status == 0
    assert len({good.call(name)["pid"] for name in ("small.train", "small.inference", "pod.train")}) == 3


@pytest.mark.parametrize("name", ["small.train", "small.inference"])
def test_neither_config_nor_environment_nor_model_leads_to_a_device(good, name):
    call = good.call(name)
    options = call["options"]
    assert (options["connection_type"], options["ipu_version"]) == (2, 2)
    assert (options["replication_factor"], options["num_distributed_processes"]) == (4, 1)
    assert not options["instrumentWithHardwareCycleCounter"]
    assert {"ipu_id", "use_model", "compileEngine"}.isdisjoint(options)
    assert set(LAUNCH).isdisjoint(call["environment"])


def test_what_was_set_aside_is_said(good):
    assert "ipu_id, connection_type, log_cycle_count and popart.compileEngine" in good["small", "train"]["notes"][0]
    assert "Ignored for the offline target: OMPI_COMM_WORLD_RANK" in good.err


def test_inputs_are_expanded_to_a_step_of_each_mode(good):
    assert good.call("small.train")["args"] == [[3 * 2 * 5 * 2, 3], [3 * 2 * 5 * 2]]
    assert good.call("small.inference")["kwargs"] == {"x": [7 * 2 * 2, 3]}


def test_training_has_the_configs_optimizer_and_inference_is_in_eval(good):
    train, inference = good.call("small.train"), good.call("small.inference")
    assert (train["optimizer"], train["training"]) == (["AdamW", {"lr": 0.25}], True)
    assert (inference["optimizer"], inference["training"]) == (None, False)


def test_over_64_ipus_one_instance_is_compiled(good):
    options = good.call("pod.train")["options"]
    keys = "replication_factor", "num_distributed_processes", "distributed_process_id", "gradient_accumulation"
    assert [options[key] for key in keys] == [64, 2, 0, 4]
    assert options["ipu_version"] == good["pod"]["ipu_version"] == 1
    assert "64 of 128 replicas" in good["pod"]["notes"][0]


def test_inputs_of_another_size_than_the_micro_batch_are_noted(good):
    assert good["pod"]["notes"][-1].startswith("micro_batch_size is 2, but")
    assert not any("micro_batch_size" in note for note in good["small", "inference"]["notes"])


def test_the_cache_that_the_real_run_will_read_is_filled_and_holds_no_stale_lock(good, monkeypatch):
    monkeypatch.chdir(good.folder)
    real = ipuopts.build_train_options("c.yml:pod", backend="offline", distributed_processes=2).toDict()["cachePath"]
    (executable,) = [path for path in Path("cache").rglob("*") if path.is_file()]
    assert (executable.parent, executable.suffix) == (Path(real), ".popef")


def test_a_compile_that_cannot_count_cycles_as_the_real_run_does_fills_no_cache(good):
    assert not good.call("small.train")["options"]["enableEngineCaching"]
    assert any("the cache was not filled" in note for note in good["small", "train"]["notes"])


def test_what_the_model_prints_goes_to_its_log_only(good):
    log = (good.folder / good["pod"]["log"]).read_text()
    assert "printed by the model" in log and "printed by a C library" in log
    assert "compiled for ipu1" in log.splitlines()[-1]
    assert "printed" not in good.out + good.err
    assert "[3/3]" in good.err


def test_the_log_folder_holds_the_results(good):
    assert json.loads((good.folder / "ipuopts-logs" / "compile-results.json").read_text()) == good.data


def test_out_of_memory_gives_tile_bytes_and_unused_levers(bad):
    result = bad["tile"]
    assert (result["outcome"], result["tile"], result["bytes_over"]) == ("out-of-memory", 7, 237500)
    levers = {lever["key"] for lever in result["levers"]}
    assert {"offload_optimizer", "enable_optimizer_rts", "recompute_mode", "micro_batch_size"} <= levers
    assert "half_partial" not in levers
    assert bad.status == 1


def test_a_large_stream_is_not_taken_for_tile_memory(bad):
    assert (bad["stream"]["outcome"], bad["stream"]["stream_length"]) == ("stream-too-large", 149766584)
    assert [lever["key"] for lever in bad["stream"]["levers"]] == ["output_mode"]


def test_unsupported_ops_are_named(bad):
    assert (bad["op"]["outcome"], bad["op"]["ops"]) == ("unsupported-op", ["aten::nan_to_num", "aten::histc"])


def test_unknown_text_is_kept_whole(bad):
    assert bad["unknown"]["outcome"] == "crashed"
    assert "never seen <before> & \x1b[31mred\n::error::second line\nError raised in:" in bad["unknown"]["error"]
    assert "\x1b" not in bad.err


def test_a_segfault_is_a_crash_with_its_stack(bad):
    assert (bad["segfault"]["outcome"], bad["segfault"]["signal"]) == ("crashed", "SIGSEGV")
    assert "scripted_compiler.py" in bad["segfault"]["error"]


def test_poptorch_validates_the_options_before_the_model_is_built(bad):
    result = bad["refused"]
    assert (result["outcome"], result["message"]) == ("invalid-options", "Unknown uint64 option outlineThreshold")
    assert "printed by the model" not in (bad.folder / result["log"]).read_text()


def test_parallel_compiles_each_recover_their_own_long_message(bad):
    for tile in (1, 2):
        result = bad[f"long-{tile}"]
        assert (result["outcome"], result["tile"]) == ("out-of-memory", tile)
        assert result["error"].count("a variable\n") == 90


def test_a_failing_model_function_is_a_crash_but_skips_a_base_entry(bad):
    assert bad["broken"]["outcome"] == "crashed"
    assert bad["broken"]["message"].startswith("TypeError") and "scripted_models.py" in bad["broken"]["error"]
    assert [one["config"] for one in bad.data["skipped"]] == ["c.yml:base"]


def test_a_wrong_return_value_is_wrong_usage(tmp_path):
    done = run(tmp_path, "replicas: 1", model="scripted_models:returns_one_thing")
    assert (done.status, done.out) == (2, "")
    assert "returns_one_thing must return (model, example_inputs), not an object of type str" in done.err


def test_the_example_serves_the_scripted_compiler(tmp_path):
    done = run(tmp_path, (ROOT / "examples" / "config.yaml").read_text(), "--jobs", "2", model="examples.model:build")
    assert (done.status, [one["outcome"] for one in done.data["results"]]) == (0, ["compiled", "compiled"])


@pytest.mark.sdk
def test_the_sdks_own_options_and_optimizer_serve_the_scripted_compiler(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text(
        "import sys\n"
        "if sys.argv[0] == '-c':\n"
        "    import poptorch, scripted_compiler as scripted\n"
        "    poptorch.trainingModel, poptorch.inferenceModel = scripted.trainingModel, scripted.inferenceModel\n"
    )
    sdk = Path(importlib.util.find_spec("poptorch").origin).parent.parent
    path = [tmp_path / "site", sdk, *filter(None, [os.environ.get("PYTHONPATH")])]
    done = run(tmp_path, GOOD, "--mode", "train", "--jobs", "2", path=path, warm=False, **LAUNCH)
    assert done.status == 0, done.out
    call = done.call("small.train")
    assert "compilation_progress_bar_fn" in call["options"]
    assert (call["options"]["connection_type"], call["optimizer"][0], call["args"][1]) == (2, "AdamW", [60])
    assert done.call("pod.train")["options"]["replication_factor"] == 64


@pytest.mark.sdk
def test_the_example_compiles_with_a_full_sdk(python, tmp_path, monkeypatch):
    if python("-c", "import poptorch; print(hasattr(poptorch, 'trainingModel'))").out == "False\n":
        pytest.skip("this PopTorch has options but no compiler")
    monkeypatch.chdir(tmp_path)
    flags = "--model", "examples.model:build", "--format", "json", "--set", "model_cache_path=cache"
    status, out, _ = python("-m", "ipuopts", "compile", ROOT / "examples" / "config.yaml", *flags)
    assert ({one["outcome"] for one in json.loads(out)["results"]}, status) == ({"compiled"}, 0), out
    assert any((tmp_path / "cache").iterdir())


def test_a_mean_strategy_that_training_replaces_is_not_refused(tmp_path):
    result = run(tmp_path, "mode: train\naccum_type: float16\nmean_reduction_strategy: post_and_loss\n")
    assert result[""]["outcome"] == "compiled"
