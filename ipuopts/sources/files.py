"""From a file to its tree, by its syntax: YAML or JSON, TOML, or a call on each line."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from ipuopts.diagnostics import ConfigError, Diagnostic, Origin
from ipuopts.sources.text import ReadBytes, read_text
from ipuopts.sources.yaml_tree import Tree, parse_yaml
from ipuopts.wording import shown

CALLS = "poptorch_calls"
_PROGRAM_SUFFIXES = (".py", ".ipynb")
_YAML_SUFFIXES = (".yaml", ".yml", ".json", ".jsonc")
SUFFIXES = (*_YAML_SUFFIXES, ".toml", ".config")


class Sheet(NamedTuple):
    """A map of keys, and where it stands."""

    content: Mapping[Any, Any]
    origin: Origin
    problems: tuple[Diagnostic, ...] = ()
    """What was noticed while its file was parsed."""


def parse_file(origin: Origin, read_bytes: ReadBytes | None = None, dialect: str | None = None) -> Tree:
    """Return a file's tree, whose root is a map, or else the text of calls. `dialect` is the one asked for, if any."""
    path = str(origin.file)
    text = read_text(path, read_bytes)
    is_toml = path.lower().endswith(".toml")
    if dialect == CALLS or (dialect is None and not is_toml and _is_call_per_line(text, path)):
        return Tree(text)
    if dialect is None and path.endswith(_PROGRAM_SUFFIXES):
        fix = f"name the config that it reads, or check the program itself: ipuopts trace {path}"
        raise ConfigError.at(origin, "no-ipu-options", "this is a program, and not a config", fix=fix)
    if is_toml:
        from ipuopts.sources.toml_tree import parse_toml
    tree = parse_toml(text, origin) if is_toml else parse_yaml(text, origin)
    place = origin.replace(line=1, column=1).at(tree.root)
    if tree.root is None:
        raise ConfigError.at(place, "no-ipu-options", "the file is empty, so it holds no IPU option")
    if not isinstance(tree.root, Mapping):
        message = f"the file holds no IPU option: expected a map of keys to values, not {shown(tree.root)}"
        raise ConfigError.at(place, "no-ipu-options", message, fix="write one `key: value` a line")
    return tree


def _is_call_per_line(text: str, path: str) -> bool:
    """Say whether the first statement of a file is a call or an assignment, which no YAML config starts with."""
    lines = (line.strip() for line in text[:65536].split("\n"))
    first = next((line for line in lines if line and not line.startswith("#")), "")
    name, sign, _ = first.partition("(" if "(" in first.partition("=")[0] else "=")
    is_statement = bool(sign) and name.strip().replace(".", "_").isidentifier()
    return is_statement and (sign == "(" or not path.endswith(_YAML_SUFFIXES))


def open_linked(name: str, named_at: Origin) -> Sheet | None:
    """Return the file that another tool's config names, such as a trainer's `ipu_config_name`, if it is there.

    Its tool looks from the folder that it is started in. That is taken to be the config's folder, the nearest one
    above it that has the file, or else the current one.
    """
    from pathlib import Path

    folders = Path(os.path.abspath(named_at.file)).parents if named_at.file else ()
    for folder in (*map(str, folders), ""):
        path = os.path.join(folder, name)
        if os.path.isfile(path):
            origin = Origin("file", path if os.path.isabs(named_at.file or name) else os.path.relpath(path))
            tree: Any = parse_file(origin, dialect="native")
            return Sheet(tree.root, origin.at(tree.root), tuple(tree.problems))
    return None
