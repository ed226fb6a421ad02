"""`show`, `scale` and `diff` from Python, and a config in a notebook."""

import json
from xml.etree import ElementTree

import pytest
import yaml

import ipuopts


def test_describe_is_what_show_prints(cli):
    assert ipuopts.describe("bert-large", "inference", replicas=2) == (
        cli("show", "bert-large", "--mode", "inference", "--set", "replicas=2").out
    )
    with pytest.warns(ipuopts.ConfigWarning, match="power of two"):
        assert "3 replicas" in ipuopts.describe({"replicas": 3})
    with pytest.raises(ipuopts.ConfigError):
        ipuopts.describe({"replicas": "many"})


def test_scale(cli, write):
    printed = cli("scale", "bert-large", "--ipus", 64, "--set", "seed=1", "--format", "yaml").out
    assert ipuopts.scale("bert-large", 64, seed=1) == ipuopts.load(write(printed))
    assert ipuopts.scale({"global_batch_size": 64}, 4).gradient_accumulation == 16
    with pytest.raises(ipuopts.ConfigError, match=r"(?s)cannot be kept on 64 IPUs.*nearest=True"):
        ipuopts.scale("resnet50", 64)
    with pytest.warns(ipuopts.ConfigWarning, match="1.75% smaller"):
        assert ipuopts.scale(ipuopts.load("resnet50"), 64, nearest=True).global_batch_size == 16128
    with pytest.raises(ValueError, match="from 1 up"):
        ipuopts.scale("resnet50", 0)


@pytest.mark.parametrize(
    "text, name, flags",
    [
        ("extends: bert-large\nsystem: pod16", "config.yaml", ""),
        ("system: pod4\nreplicas: 4\nglobal_batch_size: 512\nepochs: 3", "config.yaml", "--set epochs=4 --set sdk=3.3"),
        (
            "replicas: 2\nglobal_batch_size: 512\nseed: 1",
            "config.yaml",
            "--set gradient_accumulation=64 --set unset=seed",
        ),
        ("replicas: 2\ninference: {replicas: 4}", "config.yaml", "--mode inference"),
        ('{"replicated_tensor_sharding": true, "gradient_accumulation_steps": 64}', "ipu_config.json", ""),
    ],
)
def test_a_small_file_that_extends_gives_the_same_config(text, name, flags, cli, write):
    argv = ["scale", write(text, f"configs/{name}"), "--ipus", 32, *flags.split()]
    small = cli(*argv, "--format", "extends").out
    assert yaml.safe_load(small)["extends"] == f"configs/{name}" and small.count("\n") <= 7
    assert cli(*argv, "--output", "configs/large.yaml")[:2] == (0, "")
    mode = flags.split() if "--mode" in flags else []
    expected = json.loads(cli(*argv, "--format", "json").out)
    for file in (write(small, "small.yaml"), "configs/large.yaml"):
        shown = json.loads(cli("show", file, *mode, "--format", "json").out)
        for one in (expected, shown):
            one["options"].pop("saveInitializersToFile", None)
        assert shown == expected
    assert cli(*argv, "--output", "configs/large.yaml").status == cli(*argv, "--output", "nowhere/a.yaml").status == 2


def test_compare(cli, write, monkeypatch):
    printed = json.loads(cli("diff", "resnet50", "resnet50:pod64", "--format", "json").out)["changes"]
    assert [change._asdict() for change in ipuopts.compare("resnet50", "resnet50:pod64")] == printed
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    ipuopts.setup({"run_dir": "run", "lr": 1})
    with pytest.raises(ipuopts.ConfigError, match="rank 1 saved no options"):
        ipuopts.compare_ranks("run")
    monkeypatch.setenv("RANK", "1")
    ipuopts.setup({"run_dir": "run", "lr": 2})
    assert [(rank, change.key) for rank, change in ipuopts.compare_ranks("run")] == [(1, "lr")]
    assert [change[:3] for change in ipuopts.compare("run", {"lr": 3, "replicas": 2})] == [("lr", 1, 3)]


def test_a_notebook_shows_values_with_their_origins_as_text(write):
    hostile = "<script>alert(1)</script>$x$\x1b"
    file = write(json.dumps({"extends": "resnet50", "model_cache_path": hostile, hostile: hostile}), "<b>.yaml")
    page = ElementTree.fromstring(f"<div>{ipuopts.load(file)._repr_html_()}</div>")
    assert {element.tag for element in page.iter()} == {"div", "p", "code", "table", "thead", "tbody", "tr", "th", "td"}
    rows = {row[0]: row[1:] for row in ([code.text for code in tr.iter("code")] for tr in page.iter("tr")) if row}
    assert rows["model_cache_path"] == ['"<script>alert(1)</script>$x$\\x1b"', "<b>.yaml:1"]
    assert rows["replicas"][1].startswith("preset resnet50.yaml:")
    assert "global batch 16416" in "".join(page.find("p").itertext())
