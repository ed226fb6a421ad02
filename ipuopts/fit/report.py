"""A bound and its suggestion, as bars for a person or as plain data."""

from __future__ import annotations

import textwrap
from itertools import accumulate
from typing import Any, Iterator, Mapping

from ipuopts.fit.placing import Subject, passed_over, stray_weights
from ipuopts.fit.speed import micro_batch_of, speed_of
from ipuopts.fit.suggest import Remedy, Suggestion
from ipuopts.model.placement import described, layer_blocks, split_key
from ipuopts.options.pipeline import LAYERS
from ipuopts.report.export import dump_yaml
from ipuopts.report.machine import in_checkout
from ipuopts.report.text import table
from ipuopts.rules.bound.costs import Load, total
from ipuopts.rules.bound.loads import C600, CANNOT_FIT, MIB, MK2, Bound, first_reads, stated_chip
from ipuopts.sdk.hardware import rounded_up
from ipuopts.wording import counted, listed, printable

# PopART holds a model's initial weights in one protobuf message, which cannot be larger.
_LARGEST_MESSAGE = 2**31
_TO_FILE = "saveInitializersToFile"
_CHIP_NAMES = {1: "Mk1", MK2: "Mk2", C600: "C600"}
_BAR = 40
_MARKS = {"weights": "#", "accumulators": "=", "optimizer_state": "+", "activations": "~"}
_KEPT = {
    "stash": "each stage's inputs and checkpoints, for every micro batch in flight; and one op's",
    "checkpoints": "the recomputation checkpoints; and one op's",
    "gradient inputs": "what the gradients of products, convolutions and norms read; and one op's",
    "nothing": "what one op must hold at once",
}


def as_data(subject: Subject, bound: Bound, suggestion: Suggestion | None) -> dict[str, Any]:
    """Return what `--format json` prints."""
    job, speed = bound.job, speed_of(bound)
    return {
        "verdict": bound.verdict,
        "ipus": [{"ipu": ipu, **load._asdict(), "bytes": load.bytes} for ipu, load in enumerate(bound.loads)],
        "suggestion": suggestion and _suggestion_data(suggestion),
        "largest_tensor": _tensor_data(bound),
        "speed": speed and speed._asdict(),
        "config": job.config.name,
        "mode": job.mode,
        "chip": _chip(bound),
        "sram_bytes": bound.capacity,
        "parameters": subject.outline.parameters(),
        "traced": subject.is_traced,
        "warnings": list(warnings_of(subject, bound)),
        "assumed": list(assumptions(subject, bound)),
        "left_out": left_out(bound),
    }


def _tensor_data(bound: Bound) -> dict[str, Any] | None:
    if bound.largest is None:
        return None
    size, value, op = bound.largest
    return {
        "ipu": bound.fullest_ipu,
        "name": value.name or op.function,
        "shape": list(value.shape),
        "bytes": size,
        "module": op.module,
        "file": op.place.file,
        "line": op.place.line,
    }


def _suggestion_data(suggestion: Suggestion) -> dict[str, Any]:
    def remedy_data(remedy: Remedy) -> dict[str, Any]:
        return {"set": remedy.changes, "ipus": remedy.ipus, "bytes": remedy.fullest}

    split = suggestion.split
    return {
        suggestion.key: split and split.value,
        "set": split and split.changes,
        "bytes": split and split.bound.fullest,
        "multiply_adds": split and [load.multiply_adds for load in split.bound.loads],
        "verdict": split and split.bound.verdict,
        "is_exact": split is None or split.is_exact,
        "fewest_ipus": suggestion.fewest_ipus and remedy_data(suggestion.fewest_ipus),
        "settings": [remedy_data(remedy) for remedy in suggestion.settings],
    }


def as_text(subject: Subject, bound: Bound, suggestion: Suggestion | None) -> str:
    """Return the bars, with what they rest on, the proposals and the verdict."""
    weights = [weight for weight in bound.trace.weights if weight.kind == "parameter"]
    terms = {**bound.costs.describe(weights), "activations": _KEPT[bound.kept] if subject.is_traced else "none"}
    legend = [(f"{_MARKS[term]} {term.replace('_', ' ')}", text) for term, text in terms.items()]
    sections = [
        _lines(_heading(subject, bound)),
        _bars(bound),
        table(legend, "  "),
        _section("Speed", _speed(bound)),
        _section("Assumed", list(assumptions(subject, bound))),
        _section("Suggested", _proposals(subject, bound, suggestion)) if suggestion else "",
        _conclusion(bound),
    ]
    return "\n".join(filter(None, sections))


