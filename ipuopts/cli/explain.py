"""Explain an option, a PopART key, a rule or the outcome of a compile. With no name, list them.

ipuopts explain gradient_accumulation
ipuopts explain popart.outlineThreshold
ipuopts explain pipeline-accumulation-too-small
ipuopts explain out-of-memory
ipuopts explain slow"""

from __future__ import annotations

import argparse
import sys
import textwrap

from ipuopts.cli.common import FINE
from ipuopts.compile.levers import every_lever
from ipuopts.compile.results import MEANINGS
from ipuopts.options import OPTIONS, SPELLINGS
from ipuopts.options.maps import POPART
from ipuopts.options.names import spelled
from ipuopts.report.reference import explain_option, explain_rule
from ipuopts.report.text import table
from ipuopts.rules.every import RULES
from ipuopts.rules.rule import NEEDS
from ipuopts.sdk.popart_keys import KEYS
from ipuopts.wording import shown, suggestion

_SLOW = "slow"
_SPEED_LEVERS = (
    ("gradient_accumulation", "raise it in a training pipeline, which fills and flushes for each weight update"),
    ("device_iterations", "raise it, so that the host calls less often; in inference it also fills the pipeline"),
    ("layers_per_ipu", "even out the stages, since the busiest IPU sets the pace; `fit --suggest` proposes a split"),
    ("execution: pipelined", "under sharded execution the IPUs take turns"),
    ("precision: 16.16", "float16 products are faster and tensors half the size; set enable_stochastic_rounding too"),
    ("half_partial: true", "faster products, at some cost in accuracy"),
    ("micro_batch_size", "raise it while it fits; lower the accumulation to keep the global batch"),
    ("available_memory_proportion", "raise it while it fits, so that products take fewer steps"),
    ("offload_optimizer: false", "state on chip saves a transfer in each update; enable_optimizer_rts makes room"),
    ("recompute_mode", "recompute less while it fits: what is recomputed runs twice"),
    ("replicas", "use the IPUs that are left"),
    ("output_mode: final", "return less to the host"),
    ("synthetic_data: true", "a test: if it is much faster, the host or the loader is the limit"),
    ("buffering_depth, num_io_tiles", "have the next inputs copied while the IPU computes"),
    ("model_cache_path", "skip the compile on the next start"),
)


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name", nargs="?", metavar="NAME", help="an option, an alias, a PopART key, a rule or an outcome"
    )


def run(args: argparse.Namespace) -> int:
    name = (args.name or "").strip("[]")
    text = _explained(name) if name else _index()
    if text is None:
        hint = suggestion(name, [_SLOW, *SPELLINGS, *RULES, *NEEDS, *MEANINGS, *KEYS])
        args.parser.error(f"{shown(name)} is no option or rule{hint or '; `ipuopts explain` lists them'}")
    sys.stdout.write(str(text))
    return FINE


def _explained(name: str) -> str | None:
    key = name[len("popart.") :] if name.startswith("popart.") else name
    if name == _SLOW:
        return _slow()
    for rule in RULES.values():
        if name in (rule.id, *rule.formerly):
            return explain_rule(rule)
    if name in MEANINGS:
        return _outcome(name)
    if name in NEEDS:
        return f"{name}\n\nA static check cannot find this. It needs {NEEDS[name]}\n"
    if spelled(name) in SPELLINGS:
        option = SPELLINGS[spelled(name)][0]
        return explain_option(option) + (_group("Keys", list(KEYS)) if option.name == "popart" else "")
    return _popart_key(key) if key in KEYS else None


def _outcome(name: str) -> str:
    text = f"{name} (an outcome of `compile` and `diagnose`)\n\n{textwrap.fill(MEANINGS[name], 100)}\n"
    if every_lever(name):
        text += "\nWhat can help, with what costs the least speed first:\n"
        text += table([(str(lever), lever.effect) for lever in every_lever(name)], indent="  ")
        text += "\n`ipuopts diagnose LOG SOURCE` lists only those that suit your job, with values.\n"
    return text


def _slow() -> str:
    return (
        f"{_SLOW} (a job that runs, with too few samples a second)\n\n"
        "`ipuopts show` gives the share of time that a pipeline's stages work. `ipuopts fit` gives their balance,\n"
        "and a ceiling on samples a second. Change one thing at a time, and measure it on an IPU.\n\n"
        f"What can help:\n{table(_SPEED_LEVERS, indent='  ')}"
    )


def _popart_key(key: str) -> str:
    kind = POPART.kind_of(key)
    lines = [f"popart.{key}", "", f"Takes: {kind.expected}"]
    if KEYS[key].default is not None:
        lines.append(f"Default: {shown(kind.from_sdk(KEYS[key].default))}")
    lines += [f"Also set by: {option.name}" for option in OPTIONS.values() if f"popart.{key}" in option.replaces]
    return "\n".join(lines) + "\n"


def _group(title: str, names: list[str]) -> str:
    text = textwrap.fill(", ".join(names), 100, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)
    return f"\n{title}\n{text}\n"


def _index() -> str:
    topics: dict[str, list[str]] = {}
    for option in OPTIONS.values():
        topics.setdefault(option.topic, []).append(option.name)
    groups = [_group(topic, names) for topic, names in topics.items()]
    groups += [
        _group("Rules", sorted(RULES)),
        _group("Outcomes of a compile", list(MEANINGS)),
        _group("Speed", [_SLOW]),
    ]
    return "".join(groups).lstrip()
