"""What looks like an IPU option is never passed in silence, and other tools' files are left alone."""

from argparse import ArgumentParser, Namespace

import pytest
import yaml
from records import build, records, rules

from ipuopts import ConfigError, ConfigWarning, build_train_options, check, load, parse_args, prepare_model
from ipuopts.config.internal import require_read
from ipuopts.config.loading import Loader
from ipuopts.options import optimizer


def errors(source):
    return [(found.rule, found.line) for found in check(source) if found.severity == "error"]


@pytest.mark.parametrize(
    ("text", "rule", "mended"),
    [
        ("train: {ga: 4}", "nested-options", "key_map: {gradient_accumulation: train.ga}"),
        ("train: {accum_steps: 4}", "nested-options", "gradient_accumulation: 8"),
        ("train: {gradient_accumulation: auto}", "nested-options", "global_batch_size: 8"),
        ("train: {device_iteration: 4}", "nested-options", "key_map: {application_keys: [train]}"),
        ("model: {pipeline: [4, 4]}", "nested-options", "ipus_per_replica: 1"),
        ("ipu_device_iterations: 4", "other-spelling", "key_map: {device_iterations: ipu_device_iterations}"),
        ("inference_device_iterations: 4", "other-spelling", "inference: {device_iterations: 4}"),
        ("_base_: pod.yaml", "nested-options", "extends: pod.yaml"),
        ("BASE: [pod.yaml]", "nested-options", "key_map: {application_keys: [BASE]}"),
        ("ipu_config: pod.yaml", "nested-options", "extends: ./pod.yaml"),
    ],
)
def test_it_fails_a_check_and_a_build_until_it_is_mended(text, rule, mended, write):
    write("device_iterations: 4", "pod.yaml")
    file = write(f"replicas: 2\ntuning: none\n{text}")
    assert errors(file) == [(rule, 3)]
    with pytest.raises(ConfigError, match="went unread"):
        build_train_options(file, backend="offline")
    assert errors(write(f"replicas: 2\n{text}\n{mended}")) == []


@pytest.mark.parametrize(
    "text",
    [
        "loader: {batch_size: 4, prefetch_factor: 2}",
        "site: {ga: UA-1}",
        "data: {pipeline: [crop, flip]}",
        "eval_batch_size: 4",
        "data: {seed: 1, train: {seed: 2}}\naws: {profile: default}",
        "train: {data: imagenet, profile: false, mode: train}\nDATA: imagenet",
        "sr: 16000",
        "data: {cache_dir: downloads}",
        "_base_: model.yaml",
        "inference:\nepochs: 3\ndevice_iterations: 2",
        "inference: null\ndevice_iterations: 2",
        "inference: {}\ndevice_iterations: 2",
    ],
)
def test_the_applications_own_keys_pass(text, write):
    write("depth: 4", "model.yaml")
    assert errors(write(f"replicas: 2\n{text}")) == []


def test_an_option_left_unindented_below_inference(write):
    assert errors(write("replicas: 2\ninference:\n# for serving\ndevice_iterations: 64")) == [("nested-options", 4)]


def test_an_inference_section_in_capitals(write):
    config = load(write("NAME: x\nIPU: {INFERENCE: {DEVICE_ITERATIONS: 4}}"))
    assert dict(config.given) == {"inference.device_iterations": 4}


def test_a_sections_value_that_is_not_used_stops_no_build():
    assert load({"replicas": 2, "ipu": {"replicas": "auto"}}).replicas == 2
    with pytest.raises(ConfigError, match=r"application_keys: \[ipu.profile\]"):
        load({"ipu": {"replicas": 2, "profile": "out/run 1"}})
    assert load({"ipu": {"replicas": 2, "profile": "out/run 1"}}, application_keys=["ipu.profile"]).replicas == 2


def test_a_trainers_file_that_names_the_hub_is_refused(write):
    file = write("replication_factor: 2\nipu_config_name: Graphcore/bert-base-ipu")
    assert errors(file) == [("source-not-found", 2)]
    assert load(file, application_keys=["ipu_config_name"]).replicas == 2


