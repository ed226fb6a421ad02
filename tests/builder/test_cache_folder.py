import os
import warnings

import pytest
from records import build, rules

import ipuopts


def cache_warnings(source):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        build(source)
    return [str(one.message) for one in caught if "cache-not-writable" in str(one.message)]


@pytest.mark.parametrize("folder", ["file", "file/exe", "file/a/b/", "dangling/exe"])
def test_something_else_stands_in_the_way(folder, write):
    write("", "file")
    os.symlink("nowhere", "dangling")
    (warning,) = cache_warnings(write(f"seed: 1\nmodel_cache_path: {folder}"))
    assert warning.startswith("config.yaml:2:") and f"{folder.split('/')[0]} is not a folder" in warning
    assert rules("config.yaml") == []
    assert cache_warnings({"extends": "config.yaml", "ignore": "cache-not-writable"}) == []


def test_a_read_only_folder(write, monkeypatch):
    os.mkdir("shared")
    monkeypatch.setattr(os, "access", lambda path, mode: path != "shared")  # root may write anywhere
    with pytest.warns(ipuopts.ConfigWarning, match="the folder shared is read-only"):
        build({"model_cache_path": "shared/exe"})


def test_a_folder_that_can_be_made_is_not_made(write):
    assert cache_warnings({"model_cache_path": "new/deep/exe"}) == []
    assert os.listdir() == []


CACHED = {"model_cache_path": "cache", "optimizer": "sgd", "lr": 0.1, "momentum": 0.9, "device_iterations": 8}


def folder(source=CACHED, **overrides):
    return build(source, **overrides).toDict()["cachePath"]


def test_what_popart_would_confuse_gets_folders_of_its_own():
    changes = [
        {},
        {"nesterov": True},
        {"output_mode": "sum"},
        {"output_mode": "every_n", "output_return_period": 8},
        {"output_mode": "every_n", "output_return_period": 4, "device_iterations": 4},
        {"log_cycle_count": True},
        {"buffering_depth": 4},
        {"optimizer": "sgd_combined", "weight_decay": 0.1},
        {"optimizer": "sgd_combined", "weight_decay": 0.01},
        {"optimizer": "sgd_combined", "weight_decay": 0.1, "loss_scaling": 128},
        {"optimizer": "rmsprop"},
        {"optimizer": "rmsprop_tf"},
        {"popart": {"customCodelets": ["a.cpp"]}},
    ]
    folders = [folder(**change) for change in changes]
    assert len(set(folders)) == len(changes)
    assert {os.path.dirname(one) for one in folders} == {"cache"}


@pytest.mark.parametrize(
    "change",
    [{"seed": 1}, {"lr": 1}, {"momentum": 0.5}, {"compile_only": True}, {"buffering_depth": 1}, {"epochs": 3}],
    ids=str,
)
def test_what_shapes_no_executable_keeps_the_cache_warm(change):
    assert folder({**CACHED, **change}) == folder()


def test_every_rank_and_every_process_names_the_same_folder(monkeypatch, python):
    code = f"import ipuopts; print(ipuopts.build_train_options({CACHED}, backend='offline').toDict()['cachePath'])"
    other = python("-c", code, WORLD_SIZE="2", RANK="1").out.strip()
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    assert folder() == other


@pytest.mark.filterwarnings("ignore::ipuopts.ConfigWarning")
@pytest.mark.parametrize("variable", ["POPTORCH_CACHE_DIR", "POPART_CACHE_DIR"])
def test_a_cache_from_the_environment_is_divided_too(variable, monkeypatch):
    monkeypatch.setenv(variable, "shared")
    folders = {folder({"output_mode": mode}) for mode in ("sum", "all")}
    assert [os.path.dirname(one) for one in folders] == ["shared", "shared"]
    assert build({"model_cache_path": False}).toDict()["enableEngineCaching"] is False


def test_sub_folders_do_not_pile_up():
    options = build(CACHED)
    assert ipuopts.from_options(options, "train").model_cache_path == "cache"
    assert ipuopts.build_train_options(CACHED, options).toDict()["cachePath"] == folder()
    assert os.path.dirname(ipuopts.build_inference_options({}, options).toDict()["cachePath"]) == "cache"