def as_bars(bound: Bound) -> str:
    """Return only the bars and the verdict, as `trace` prints them for each compile."""
    return _bars(bound) + _lines([f"  {_need(bound)}, which is a lower bound."])


def _lines(lines: list[str]) -> str:
    return "".join(printable(line) + "\n" for line in lines)


def _section(title: str, lines: list[str]) -> str:
    return _lines([title, *("  " + line for line in lines)]) if lines else ""


def _mib(size: int) -> str:
    return f"{size / MIB:.1f}"


def _chip(bound: Bound) -> str:
    return _CHIP_NAMES[stated_chip(bound.job) or MK2]


def _heading(subject: Subject, bound: Bound) -> list[str]:
    job, outline = bound.job, subject.outline
    frozen = sum(tensor.elements for tensor in outline.tensors() if not tensor.is_trainable)
    model = f"{outline.parameters():,} parameters"
    if frozen:
        model += f", {frozen:,} of them frozen"
    if outline.block_lists and bound.is_placed and split_key(job.config) == LAYERS:
        model += f", with {described(layer_blocks(outline, job.config, job.layout))}"
    return [
        f"{job.config.name or 'The arguments'}, for {'training' if job.training else 'inference'}",
        model,
        f"{counted(len(bound.loads), _chip(bound) + ' IPU')} in a replica, "
        f"with {bound.capacity // MIB} MiB of SRAM each",
    ]


def _work_shares(bound: Bound) -> list[str]:
    whole = total(bound.loads).multiply_adds
    return [f"{load.multiply_adds / whole:.0%}" if whole else "-" for load in bound.loads]


def _bars(bound: Bound) -> str:
    rows = [["IPU", "compute", "parameters", "weights", "accum.", "state", "activ.", "MiB", "SRAM"]]
    for ipu, (load, work) in enumerate(zip(bound.loads, _work_shares(bound))):
        sizes = map(_mib, (*(getattr(load, term) for term in _MARKS), load.bytes))
        rows.append([str(ipu), work, f"{load.parameters:,}", *sizes, f"{load.bytes / bound.capacity:.0%}"])
    widths = [max(map(len, column)) for column in zip(*rows)]
    bars = ["", *(_bar(load, bound.capacity, bound.fullest) for load in bound.loads)]
    return _lines([f"  {'  '.join(map(str.rjust, row, widths))}  {bar}".rstrip() for row, bar in zip(rows, bars)])


def _bar(load: Load, capacity: int, fullest: int) -> str:
    """Draw the terms to one scale for all IPUs, with a wall where SRAM ends."""
    scale = _BAR / max(capacity, fullest)
    bar = ""
    for (term, mark), size in zip(_MARKS.items(), accumulate(getattr(load, term) for term in _MARKS)):
        if getattr(load, term):
            bar += mark * max(1, round(size * scale) - len(bar))
    wall = max(1, round(capacity * scale))
    if load.bytes <= capacity:
        return f"|{bar[:wall]:{wall}}|"
    return f"|{bar[:wall]}|{bar[wall:] or bar[-1]}"


def _speed(bound: Bound) -> list[str]:
    speed = speed_of(bound)
    if speed is None:
        return []
    replicas = counted(bound.job.total_replicas, "replica")
    lines = [f"at most {speed.samples_per_second:,.0f} samples a second on {replicas}: the products at a Bow's peak"]
    if len(bound.loads) > 1:
        lines.append(f"balance {speed.balance:.0%}: the mean IPU's compute over the busiest one's")
    if speed.utilisation is not None:
        lines.append(f"each stage works in {min(speed.utilisation, 0.99):.0%} of the pipeline's cycles")
    return lines


def _assignments(changes: Mapping[str, Any]) -> list[str]:
    """Return lines of YAML, to be pasted into the config. A module's name, such as "1.10", must stay text."""
    return ["  " + line for line in dump_yaml(dict(changes)).splitlines()]


def _proposals(subject: Subject, bound: Bound, suggestion: Suggestion) -> list[str]:
    split, fewest = suggestion.split, suggestion.fewest_ipus
    if split is None:
        lines = ["the model cannot be cut into so many stages: it has too few modules, or they share their weights"]
    elif len(split.bound.job.layout.path) == 1:
        lines = ["one stage leaves nothing to split"]
    else:
        label = "best split" if split.is_exact else "best split found before the search was cut off"
        outcome = "as the config has it" if suggestion.is_current else split.bound.verdict
        work = f"compute {' '.join(_work_shares(split.bound))}, " if split.bound.busiest else ""
        lines = [
            f"{label}: {work}{bound.share(split.bound.fullest)} on the fullest IPU, {outcome}",
            *_assignments(split.changes),
        ]
        if subject.own_seats is not None and not suggestion.is_current:
            lines.append("  for prepare_model, in place of the model's own blocks")
    remedies = [("on the same IPUs", remedy) for remedy in suggestion.settings]
    if fewest:
        reserved = ""
        if rounded_up(fewest.ipus) != fewest.ipus:
            reserved = f" (PopTorch reserves {rounded_up(fewest.ipus)})"
        remedies.insert(0, (f"on {counted(fewest.ipus, 'IPU')} a replica{reserved}, the fewest", fewest))
    for label, remedy in remedies:
        lines += [f"under the bound {label}: {bound.share(remedy.fullest)}", *_assignments(remedy.changes)]
    if bound.verdict == CANNOT_FIT and not remedies:
        lines.append("no other IPU count or tensor location was found that brings it under the bound")
    return lines