@pytest.mark.parametrize(
    "text",
    [
        '{"gradient_accumulation_steps": "auto", "zero_optimization": {"stage": 3}}',
        "trainer: {accelerator: gpu}\nmodel: {micro_batch_size: 4, global_batch_size: 8}",
        "replicas: 3\nimage:\n  repository: web",
        "apiVersion: v1\nspec:\n  replicas: 3\n---\napiVersion: v1",
        "spec:\n  replicas: {{ .Values.count }}",
        "ipu_test:\n  extends: .base\n  script: [pytest]",
    ],
)
def test_a_folder_is_not_failed_by_another_tools_file(text, write):
    write("device_iterations: 2", "configs/ours.yaml")
    write(text, "configs/theirs.yaml")
    assert errors("configs") == []


@pytest.mark.parametrize("text", ["device_iterations: 0", "ipu: {replicas: 3}", "extends: resnet50\nreplicas: 3"])
def test_a_file_for_the_ipu_too_is_checked(text, write):
    write("device_iterations: 2", "configs/ours.yaml")
    write(f"accelerator: cpu\n{text}", "configs/both.yaml")
    assert errors("configs") != []


def test_a_run_on_a_gpu_is_refused_as_such(write):
    (found,) = check(write("accelerator:\n  id: 0\n  type: gpu  # or ipu\nname: x\ntrainer: {grad_accum: 2}"))
    assert (found.rule, "is for a CPU, GPU or TPU" in found.message) == ("no-ipu-options", True)


def test_a_section_in_a_class_body_is_read_through_an_instance():
    class Settings:
        replicas = 2

        class IPU:
            device_iterations = 4

        @property
        def ipu_options(self):
            return build_train_options(self)

    assert dict(load(Settings()).given) == {"replicas": 2, "device_iterations": 4}


@pytest.mark.parametrize(
    ("text", "path", "right_key"),
    [
        ("trainer: {gradient_accumulation: 16}", "trainer.gradient_accumulation", "gradient_accumulation"),
        ("train: {gradient_acumulation: 16}", "train", "gradient_accumulation"),
        ("train: {ga: 16}", "train.ga", "gradient_accumulation"),
        ("train: {offload_optimizer: false}", "train", "offload_optimizer"),
        ("train: {execution: sharded}", "train", "execution"),
        ("train: {executable_cache_dir: folder}", "train", "model_cache_path"),
        ("gradient_acumulation: 16", "gradient_acumulation", "gradient_accumulation"),
        ("replicaz: 2", "replicaz", "replicas"),
        ("REPLICAS: 2", "REPLICAS", "replicas"),
        ("sr: true", "sr", "enable_stochastic_rounding"),
        ("n_ipu: 16", "n_ipu", "ipus_per_replica"),
        ("hardware: {num_ipus: 16}", "hardware.num_ipus", "ipus_per_replica"),
        ("PROFILE: true", "PROFILE", "profile"),
        ("trainer: {profile: true}", "trainer.profile", "profile"),
        ("train: {data: synthetic}", "train.data", "data"),
        ("tunning: none", "tunning", "tuning"),
        ("pinned_module: {head: 0}", "pinned_module", "pinned_modules"),
        ("exe_cache: folder", "exe_cache", "model_cache_path"),
        ("eval_micro_batch_size: 4", "eval_micro_batch_size", "inference.micro_batch_size"),
        ("ipu: {replicas: 4}\npoptorch: {replicas: 8}", "poptorch", "replicas"),
        ("ipu: {profile: true}\npoptorch: {profile: false}", "poptorch", "profile"),
        ("grad_accum: banana", "grad_accum", "whole number"),
        ("grad_accum: ${n}", "grad_accum", "whole number"),
        ("gradient_accumulation: 2\ngrad_accum: 8", "grad_accum", "gradient_accumulation"),
        ("execution: local", "execution", "sharded"),
        ("tuning: optuna", "tuning", "standard"),
    ],
)
def test_a_builder_reads_a_value_or_raises_with_both_ways_out(text, path, right_key, write):
    content = {"seed": 1, **yaml.safe_load(text)}
    for source in (content, Namespace(**content), write(f"seed: 1\n{text}")):
        with pytest.raises(ConfigError, match=right_key) as caught:
            build(source)
        assert f"application_keys: [{path}" in str(caught.value)
        assert build(source, application_keys=[path]).random_seed == 1
        assert path.partition(".")[0] in load(source, application_keys=[path]).extra


