"""Each command's JSON has the keys that programs read."""

import json
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
MODEL = ["--model", f"{EXAMPLES / 'model.py'}:build"]
JSON_COMMANDS = {
    "show": ["resnet50"],
    "check": ["resnet50", "--set", "replicas=3"],
    "scale": ["resnet50", "--ipus", "4"],
    "diff": ["resnet50", "resnet50:pod4"],
    "presets": [],
    "compile": ["resnet50", "--set", "replicas=3", *MODEL],
    "fit": [EXAMPLES / "config.yaml", "--suggest", *MODEL],
    "diagnose": ["run.log", "resnet50"],
    "trace": [EXAMPLES / "train.py", "--config", EXAMPLES / "config.yaml"],
    "check with edits": ["faulty.yaml", "--quiet"],
}
JSON_KEYS = {
    "show": """
        .config .options
    """,
    "check": """
        .diagnostics[].rule .diagnostics[].severity .diagnostics[].message .diagnostics[].key .diagnostics[].file
        .diagnostics[].line .diagnostics[].column .diagnostics[].config .diagnostics[].mode .diagnostics[].details[]
        .diagnostics[].fixes[] .diagnostics[].edits[]
    """,
    "scale": """
        .config .options
    """,
    "diff": """
        .changes[].key .changes[].old .changes[].new .changes[].recompiles .changes[].stale_cache .changes[].mode
    """,
    "presets": """
        .presets[].name .presets[].mode .presets[].ipus .presets[].replicas .presets[].micro_batch_size
        .presets[].global_batch_size .presets[].precision .presets[].optimizer .bases[]
    """,
    "compile": """
        .results[].config .results[].mode .results[].outcome .results[].message .results[].ipu_version
        .results[].seconds .results[].log .results[].error .results[].levers[] .results[].notes[]
        .results[].diagnostics[].rule .results[].diagnostics[].severity .results[].diagnostics[].message
        .results[].diagnostics[].key .results[].diagnostics[].file .results[].diagnostics[].line
        .results[].diagnostics[].column .results[].diagnostics[].config .results[].diagnostics[].mode
        .results[].diagnostics[].details[] .results[].diagnostics[].fixes[] .skipped[] .unfinished[]
    """,
    "fit": """
        .verdict .ipus[].ipu .ipus[].parameters .ipus[].weights .ipus[].accumulators .ipus[].optimizer_state
        .ipus[].bytes .suggestion.pipeline_splits[] .suggestion.bytes .suggestion.verdict .suggestion.is_exact
        .suggestion.fewest_ipus .suggestion.settings[] .config .mode .chip .sram_bytes .parameters .warnings[]
        .assumed[] .left_out[] .ipus[].activations .ipus[].multiply_adds .suggestion.set.pipeline_splits[]
        .suggestion.multiply_adds[] .traced
    """,
    "diagnose": """
        .config .mode .outcome .message .tile .bytes_used .bytes_available .bytes_over .profile .ipu_version .seconds
        .log .error .levers[].key .levers[].value .levers[].effect .notes[] .diagnostics[]
    """,
    "trace": """
        .compiles[].mode .compiles[].stage_ipus[] .compiles[].micro_batch_size .compiles[].options .diagnostics[].rule
        .diagnostics[].severity .diagnostics[].message .new_files[]
    """,
    "check with edits": """
        .diagnostics[].rule .diagnostics[].severity .diagnostics[].message .diagnostics[].key .diagnostics[].file
        .diagnostics[].line .diagnostics[].column .diagnostics[].config .diagnostics[].mode .diagnostics[].details[]
        .diagnostics[].fixes[] .diagnostics[].edits[].fix .diagnostics[].edits[].safe .diagnostics[].edits[].changes[]
        .diagnostics[].edits[].replacements[].file .diagnostics[].edits[].replacements[].start.line
        .diagnostics[].edits[].replacements[].start.column .diagnostics[].edits[].replacements[].end.line
        .diagnostics[].edits[].replacements[].end.column .diagnostics[].edits[].replacements[].text
    """,
}


def shape(value, path=""):
    if isinstance(value, list):
        return shape(value[0], path + "[]") if value else [path + "[]"]
    if isinstance(value, dict) and path not in (".config", ".options", ".compiles[].options"):
        return [key for name, item in value.items() for key in shape(item, f"{path}.{name}")]
    return [path]


@pytest.mark.parametrize("command", JSON_COMMANDS)
def test_json_shapes(command, cli, write, no_sdk, warm_workers):
    if command in ("fit", "trace"):
        pytest.importorskip("torch")
    write("Out of memory on tile 0: 826928 bytes used but tiles only have 638976 bytes of memory", "run.log")
    write("replicas: 3", "faulty.yaml")
    output = json.loads(cli(command.split()[0], "--format", "json", *JSON_COMMANDS[command]).out)
    assert set(JSON_KEYS[command].split()) <= set(shape(output))
