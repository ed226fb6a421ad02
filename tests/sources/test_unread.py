"""What looks like an IPU option is never passed in silence, and other tools' files are left alone."""

import pytest

from ipuopts import ConfigWarning, build_train_options, check, load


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
def test_it_fails_a_check_and_warns_a_builder_until_it_is_mended(text, rule, mended, write):
    write("device_iterations: 4", "pod.yaml")
    file = write(f"replicas: 2\ntuning: none\n{text}")
    assert errors(file) == [(rule, 3)]
    with pytest.warns(ConfigWarning, match="went unread"):
        build_train_options(file, backend="offline")
    assert errors(write(f"replicas: 2\n{text}\n{mended}")) == []


@pytest.mark.parametrize(
    "text",
    [
        "loader: {batch_size: 4, prefetch_factor: 2}",
        "site: {ga: UA-1}",
        "data: {pipeline: [crop, flip]}",
        "eval_micro_batch_size: 4",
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
    assert errors(write("replicas: 2\ninference:\n# for serving\ndevice_iterations: 64")) == [("misplaced-key", 4)]


def test_an_inference_section_in_capitals(write):
    config = load(write("NAME: x\nIPU: {INFERENCE: {DEVICE_ITERATIONS: 4}}"))
    assert dict(config.given) == {"inference.device_iterations": 4}


def test_a_sections_value_that_is_not_used_stops_no_build():
    assert load({"replicas": 2, "ipu": {"replicas": "auto"}}).replicas == 2
    with pytest.warns(ConfigWarning, match="profile must be"):
        assert load({"ipu": {"replicas": 2, "profile": "out/run 1"}}).replicas == 2


def test_a_trainers_file_that_names_the_hub_builds_with_a_warning(write):
    file = write("replication_factor: 2\nipu_config_name: Graphcore/bert-base-ipu")
    assert errors(file) == [("source-not-found", 2)]
    with pytest.warns(ConfigWarning, match="no local file"):
        assert load(file).replicas == 2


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