@pytest.mark.parametrize("text", ["tuning: standrd", "execution: shardd", "dialect: optimun"])
def test_a_misspelt_choice_in_arguments_is_refused(text):
    assert rules(Namespace(**yaml.safe_load(text)), "error") == ["invalid-value"]


@pytest.mark.parametrize("text", ["cache_dir: c", "fp16: true", "pipeline: [2, 2]", "iterations: 8", "recompute: true"])
def test_a_word_with_several_meanings_is_warned_of(text):
    assert rules(Namespace(**yaml.safe_load(text)), "warning") == ["other-spelling"]


@pytest.mark.parametrize("content", [{"SEED": 0}, {"train": {"seed": 3}}, {"TRAIN": {"SEED": 3}}])
def test_the_jobs_seed_is_not_lost(content):
    with pytest.raises(ConfigError, match="seed"):
        build(Namespace(replicas=2, **content))
    assert build(Namespace(seed=5, **content)).random_seed == 5


@pytest.mark.parametrize("unread", [{"pipeline": [2, 2]}, {"ipus": 4}])
def test_an_unread_layout_stops_whatever_would_come_out_differently(unread):
    args = {"replicas": 2, "gradient_accumulation": 8, **unread}
    assert build(Namespace(**args)).toDict() == build({"layers_per_ipu": [2, 2], **args}).toDict()
    for more in ({"available_memory_proportion": 0.2}, {"num_io_tiles": 32, "overlap_io": True}):
        with pytest.raises(ConfigError, match="went unread"):
            build(Namespace(**args), **more)
    torch = pytest.importorskip("torch")
    with pytest.raises(ConfigError, match="went unread"):
        prepare_model(torch.nn.Sequential(*(torch.nn.Linear(1, 1) for _ in range(4))), Namespace(**args))


def test_a_count_of_ipus_is_explained_only_by_as_many_replicas_or_by_a_layout():
    assert rules(Namespace(num_ipus=16, replicas=4)) == ["other-spelling"]
    assert rules(Namespace(num_ipus=4, replicas=4)) == rules(Namespace(num_ipus=4, ipus_per_replica=1)) == []


def test_a_flag_that_asks_for_nothing_is_left_alone():
    assert rules(Namespace(accum_steps=1, fp16=False, cache_dir=None, ipu_model=False, mode="eval")) == []


def test_an_override_settles_what_it_wins_over_and_a_parent_does_not():
    source = {"trainer": {"gradient_accumulation": 4}, "device_iters": 2}
    assert rules(source, gradient_accumulation=4, device_iterations=2) == []
    assert rules({"extends": "resnet50", "accum_steps": 16}, "error") == ["other-spelling"]


def test_one_run_names_every_key_and_no_finding_rests_on_a_missing_one(write):
    text = "layers_per_ipu: [1, 1, 1]\nfit:\n  train_global_batch_size: 96\n  train_micro_batch_size: 4\nreplicaz: 2"
    assert errors(write(text)) == [("nested-options", 3), ("nested-options", 4), ("unknown-key-typo", 5)]


@pytest.mark.parametrize(
    ("text", "former_name"),
    [("amp: 0.2", "ambiguous-key"), ("outlineThreshold: 10", "misplaced-key"), ("grad_accum: 2.5", "unread-value")],
)
def test_a_saved_ignore_keeps_its_effect(text, former_name, write):
    assert rules(write(f"replicas: 1\n{text}")) != []
    assert rules(write(f"replicas: 1\n{text}\nignore: [{former_name}]")) == []


@pytest.mark.parametrize(
    "text",
    [
        "eps: 1.0e-6",
        "beta2: 0.95",
        "optim: lion",
        "weight_decy: 0.3",
        "lr: fast",
        "train: {lr: 0.1}",
        "optimizer: {name: adamw}",
    ],
)
def test_what_only_the_optimizer_would_use_stops_only_the_optimizer(text):
    content = yaml.safe_load(text)
    assert rules(content, "error") == []
    with pytest.raises(ConfigError):
        require_read(Loader().load(content), optimizer.KEYS)
    require_read(Loader({"application_keys": list(content)}).load(content), optimizer.KEYS)
    require_read(Loader().load(content), ["precision"])


