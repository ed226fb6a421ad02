"""The recorded option sets, and what it means for two sets to be the same."""

import csv
import json
from pathlib import Path

import ipuopts
from ipuopts.options.session import cache_root
from ipuopts.report.export import options_data
from ipuopts.sdk.popart_keys import KEYS

FOLDER = Path(__file__).parent / "recorded"
APPS = sorted(path.stem for path in FOLDER.glob("*.jsonl"))
PRESETS = list(csv.DictReader((FOLDER / "presets.csv").read_text().splitlines()))
# PopTorch derives these unless they are set, so even the default value is a statement.
DERIVED = """accumulateOuterFragmentSettings.schedule autoRecomputation constantWeights enablePipelining
enableDistributedReplicatedGraphs enableExplicitMainLoops enableGradientAccumulation enableLoadAndOffloadRNGState
enableReplicatedGraphs executionPhaseSettings.phases executionPhaseSettings.stages globalReplicaOffset
globalReplicationFactor useHostCopyOps virtualGraphMode""".split()
ON_CHIP = {"onChip": 1, "useReplicatedTensorSharding": 0}


def records(*apps):
    files = [FOLDER / f"{app.replace('.json', '')}.jsonl" for app in apps or APPS]
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


def label(record):
    return f"{record['config']}-{record['mode']}"


def build(source, mode="train", backend="offline", **overrides):
    builder = ipuopts.build_train_options if mode == "train" else ipuopts.build_inference_options
    return builder(source, backend=backend, **overrides)


def canonical(options):
    """Return options as JSON data, without what restates a default of the SDK."""
    data = json.loads(json.dumps(options)) if isinstance(options, dict) else options_data(options)
    data.pop("saveInitializersToFile", None)
    if "cachePath" in data:
        data["cachePath"] = cache_root(data["cachePath"])
    if "defaultPrefetchBufferingDepth" in data:
        data["defaultBufferingDepth"] = data.pop("defaultPrefetchBufferingDepth")
    if data.get("partialsTypeMatMuls") == "float":
        del data["partialsTypeMatMuls"]
    if data.get("convolutionOptions", {}).get("partialsType") == "float":
        del data["convolutionOptions"]["partialsType"]
    if data["execution_mode"] != 2:
        data["location_optimizer"] = {**ON_CHIP, **data.get("location_optimizer", {})}
    # As text, so that 10 differs from 10.0, and 1 from true.
    text = {key: json.dumps(value, sort_keys=True) for key, value in data.items()}
    return {
        key: value
        for key, value in text.items()
        if key not in KEYS or key in DERIVED or value != json.dumps(KEYS[key].default)
    }


def differences(expected, actual):
    left, right = canonical(expected), canonical(actual)
    keys = sorted({*left, *right})
    return [f"{key}: expected {left.get(key)}, got {right.get(key)}" for key in keys if left.get(key) != right.get(key)]


def rules(source, severity=("error", "warning"), mode=None, **overrides):
    """Return the names of the rules that a check reports."""
    return [found.rule for found in ipuopts.check(source, mode, **overrides) if found.severity in severity]
