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
