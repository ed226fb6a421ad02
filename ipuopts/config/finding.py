"""Find the IPU configs in a folder or in a file, among those of other tools.

A file in a folder is an IPU config if it gives an IPU option, or tries to, and is not plainly another tool's.
"""

from __future__ import annotations

import os
import re
from typing import Iterator

from ipuopts.config import Config
from ipuopts.config.documents import NO_HYDRA, Document, no_options
from ipuopts.config.loading import Entry, Loader
from ipuopts.diagnostics import ERROR, ConfigError, Diagnostic, errors_in
from ipuopts.options import option_of
from ipuopts.options.names import named_by
from ipuopts.options.schema.option import FACT
from ipuopts.sources.evidence import is_common, is_ipu_only, says_ipu, says_only_ipu
from ipuopts.sources.files import SUFFIXES
from ipuopts.sources.guesses import NESTED, OTHER_SPELLING, options_lost
from ipuopts.sources.layer import Layer
from ipuopts.sources.text import bare_text, keys_in_file
from ipuopts.sources.unread import MOST_KEYS_GUESSED

_SKIPPED_FOLDERS = ("node_modules", "__pycache__", "site-packages")
_START = 65536
_ANY_SCRIPTS = ("version", "data", "mode", "ignore", "run_dir", "seed", "unset", "key_map")
# Tools whose files have `replicas`, accumulation or `extends` too, and what gives each away.
_OTHER_TOOLS = {
    "Kubernetes": rb"\bapiVersion[\"']?:|\{\{-? *\.Values\b|\b(?:imagePullSecrets|nodeSelector|pullPolicy):"
    rb"|\bimage:[\s{]+(?:repository|registry):",
    "DeepSpeed": rb"\b(?:zero_optimization|train_micro_batch_size_per_gpu|deepspeed_config)[\"']?:",
    "GitLab CI": rb"(?s)\A(?=.*\bscript:).*\bextends: *\[?[\"']?\.\w[\w-]*(?![\w./-])",
    "a CPU, GPU or TPU": rb"\baccelerator[\"']?:[\s{]*(?:[\"']?type[\"']?: *)?[\"']?(?:[cgt]pu|cuda)\b"
    rb"|\baccelerator:[ \t]*\r?\n(?:[ \t].*\n)*?[ \t]+type: *[\"']?[cgt]pu\b",
}


class Unrelated(Exception):
    """A file in a folder that is no IPU config. The text says why."""


def files_in(folder: str) -> Iterator[str]:
    """Yield the files that may be configs, outside hidden folders and installed packages."""
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _SKIPPED_FOLDERS)
        if "pyvenv.cfg" in files:
            folders.clear()
        for name in sorted(files):
            path = os.path.join(parent, name)
            if name.lower().endswith(SUFFIXES) and not name.startswith(".") and os.path.isfile(path):
                yield path


def configs_named(loader: Loader, reference: str | os.PathLike[str]) -> list[Config]:
    """Return the entry that a reference names, or else each config of its file. Raises if it has no IPU option."""
    document, name = loader.open(reference)
    if document.preset:
        return [loader.entry(document, document.pick(name, document.origin)).config]
    entries = {one: loader.entry(document, one) for one in (document.entries if name is None else [name])}
    if not any(_gives_an_ipu_option(entry.own) for entry in entries.values()):
        tool = _other_tool_of(document.path) if os.path.isfile(document.path) else None
        if tool or not any(_gives_anything(loader.entry(document, one).own) for one in document.entries):
            raise ConfigError([no_options(document, name, ERROR, tool)])
    return _configs_among(entries, document) if name is None else [entries[name].config]


def configs_found(loader: Loader, path: str) -> list[Config]:
    """Return the configs of a file that was found in a folder. Raises `Unrelated` if it is another tool's."""
    keys, tool = keys_in_file(path), _other_tool_of(path)
    is_surely_ours = any(map(is_ipu_only, keys))
    if tool or (len(keys) > MOST_KEYS_GUESSED and not is_surely_ours):  # a vocabulary has every word in it
        raise Unrelated(f"for {tool}" if tool else "no IPU option")
    # In JSON, `extends` is also how tsconfig.json and its like build on each other.
    extends = "extends" in keys and not path.endswith((".json", ".jsonc"))
    may_be_ours = extends or not all(map(is_common, keys)) or any(map(says_only_ipu, keys))
    try:
        document, _ = loader.open(path)
    except ConfigError as error:
        if may_be_ours or error.diagnostics[0].rule in (NO_HYDRA, "source-not-found"):
            raise
        raise Unrelated("no IPU option") from None
    entries = {name: loader.entry(document, name) for name in document.entries}
    errors = [problem for entry in entries.values() for problem in errors_in(entry.own.problems)]
    is_incomplete = any(problem.key in ("extends", "defaults") for problem in errors)
    tries = (errors and is_surely_ours) or (is_incomplete and may_be_ours) or _tries_an_ipu_option(errors)
    if tries or any(_gives_an_ipu_option(entry.own) for entry in entries.values()):
        return _configs_among(entries, document)
    raise Unrelated("no IPU option")


def _configs_among(entries: dict[str | None, Entry], document: Document) -> list[Config]:
    """Return the entries with IPU options or kin, and those with a key of theirs. `log: {level: 1}` is no config."""
    if len(entries) == 1:
        return [entry.config for entry in entries.values()]
    holders = [name for name, (_, own) in entries.items() if _gives_an_ipu_option(own) or errors_in(own.problems)]
    holders += [name for name in entries if name in document.bases or "extends" in document.entries[name]]
    keys = {key for name in holders for key in document.entries[name]}
    return [
        entry.config for name, entry in entries.items() if not holders or not keys.isdisjoint(document.entries[name])
    ]


def _gives_an_ipu_option(layer: Layer) -> bool:
    """Say whether a config has what one for a GPU would not have, as it has `lr`, `seed` or `batch_size`."""
    for key, origin in layer.origins.items():
        option, spelling = option_of(key), named_by(origin.spelling)
        if option.role != FACT and option.name not in _ANY_SCRIPTS and not (spelling and spelling.is_weak):
            return True
    return layer.values.get("data") == "synthetic"


def _gives_anything(layer: Layer) -> bool:
    """A named file may be about less than the IPU, but any script's file has `lr` and `batch_size`."""
    keys = [key for key in layer.values if key not in ("data", "lr") and layer.origins[key].spelling != "batch_size"]
    return bool(keys) or any(problem.key != "version" for problem in errors_in(layer.problems))


def _tries_an_ipu_option(errors: list[Diagnostic]) -> bool:
    """A mistake in an IPU option counts, as do two that went unread. One nested `replicas` may be any tool's."""
    about = {problem: key for problem in errors for key in options_lost(problem)[:1] if not is_common(key)}
    return len(set(about.values())) > 1 or any(problem.rule not in (NESTED, OTHER_SPELLING) for problem in about)


def _other_tool_of(path: str) -> str | None:
    """Return what a file is plainly meant for, if that is not the IPU and no key in it says otherwise."""
    start = bare_text(path, _START)
    tool = next((name for name, mark in _OTHER_TOOLS.items() if re.search(mark, start)), None)
    if tool is None or re.search(rb"(?i)\baccelerator\W+(?:type\W+)?ipu\b", start):
        return None
    keys = keys_in_file(path)
    may_get_options = any(says_ipu(key) or key in ("extends", "defaults", "key_map") for key in keys)
    # In GitLab's files, a job may be named for the IPU.
    return None if any(map(is_ipu_only, keys)) or (may_get_options and tool != "GitLab CI") else tool