def _need(bound: Bound) -> str:
    return f"{bound.verdict}: IPU {bound.fullest_ipu} needs at least {bound.share(bound.fullest)}"


def _conclusion(bound: Bound) -> str:
    text, rest = _need(bound), left_out(bound)
    if bound.verdict == CANNOT_FIT:
        text += f", before {listed(rest)}."
    else:
        text += f". That leaves out {listed(rest)}, so only a compile can tell whether the rest is enough."
    lines = textwrap.wrap(text, 110)
    if bound.largest is not None:
        op = bound.largest.op
        where = f", in {op.module}" if op.module else ""
        if op.place.file:
            where += f", at {in_checkout(op.place.file)}:{op.place.line}"
        lines.append(f"Its largest tensor is {bound.largest}{where}.")
    return _lines(lines)


def left_out(bound: Bound) -> list[str]:
    """Return what takes memory and is not counted."""
    activations = "other activations" if any(load.activations for load in bound.loads) else "activations"
    return [activations, "gradients in flight", "code", "exchange buffers", "module buffers"]


def assumptions(subject: Subject, bound: Bound) -> Iterator[str]:
    """Yield what stands in for each fact that is missing, and what was decided between the model and its config."""
    job = bound.job
    config = job.config
    if subject.own_seats is not None:
        if job.traced is None:  # a compile has no other way to be placed
            yield "the model's own blocks place it, whatever layout the config states"
    elif job.layout.key is None:
        yield "no layout is given, so the whole model is on one IPU"
    elif not bound.is_placed:
        yield "the config does not say where stages start, so this is an even spread, which no split beats"
    if stated_chip(job) is None:
        yield "no system or offline target names a chip, so it is a Mk2"
    floats = {tensor.element_bytes for tensor in subject.outline.tensors() if tensor.is_float}
    if config.precision and floats - {2 if config.precision == "16.16" else 4}:
        yield f"precision is {config.precision} but the model has weights of another type, so the narrower counts"
    yield from bound.costs.assumptions
    unread = subject.outline.parameters() - sum(load.parameters for load in bound.loads)
    if not subject.is_traced:
        yield "the forward pass uses every parameter, in the order that the model declares them"
    elif unread:
        yield f"the forward pass does not use {unread:,} of the parameters, so PopTorch drops them"
    if subject.is_traced and job.traced is None and config.micro_batch_size != micro_batch_of(bound):
        yield f"activations are those of the example inputs, though micro_batch_size is {config.micro_batch_size}"


def warnings_of(subject: Subject, bound: Bound) -> Iterator[str]:
    """Yield what the user should act on, apart from the verdict."""
    job = bound.job
    crowded = [ipu for ipu, load in enumerate(bound.loads) if 2 * load.bytes > bound.capacity]
    if crowded and bound.verdict != CANNOT_FIT:
        yield f"the bound is above half of SRAM on IPU {listed(crowded)}, which leaves little for what it leaves out"
    if subject.failure:
        yield f"the model could not be traced, so its declarations stand in and no activations count: {subject.failure}"
    if subject.own_seats is None:
        yield from (f"{found.message}; the bound is without it" for found in passed_over(subject, job))
    strays = stray_weights(subject, bound)
    if strays:
        _, parameter, home = strays[0]
        readers = listed([module or "the model" for module, name, _ in strays if name == parameter][:4])
        yield (
            f"{parameter} is on IPU {home} and is read on another by {readers}, which a pipeline refuses; "
            "--suggest keeps tied weights together"
        )
    weights = sum(bound.costs.whole(weight) for read in first_reads(bound.trace).values() for weight in read)
    if weights > _LARGEST_MESSAGE and not job.popart.get(_TO_FILE):
        yield (
            f"the weights take {weights / 2**30:.2f} GiB, and PopART cannot load more than 2 from memory; "
            f"set popart.{_TO_FILE}: <tempfile>"
        )
