"""What a person reads before a long compile."""

from __future__ import annotations

from typing import Sequence

from ipuopts.config import Config
from ipuopts.config.internal import application_entries
from ipuopts.config.modes import dropped_in_inference
from ipuopts.diagnostics import INFERENCE, TRAIN
from ipuopts.options.pipeline import divided_stages
from ipuopts.redaction import without_secrets
from ipuopts.report.text import table
from ipuopts.rules.run import Examination
from ipuopts.sdk.calls import Call
from ipuopts.sdk.hardware import rounded_up
from ipuopts.wording import counted, listed, printable, shown

_MODE_NAMES = {TRAIN: "training", INFERENCE: "inference"}


def batch_arithmetic(config: Config) -> list[str]:
    """Return the two products of one mode's config."""
    factors = [f"micro batch {config.micro_batch_size}"]
    if config.mode == TRAIN:
        factors.append(f"accumulation {config.gradient_accumulation}")
    replicas = counted(config.replicas, "replica")
    if (config.distributed_processes or 1) > 1:
        replicas += f" ({config.local_replicas} in each of {config.distributed_processes} processes)"
    iterations = counted(config.device_iterations, "device iteration")
    return [
        f"global batch {config.global_batch_size} = {' x '.join([*factors, replicas])}",
        f"samples per step {config.samples_per_step} = global batch {config.global_batch_size} x {iterations}",
    ]


def ipu_layout(examination: Examination) -> list[str]:
    """Return the count of IPUs, and then a line for each stage."""
    settings, config = examination.job, examination.config
    layout, total = settings.layout, settings.total_replicas * settings.layout.ipus
    lines = [f"{counted(total, 'IPU')} = {counted(settings.total_replicas, 'replica')} x {counted(layout.ipus, 'IPU')}"]
    if settings.poptorch["auto_round_num_ipus"] and rounded_up(settings.ipus) != settings.ipus:
        lines[0] += f", and {rounded_up(settings.ipus) * settings.processes} are reserved"
    if settings.needs_poprun:
        lines[0] += f", in {settings.processes} PopRun instances"
    if layout.key is None:
        lines.append("no layout is given, so one IPU a replica is assumed")
    elif len(layout.path) > 1:
        lines.append(f"{counted(len(layout.path), 'stage')}, {config.execution}")
        stages = [f"  stage {stage} on IPU {ipu}" for stage, ipu in enumerate(layout.path)]
        layers, splits = config.layers_per_ipu, config.pipeline_splits
        for stage, count in zip(divided_stages(config.given, layout.path, len(layers)), layers):
            if len(layers) > 1 and count != "auto":
                stages[stage] += f", {counted(int(count), 'layer')}"
        for stage, name in zip(divided_stages(config.given, layout.path, len(splits) + 1)[1:], splits):
            stages[stage] += f", from {name}"
        lines += stages
    return lines


def dropped(source: Config) -> list[str]:
    """Return the keys of a config that inference leaves out."""
    kept = source.for_mode(INFERENCE).given
    return [key for key in dropped_in_inference(source.given) if key not in kept and source.given[key] is not False]


def overview(source: Config, examination: Examination, calls: Sequence[Call]) -> str:
    """Return what `show` prints. `source` is the config before its mode was chosen."""
    config = examination.config
    mode = str(config.mode)
    values = [
        (key, shown(without_secrets(value, key)), str(config.origin(key)))
        for key, value in config.given.items()
        if key != "mode"
    ]
    environment = [found.message for found in examination.diagnostics if found.rule.startswith("environment-")]
    sections = {
        "Batch": batch_arithmetic(config),
        "IPUs": ipu_layout(examination),
        "Left out, being for training only": [listed(dropped(source))] if mode == INFERENCE else [],
        "Passed through to the application": [listed(map(shown, application_entries(config)))],
        "Environment": environment,
        "Calls": [f"opts.{call}" for call in calls],
    }
    heading = printable(f"{config.name or 'The arguments'}, for {_MODE_NAMES[mode]}")
    text = f"{heading}\n\nValues\n" + table(values, indent="  ", widest=56)
    for title, lines in sections.items():
        if any(lines):
            text += f"\n{title}\n" + "".join(f"  {printable(line)}\n" for line in lines)
    return text
