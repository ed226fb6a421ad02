"""Find the IPU configs in a folder or in a file, among those of other tools."""

from __future__ import annotations

import os
import re
from typing import Iterator

from ipuopts.config import Config
from ipuopts.config.documents import NO_HYDRA, Document
from ipuopts.config.loading import Entry, Loader, no_options
from ipuopts.diagnostics import ERROR, ConfigError, errors_in
from ipuopts.options.names import named_by
from ipuopts.options.schema.option import FACT
from ipuopts.sources.evidence import is_common, is_ipu_only, keys_in_file, says_ipu, says_only_ipu
from ipuopts.sources.files import SUFFIXES
from ipuopts.sources.guesses import NESTED, OTHER_SPELLING, guess_of, options_lost
from ipuopts.sources.layer import SECTION, Layer
from ipuopts.sources.unread import MOST_KEYS_GUESSED

_SKIPPED_FOLDERS = ("node_modules", "__pycache__", "site-packages")
_START = 65536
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
    entries = {one: loader.entry(document, one) for one in document.entries}
    if not any(_gives_an_ipu_option(entry.own) for entry in entries.values()):
        tool = _other_tool_of(document.path) if os.path.isfile(document.path) else None
        if tool or not any(_holds_anything(entry.own) for entry in entries.values()):
            raise ConfigError([no_options(document, name, ERROR, tool)])
    return _configs_among(entries, document) if name is None else [entries[name].config]


def configs_found(loader: Loader, path: str) -> list[Config]:
    """Return the configs of a file that was found in a folder. Raises `Unrelated` if it is another tool's."""
    if not os.access(path, os.R_OK):
        return configs_named(loader, path)  # which says so
    keys, tool = keys_in_file(path), _other_tool_of(path)
    if tool:
        raise Unrelated(f"for {tool}")
    if len(keys) > MOST_KEYS_GUESSED and not any(map(is_ipu_only, keys)):  # a vocabulary has every word in it
        raise Unrelated("no IPU option")
    try:
        document, _ = loader.open(path)
    except ConfigError as error:
        if _may_be_ours(keys, path) or error.diagnostics[0].rule == NO_HYDRA:
            raise
        raise Unrelated("no IPU option") from None
    entries = {name: loader.entry(document, name) for name in document.entries}
    is_uncomposed = any(problem.rule == "unread-defaults" for problem in document.problems)
    if any(_is_for_the_ipu(entry.own, path) for entry in entries.values()) or (
        is_uncomposed and _may_be_ours(keys, path)
    ):
        return _configs_among(entries, document)
    raise Unrelated("no IPU option")


def _may_be_ours(keys: set[str], path: str) -> bool:
    """Judge by its keys alone a file that could not be read."""
    return any(not is_common(key) or says_only_ipu(key) for key in keys) or ("extends" in keys and not _is_json(path))


def _configs_among(entries: dict[str | None, Entry], document: Document) -> list[Config]:
    """Return the entries with IPU options, and those that are like one of them. `log: {level: 1}` is no config."""
    holders = [name for name, entry in entries.items() if _is_for_the_ipu(entry.own, document.path)]
    if len(entries) == 1 or not holders:
        return [entry.config for entry in entries.values()]
    keys = {key for name in holders for key in document.entries[name]}
    alike = [
        name for name in entries if not keys.isdisjoint(document.entries[name]) or errors_in(entries[name].own.problems)
    ]
    return [entry.config for name, entry in entries.items() if name in alike]


def _is_ipu_option(key: str) -> bool:
    """Say whether a flat key is one that a config for a GPU would not have, as it has `lr`, `seed` or `data`."""
    named = named_by(key[len(SECTION) :] if key.startswith(SECTION) else key)
    if named is None or named.option.role == FACT:
        return False
    return named.option.name not in ("version", "data", "mode", "ignore", "run_dir", "seed", "unset", "key_map")


def _gives_an_ipu_option(layer: Layer) -> bool:
    keys = [key for key, origin in layer.origins.items() if not _is_weak(origin.spelling)]
    return any(map(_is_ipu_option, keys)) or layer.values.get("data") == "synthetic"


def _is_weak(spelling: str | None) -> bool:
    named = named_by(spelling)
    return named is not None and named.is_weak


def _holds_anything(layer: Layer) -> bool:
    """A named file may be about less than the IPU, but any script's file has `lr` and `batch_size`."""
    keys = [key for key in layer.values if key not in ("data", "lr") and layer.origins[key].spelling != "batch_size"]
    return bool(keys) or any(problem.key != "version" for problem in errors_in(layer.problems))


def _is_for_the_ipu(layer: Layer, path: str) -> bool:
    """Say whether a config gives an IPU option, or tries to. One nested `replicas` may be any tool's."""
    if _gives_an_ipu_option(layer):
        return True
    problems = errors_in(layer.problems)
    unread = [str(one.key).rpartition(".")[2] for one in problems if one.rule in (NESTED, OTHER_SPELLING)]
    shared = [name for name in unread if not is_common(name)]
    if len(shared) > 1 or any(map(is_ipu_only, shared)) or any(guess_of(name) is None for name in unread):
        return True  # a key that is like no option went unread only for the calls or the file that it holds
    faulted = [key for one in problems if one.rule not in (NESTED, OTHER_SPELLING) for key in options_lost(one)[:1]]
    is_about_a_call = any(one.key is None for one in problems)
    return is_about_a_call or not all(map(is_common, faulted)) or ("extends" in faulted and not _is_json(path))


def _is_json(path: str) -> bool:
    """In JSON, `extends` is also how tsconfig.json and its like build on each other."""
    return path.endswith((".json", ".jsonc"))


def _other_tool_of(path: str) -> str | None:
    """Return what a file is plainly meant for, if that is not the IPU and no key in it says otherwise."""
    with open(path, "rb") as file:
        start = re.sub(rb"(?<!\S)#.*", b"", file.read(_START).replace(b"\0", b""))
    tool = next((name for name, mark in _OTHER_TOOLS.items() if re.search(mark, start)), None)
    if tool is None or re.search(rb"(?i)\baccelerator\W+(?:type\W+)?ipu\b", start):
        return None
    keys = keys_in_file(path)
    may_get_options = any(says_ipu(key) or key in ("extends", "defaults", "key_map") for key in keys)
    # In GitLab's files, a job may be named for the IPU.
    return None if any(map(is_ipu_only, keys)) or (may_get_options and tool != "GitLab CI") else tool
