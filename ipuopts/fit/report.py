"""A bound and its suggestion, as bars for a person or as plain data."""

from __future__ import annotations

import textwrap
from itertools import accumulate
from typing import Any, Mapping

from ipuopts.fit.bound import Bound
from ipuopts.fit.costs import Load, total
from ipuopts.fit.remarks import assumptions, left_out, warnings_of
from ipuopts.fit.suggest import Remedy, Suggestion
from ipuopts.fit.target import CANNOT_FIT, CHIP_NAMES
from ipuopts.model.placement import described, layer_blocks, split_key
from ipuopts.options.pipeline import LAYERS
from ipuopts.report.export import dump_yaml
from ipuopts.report.text import table
from ipuopts.sdk.hardware import rounded_up
from ipuopts.wording import counted, listed, printable

_MIB = 2**20
_BAR = 40
_MARKS = {"weights": "#", "accumulators": "=", "optimizer_state": "+", "activations": "~"}
_KEPT = {
    "stash": "each stage's inputs and checkpoints, for every micro batch in flight",
    "checkpoints": "the recomputation checkpoints",
    "gradient inputs": "what the gradients of products, convolutions and norms read, since nothing is recomputed",
    "nothing": "none that can be proved",
}


def as_data(bound: Bound, suggestion: Suggestion | None) -> dict[str, Any]:
    """Return what `--format json` prints."""
    target = bound.target
    return {
        "verdict": bound.verdict,
        "ipus": [{"ipu": ipu, **load._asdict(), "bytes": load.bytes} for ipu, load in enumerate(bound.loads)],
        "suggestion": suggestion and _suggestion_data(suggestion),
        "config": target.config.name,
        "mode": target.mode,
        "chip": CHIP_NAMES[target.chip],
        "sram_bytes": target.capacity,
        "parameters": bound.subject.outline.parameters(),
        "traced": bound.subject.is_traced,
        "warnings": list(warnings_of(bound)),
        "assumed": list(assumptions(bound)),
        "left_out": left_out(bound),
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


def as_text(bound: Bound, suggestion: Suggestion | None) -> str:
    """Return the bars, with what they rest on, the proposals and the verdict."""
    terms = {**bound.target.costs.describe(bound.subject.outline.tensors()), "activations": _KEPT[bound.kept]}
    legend = [(f"{_MARKS[term]} {term.replace('_', ' ')}", text) for term, text in terms.items()]
    sections = [
        _lines(_heading(bound)),
        _bars(bound),
        table(legend, "  "),
        _section("Assumed", list(assumptions(bound))),
        _section("Suggested", _proposals(bound, suggestion)) if suggestion else "",
        _lines(textwrap.wrap(_conclusion(bound), 110)),
    ]
    return "\n".join(filter(None, sections))


def _lines(lines: list[str]) -> str:
    return "".join(printable(line) + "\n" for line in lines)


def _section(title: str, lines: list[str]) -> str:
    return _lines([title, *("  " + line for line in lines)]) if lines else ""


def _mib(size: int) -> str:
    return f"{size / _MIB:.1f}"


def _share(size: int, bound: Bound) -> str:
    return f"{_mib(size)} MiB ({size / bound.target.capacity:.0%})"


def _heading(bound: Bound) -> list[str]:
    target, outline = bound.target, bound.subject.outline
    frozen = sum(tensor.elements for tensor in outline.tensors() if not tensor.is_trainable)
    model = f"{outline.parameters():,} parameters"
    if frozen:
        model += f", {frozen:,} of them frozen"
    if outline.block_lists and bound.is_placed and split_key(target.config) == LAYERS:
        model += f", with {described(layer_blocks(outline, target.config, target.layout))}"
    return [
        f"{target.config.name or 'The arguments'}, for {'training' if target.settings.training else 'inference'}",
        model,
        f"{counted(len(bound.loads), CHIP_NAMES[target.chip] + ' IPU')} in a replica, "
        f"with {target.capacity // _MIB} MiB of SRAM each",
    ]


def _work_shares(bound: Bound) -> list[str]:
    whole = total(bound.loads).multiply_adds
    return [f"{load.multiply_adds / whole:.0%}" if whole else "-" for load in bound.loads]


def _bars(bound: Bound) -> str:
    rows = [["IPU", "compute", "parameters", "weights", "accum.", "state", "activ.", "MiB", "SRAM"]]
    for ipu, (load, work) in enumerate(zip(bound.loads, _work_shares(bound))):
        sizes = map(_mib, (*(getattr(load, term) for term in _MARKS), load.bytes))
        rows.append([str(ipu), work, f"{load.parameters:,}", *sizes, f"{load.bytes / bound.target.capacity:.0%}"])
    widths = [max(map(len, column)) for column in zip(*rows)]
    bars = ["", *(_bar(load, bound.target.capacity, bound.fullest) for load in bound.loads)]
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


def _assignments(changes: Mapping[str, Any]) -> list[str]:
    """Return lines of YAML, to be pasted into the config. A module's name, such as "1.10", must stay text."""
    return ["  " + line for line in dump_yaml(dict(changes)).splitlines()]


def _proposals(bound: Bound, suggestion: Suggestion) -> list[str]:
    split, fewest = suggestion.split, suggestion.fewest_ipus
    if split is None:
        lines = ["the model cannot be cut into so many stages: it has too few modules, or they share their weights"]
    elif len(split.bound.target.layout.path) == 1:
        lines = ["one stage leaves nothing to split"]
    else:
        label = "best split" if split.is_exact else "best split found before the search was cut off"
        outcome = "as the config has it" if suggestion.is_current else split.bound.verdict
        work = f"compute {' '.join(_work_shares(split.bound))}, " if split.bound.busiest else ""
        lines = [
            f"{label}: {work}{_share(split.bound.fullest, bound)} on the fullest IPU, {outcome}",
            *_assignments(split.changes),
        ]
        if bound.subject.own_seats is not None and not suggestion.is_current:
            lines.append("  for prepare_model, in place of the model's own blocks")
    remedies = [("on the same IPUs", remedy) for remedy in suggestion.settings]
    if fewest:
        reserved = ""
        if rounded_up(fewest.ipus) != fewest.ipus:
            reserved = f" (PopTorch reserves {rounded_up(fewest.ipus)})"
        remedies.insert(0, (f"on {counted(fewest.ipus, 'IPU')} a replica{reserved}, the fewest", fewest))
    for label, remedy in remedies:
        lines += [f"under the bound {label}: {_share(remedy.fullest, bound)}", *_assignments(remedy.changes)]
    if bound.verdict == CANNOT_FIT and not remedies:
        lines.append("no other IPU count or tensor location was found that brings it under the bound")
    return lines


def _conclusion(bound: Bound) -> str:
    ipu = [load.bytes for load in bound.loads].index(bound.fullest)
    need = f"{bound.verdict}: IPU {ipu} needs at least {_share(bound.fullest, bound)}"
    rest = listed(left_out(bound))
    if bound.verdict == CANNOT_FIT:
        return f"{need}, before {rest}."
    return f"{need}. That leaves out {rest}, so only a compile can tell whether the rest is enough."
