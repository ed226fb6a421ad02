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
from ipuopts.rules.job import Job
from ipuopts.rules.run import Examination
from ipuopts.sdk.calls import Call
from ipuopts.sdk.hardware import rounded_up
from ipuopts.sdk.pipeline import BUSY_PERCENT, Schedule
from ipuopts.wording import counted, listed, printable, shown

_MODE_NAMES = {TRAIN: "training", INFERENCE: "inference"}
_STAGES_AT_EACH_END, _CYCLES_AT_EACH_END = 4, 16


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
    job, config = examination.job, examination.config
    layout, total = job.layout, job.total_replicas * job.layout.ipus
    lines = [f"{counted(total, 'IPU')} = {counted(job.total_replicas, 'replica')} x {counted(layout.ipus, 'IPU')}"]
    if job.poptorch["auto_round_num_ipus"] and rounded_up(job.ipus) != job.ipus:
        lines[0] += f", and {rounded_up(job.ipus) * job.processes} are reserved"
    if job.needs_poprun:
        lines[0] += f", in {job.processes} PopRun instances"
    if layout.key is None:
        lines.append("no layout is given, so one IPU a replica is assumed")
    elif len(layout.path) > 1:
        lines.append(f"{counted(len(layout.path), 'stage')}, {config.execution}")
        lines += _stages(job)
    return lines


def _stages(job: Job) -> list[str]:
    """Pins can part an IPU's share of the model into several stages, and only the model knows where."""
    path, layers, splits = job.layout.path, job.config.layers_per_ipu, job.config.pipeline_splits
    shares = [
        (stage, counted(int(count), "layer"))
        for stage, count in zip(divided_stages(job.given, path, len(layers)), layers)
        if len(layers) > 1 and count != "auto"
    ]
    shares += zip(divided_stages(job.given, path, len(splits) + 1)[1:], (f"from {name}" for name in splits))
    lines = [f"  stage {stage} on IPU {ipu}" for stage, ipu in enumerate(path)]
    for stage, share in shares:
        siblings = [other for other, ipu in enumerate(path) if ipu == path[stage]]
        if job.config.pinned_modules and len(siblings) > 1:
            lines.append(f"  IPU {path[stage]}, over stages {listed(siblings)}: {share}")
        else:
            lines[stage] += f", {share}"
    return lines


def _pipeline(schedule: Schedule) -> list[str]:
    """Draw a row for each stage and a column for each cycle, without the middle of either where that is long."""
    cycles = _ends(schedule.cycles, max(schedule.depth + 1, _CYCLES_AT_EACH_END))
    rows = [
        "..." if stage is None else f"stage {stage:<2} {''.join(_cell(schedule, stage, cycle) for cycle in cycles)}"
        for stage in _ends(len(schedule.path), _STAGES_AT_EACH_END)
    ]
    legend = "f forward, b backward, # both, . idle" if schedule.training else "f at work, . idle"
    key = "gradient_accumulation" if schedule.training else "device_iterations"
    share = f"each stage works in {schedule.micro_batches} of {schedule.cycles} cycles, which is "
    share += f"{min(schedule.utilisation, 0.99):.0%}"  # it is never all
    if schedule.micro_batches < schedule.micro_batches_for(BUSY_PERCENT):
        share += f"; {key}: {schedule.micro_batches_for(BUSY_PERCENT)} reaches {BUSY_PERCENT}%"
    return [*rows, f"a column for each cycle: {legend}", share]


def _ends(count: int, each: int) -> list[int | None]:
    return [*range(count)] if count <= 2 * each + 1 else [*range(each), None, *range(count - each, count)]


def _cell(schedule: Schedule, stage: int, cycle: int | None) -> str:
    if cycle is None:
        return " ~ "
    is_backward = schedule.training and schedule.works(schedule.backward_stage(stage), cycle)
    return ".fb#"[schedule.works(stage, cycle) + 2 * is_backward]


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
    schedule = examination.job.pipeline
    sections = {
        "Batch": batch_arithmetic(config),
        "IPUs": ipu_layout(examination),
        "Pipeline": _pipeline(schedule) if schedule else [],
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