@pytest.mark.parametrize("content", [{"model": {"precision": "16.16"}}, {"fp16": True}, {"precision": "bf16"}])
def test_an_unread_precision_stops_only_what_casts_the_model(content):
    assert rules(content, "error") == []
    with pytest.raises(ConfigError):
        require_read(Loader().load(content), ["precision"])


def test_a_childs_own_path_does_not_excuse_its_parents_option(write):
    write("train: {replicas: 2}\nname: x", "base.yaml")
    file = write("extends: base.yaml\ntrain: {serving: {replicas: 3}}\napplication_keys: [train.serving]")
    assert errors(file) == [("nested-options", 1)]


def test_a_section_in_optimums_keys_keeps_its_faults():
    section = {"inference_device_iterations": 2, "ipus_per_replica": 2, "matmul_proportion": [0.2]}
    assert "optimum-list-length" in rules({"ipu_config": section}, "error")


def test_a_section_in_optimums_keys_takes_overrides_in_them():
    section = {"inference_device_iterations": 2, "layers_per_ipu": [1, 1], "gradient_accumulation_steps": 4}
    assert load({"ipu_config": section}, n_ipu=8).replicas == 4


def test_a_layers_eps_is_not_the_optimizers():
    require_read(Loader().load({"model": {"eps": 1e-5}, "lr": 0.1, "finetune": {"lr": 0.01}}), optimizer.KEYS)


BASES = {"bert_pretraining": "bert", "bert_squad": "bert", "cnns_flags": "cnns", "yolo_v4": "yolo-v4"}


@pytest.mark.parametrize(
    "app", "bert_pretraining bert_squad clip cnns conformer dino gpt2 mae swin vit yolo_v4".split()
)
def test_real_applications_arguments_are_read(app):
    for record in [record for record in records(app) if "args" in record]:
        config = Loader({"extends": f"app:{BASES.get(app, app)}"}).load(Namespace(**record["args"]))
        assert [found for found in config.diagnostics if found.severity == "error"] == []
        assert config.replicas == record["options"]["replication_factor"] or record["mode"] != "train"


def test_a_named_file_is_read_whatever_else_it_has(write):
    assert load(write("lr: 0.1\nepochs: 3")).lr == 0.1
    assert load(write("trainer: {accelerator: gpu}\nmicro_batch_size: 4")).micro_batch_size == 4
    write("epochs: 3", "base.yaml")
    assert load(write("extends: base.yaml\nreplicas: 2")).extra == {"epochs": 3}


def test_a_file_with_no_option_is_read_with_a_warning_and_no_command_takes_it(write, cli):
    file = write("epochs: 3")
    with pytest.warns(ConfigWarning, match="holds no IPU option"):
        assert load(file).extra == {"epochs": 3}
    assert (cli("check", file).status, cli("show", file).status) == (1, 1)
    parser = ArgumentParser()
    parser.add_argument("--epochs", type=int)
    assert parse_args(parser, ["--config", file]).epochs == 3


def test_a_scripts_own_flags_are_judged_like_any_namespace(write):
    def parsed(*argv):
        parser = ArgumentParser()
        parser.add_argument("--accum-steps", type=int, default=1)
        parser.add_argument("--eps", type=float, default=1e-6)
        return parse_args(parser, argv)

    assert build(parsed("--replicas", "2")).replication_factor == 2
    with pytest.raises(ConfigError, match="eps"):
        require_read(Loader().load(parsed()), optimizer.KEYS)
    for argv in (["--accum-steps", "4"], ["--config", write("replicas: 2\naccum_steps: 4")]):
        with pytest.raises(ConfigError, match="accum_steps"):
            build(parsed(*argv))
        assert build(parsed(*argv), application_keys=["accum_steps"]).Training.gradient_accumulation == 1
    file = write("replicas: 2\napplication_keys: [accum_steps]")
    assert build(parsed("--config", file, "--accum-steps", "4")).replication_factor == 2
