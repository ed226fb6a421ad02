"""SARIF and annotations, held to what GitHub documents as required."""

import json

import pytest

from ipuopts.diagnostics import Diagnostic
from ipuopts.report.sarif import sarif
from ipuopts.rules.every import RULES


def results(cli, *sources):
    return json.loads(cli("check", *sources, "--format", "sarif", "-q").out)["runs"][0]["results"]


def test_every_rule_has_the_required_descriptions():
    log = json.loads(sarif([Diagnostic(name, "error", "message") for name in RULES]))
    for rule in log["runs"][0]["tool"]["driver"]["rules"]:
        short, full = rule["shortDescription"]["text"], rule["fullDescription"]["text"]
        assert full.startswith(short) and 0 < len(short) <= len(full) <= 1024
        assert rule["help"]["text"].startswith(rule["id"])


@pytest.mark.parametrize(
    "line, marked",
    [
        ("replicas: 6", "6"),
        ("replicas: 12   # a comment", "12"),
        ("replicas: 'a # b' # c", "'a # b'"),
        ("replicas: [1, 2]  \r", "[1, 2]"),
    ],
)
def test_a_region_spans_the_value(line, marked, cli, write):
    (result,) = results(cli, write(f"seed: 1\n{line}\n"))
    region = result["locations"][0]["physicalLocation"]["region"]
    assert (region["startLine"], region["endLine"]) == (2, 2)
    assert line[region["startColumn"] - 1 : region["endColumn"] - 1] == marked


def test_fingerprints_tell_findings_apart_and_survive_a_move(cli, write):
    text = "a:\n  replicas: 6\nb:\n  replicas: 6\n"
    before, after = (
        [result["partialFingerprints"]["primaryLocationLineHash"] for result in results(cli, write(head + text))]
        for head in ("", "# a new first line\n")
    )
    assert before == after
    assert len(set(before)) == 2


def test_a_finding_from_a_preset_is_on_each_users_extends_line(cli, write):
    files = [write("seed: 1\nextends: resnet50\n", name) for name in ("a.yaml", "b.yaml")]
    argv = [*files, "--set", "system=pod4", "--mode", "train"]
    places = [result["locations"][0]["physicalLocation"] for result in results(cli, *argv)]
    assert [(place["artifactLocation"]["uri"], place["region"]["startLine"]) for place in places] == [
        ("a.yaml", 2),
        ("b.yaml", 2),
    ]
    annotations = cli("check", *argv, "--format", "github").out.splitlines()
    assert annotations and all(line.split()[1].startswith(("file=a.yaml,", "file=b.yaml,")) for line in annotations)
    assert "replicas: 16 comes from preset resnet50.yaml:" in annotations[0] + annotations[1]


@pytest.mark.parametrize("source, uri", [("config.yaml", "config.yaml"), ("config.yaml:b", "config.yaml")])
@pytest.mark.parametrize("override", ["replicaz=2", "replicas=3", "replicas=many", "ignore=no-such-rule"])
def test_a_finding_on_an_override_stands_in_the_file_that_was_checked(source, uri, override, cli, write):
    write("a: {replicas: 4}\nb: {replicas: 2}\n")
    found = results(cli, source, "--set", override)
    assert found
    assert {one["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] for one in found} == {uri}


def test_a_finding_with_no_file_and_no_config_stands_in_the_source():
    (result,) = json.loads(sarif([Diagnostic("unknown-keys", "note", "x")], source="train.py"))["runs"][0]["results"]
    assert result["locations"][0]["physicalLocation"]["artifactLocation"] == {"uri": "train.py"}
