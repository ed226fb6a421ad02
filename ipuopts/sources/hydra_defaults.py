"""Hydra's defaults list: the files that a config is composed of, in the order in which Hydra merges them.

defaults:
  - machine        # machine.yaml, at the top level
  - ipu: pod16     # ipu/pod16.yaml, under the key `ipu`
  - _self_         # this file; last, if it is not named
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Iterator, NamedTuple

from ipuopts.diagnostics import WARNING, ConfigError, Diagnostic, Origin
from ipuopts.options.evidence import says_ipu
from ipuopts.options.schema.nodes import is_null, table_like
from ipuopts.sources.presets import preset_path
from ipuopts.sources.text import ReadBytes, read_text
from ipuopts.sources.tree import Sheet
from ipuopts.sources.unread import as_unread
from ipuopts.sources.yaml_tree import parse_yaml
from ipuopts.wording import shown

_MOST_FILES = 256
_SELF = "_self_"


class _Default(NamedTuple):
    """One item of the list."""

    group: str
    name: str
    package: str | None
    """What follows an `@`."""
    keywords: tuple[str, ...]
    """`optional` or `override`."""
    node: object


def compose(content: Mapping[Any, Any], origin: Origin, read_bytes: ReadBytes | None = None) -> list[Sheet]:
    """Return a file's own map among those that its defaults list names, each under its package. Later ones win."""
    return _Composer(read_bytes).expand(Sheet(content, origin), (), ())


class _Composer:
    def __init__(self, read_bytes: ReadBytes | None) -> None:
        self._read_bytes = read_bytes
        self._chosen: dict[str, str] = {}  # for each group that an `override` names, its option
        self._opened = 0

    def expand(self, sheet: Sheet, package: tuple[str, ...], within: tuple[str, ...]) -> list[Sheet]:
        defaults = list(_defaults_in(sheet.content.get("defaults")))
        for default in defaults:
            if "override" in default.keywords:
                self._chosen.setdefault(default.group.strip("/"), default.name)
        is_hydras = any(default.group or default.name == _SELF for default in defaults)
        sheets: list[Sheet] = []
        problems, own_position = list(sheet.problems), None
        for default in defaults:
            if default.name == _SELF:
                own_position = len(sheets)
            elif "override" not in default.keywords and not default.group.lstrip("/").startswith("hydra/"):
                try:
                    sheets += self._include(default, sheet.origin, package, within)
                except ConfigError as error:
                    found = _not_included(default, sheet.origin, error.diagnostics[0])
                    problems.append(as_unread(found) if is_hydras else found)
        own = Sheet(_under(package, sheet.content), sheet.origin, tuple(problems))
        sheets.insert(len(sheets) if own_position is None else own_position, own)
        return sheets

    def _include(
        self, default: _Default, origin: Origin, package: tuple[str, ...], within: tuple[str, ...]
    ) -> list[Sheet]:
        name = self._chosen.get(default.group.strip("/"), default.name)
        if not name:
            return []
        reference = f"{default.group}/{name}" if default.group else name
        path = _find(reference, str(origin.file))
        if path is None and says_ipu(default.group) and preset_path(name.partition(":")[0]):  # ipuopts.hydra's group
            content = _under(_package_of(default, package, None), table_like({"extends": name}, default.node))
            return [Sheet(content, origin)]
        if path is None:
            if "optional" in default.keywords:
                return []
            raise ConfigError.at(origin, "source-not-found", f"there is no file {shown(reference + '.yaml')}")
        self._opened += 1
        if os.path.realpath(path) in within or self._opened > _MOST_FILES:
            raise ConfigError.at(
                origin, "circular-reference", f"it leads back to itself, or to over {_MOST_FILES} files"
            )
        text, place = read_text(path, self._read_bytes), Origin("file", path)
        tree = parse_yaml(text, place)
        if not isinstance(tree.root, Mapping):
            return []
        header = re.search(r"^#\s*@package\s+(\S+)", text[:4096], re.MULTILINE)
        sheet = Sheet(tree.root, place.at(tree.root), tuple(tree.problems))
        inner_package = _package_of(default, package, header[1] if header else None)
        return self.expand(sheet, inner_package, (*within, os.path.realpath(path)))


def _defaults_in(items: object) -> Iterator[_Default]:
    for item in items if isinstance(items, list) else ():
        if isinstance(item, str):
            reference, at, package = item.partition("@")
            group, _, name = reference.rpartition("/")
            yield _Default(group, "/" + name if reference == "/" + name else name, package if at else None, (), item)
        for key, choice in item.items() if isinstance(item, Mapping) else ():
            *keywords, last = str(key).split() or [""]
            group, at, package = last.partition("@")
            for name in choice if isinstance(choice, list) else [choice]:
                if isinstance(name, str):
                    yield _Default(group, "" if is_null(name) else name, package if at else None, tuple(keywords), name)


def _find(reference: str, named_in: str) -> str | None:
    """Hydra looks beside the file. A leading slash means its config folder, which is that one or one above it."""
    folder = os.path.dirname(named_in)
    levels = len(Path(os.path.abspath(named_in)).parents) if reference.startswith("/") else 1
    for level in range(levels):
        stem = os.path.join(folder, *[os.pardir] * level, reference.lstrip("/"))
        for path in (stem + ".yaml", stem + ".yml", stem):
            if os.path.isfile(path):
                return os.path.normpath(path) if level else path
    return None


def _package_of(default: _Default, parent: tuple[str, ...], header: str | None) -> tuple[str, ...]:
    """Return the keys under which a file's content goes: by its `@`, else its header, else its group."""
    group = tuple(part for part in default.group.split("/") if part)
    if default.package is None and header in (None, "_group_"):
        return (*parent, *group)
    parts = (header if default.package is None else default.package) or ""
    start = () if default.package is None or parts.startswith("_global_") else parent
    named = {"_global_": (), "_here_": (), "": (), "_group_": group}
    return (*start, *(key for part in parts.split(".") for key in named.get(part, (part,))))


def _under(package: tuple[str, ...], content: Mapping[Any, Any]) -> Mapping[Any, Any]:
    for key in reversed(package):
        content = table_like({key: content}, content)
    return content


def _not_included(default: _Default, origin: Origin, cause: Diagnostic) -> Diagnostic:
    name = f"{default.group}: {default.name}" if default.group else default.name
    where = f" ({cause.place})" if cause.file != origin.file else ""
    message = f"defaults names {shown(name)}, which went unread: {cause.message}{where}"
    fix = "check the composed config that `--cfg job` prints, or add ignore: [unread-defaults] if that holds no option"
    return Diagnostic.at(origin.at(default.node), "unread-defaults", WARNING, message, "defaults", fix)
