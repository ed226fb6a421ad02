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
from typing import Any, Iterator, NamedTuple, Sequence, Tuple

from ipuopts.diagnostics import WARNING, ConfigError, Diagnostic, Origin
from ipuopts.options.evidence import says_ipu
from ipuopts.options.schema.nodes import NODES, is_null, table_like
from ipuopts.sources.presets import preset_path
from ipuopts.sources.text import ReadBytes, read_text
from ipuopts.sources.tree import Sheet
from ipuopts.sources.unread import as_unread
from ipuopts.sources.yaml_tree import parse_yaml
from ipuopts.wording import shown

_MOST_FILES = 256
_SELF = "_self_"
_HEADER = re.compile(r"(?:[ \t]*(?:#.*)?\n)*?[ \t]*#[ \t]*@package[ \t]+(\S+)")  # among the first comments only
# What an `override` names: a group, and the package that it goes under.
_Slot = Tuple[Tuple[str, ...], Tuple[str, ...]]


class _Default(NamedTuple):
    """One item of the list."""

    group: str
    name: str
    package: str | None
    """What follows an `@`."""
    keywords: tuple[str, ...]
    """`optional` or `override`."""
    node: object


class _Parent(NamedTuple):
    """Where the file that holds a defaults list stands."""

    group: tuple[str, ...] = ()
    package: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    """The real paths of the files that led to it."""

    def group_of(self, default: _Default) -> tuple[str, ...]:
        start = () if (default.group or default.name).startswith("/") else self.group
        return (*start, *filter(None, default.group.split("/")))

    def slot_of(self, default: _Default) -> _Slot:
        return self.group_of(default), _package_of(default, self.package, None)


def compose(content: Mapping[Any, Any], origin: Origin, read_bytes: ReadBytes | None = None) -> list[Sheet]:
    """Return a file's own map among those that its defaults list names, each under its package. Later ones win."""
    return _Composer(read_bytes).expand(Sheet(content, origin), _Parent())


def merged(sheets: Sequence[Sheet]) -> Mapping[Any, Any]:
    """Return the one map that Hydra makes of these. Each of its nodes knows the file that it stands in."""
    result: Any = {}
    for sheet in sheets:
        _mark(sheet.content, str(sheet.origin.file), set())
        result = _merge(result, sheet.content, {})
    return table_like(result, result)


def _mark(node: object, file: str, seen: set[int]) -> None:
    if isinstance(node, NODES) and id(node) not in seen:
        seen.add(id(node))
        node.file = file
        children = [*node, *node.values()] if isinstance(node, dict) else node if isinstance(node, list) else ()
        for child in children:
            _mark(child, file, seen)


def _merge(earlier: object, later: object, done: dict[tuple[int, int], object]) -> object:
    """Merge as OmegaConf does: maps by key, `???` leaves the earlier value, and all else, even null, replaces it."""
    if not (isinstance(earlier, Mapping) and isinstance(later, Mapping)):
        return earlier if later == "???" else later
    pair = id(earlier), id(later)  # aliases repeat them
    if pair not in done:
        items = {key: raw for key, raw in earlier.items() if key not in later}
        items.update({key: _merge(earlier[key], raw, done) if key in earlier else raw for key, raw in later.items()})
        done[pair] = table_like(items, later)
    return done[pair]


class _Composer:
    def __init__(self, read_bytes: ReadBytes | None) -> None:
        self._read_bytes = read_bytes
        self._chosen: dict[_Slot, str] = {}  # the option that an `override` names
        self._filled: set[_Slot] = set()
        self._opened = 0

    def expand(self, sheet: Sheet, parent: _Parent) -> list[Sheet]:
        """Go through the list backwards, as Hydra does, so that a later file's `override` reaches earlier items."""
        defaults = [one for one in _defaults_in(sheet.content.get("defaults")) if not _is_for_hydra(one)]
        overrides = [one for one in defaults if "override" in one.keywords]
        for default in reversed(overrides):
            self._chosen.setdefault(parent.slot_of(default), default.name)
        is_hydras = any(default.group or default.name == _SELF for default in defaults)
        problems = list(sheet.problems)

        def included(default: _Default) -> list[Sheet]:
            try:
                return self._include(default, sheet.origin, parent)
            except ConfigError as error:
                found = _not_included(default, sheet.origin, error.diagnostics[0])
                problems.append(as_unread(found) if is_hydras else found)
                return []

        before: list[Sheet] = []
        after: list[Sheet] = []
        for default in reversed(defaults):
            if default.name == _SELF:
                before, after = [], before + after
            elif default not in overrides:
                before = included(default) + before
        # An experiment's file, read alone, overrides the choices of a main file that is not here.
        for default in () if parent.files else overrides:
            if parent.slot_of(default) not in self._filled:
                before = included(default) + before
        return [*before, Sheet(_under(parent.package, sheet.content), sheet.origin, tuple(problems)), *after]

    def _include(self, default: _Default, origin: Origin, parent: _Parent) -> list[Sheet]:
        slot = parent.slot_of(default)
        self._filled.add(slot)
        name = self._chosen.get(slot, default.name) if default.group else default.name
        if not name:
            return []
        reference = f"{default.group}/{name}" if default.group else name
        path = _find(reference, str(origin.file))
        if path is None and says_ipu(default.group) and preset_path(name.partition(":")[0]):  # ipuopts.hydra's group
            content = table_like({"extends": name}, default.node)
            return [Sheet(_under(_package_of(default, parent.package, None), content), origin)]
        if path is None:
            if "optional" in default.keywords:
                return []
            cause = "no option is chosen" if name == "???" else f"there is no file {shown(reference + '.yaml')}"
            raise ConfigError.at(origin, "source-not-found", cause)
        self._opened += 1
        if os.path.realpath(path) in parent.files or self._opened > _MOST_FILES:
            raise ConfigError.at(
                origin, "circular-reference", f"it leads back to itself, or to over {_MOST_FILES} files"
            )
        text, place = read_text(path, self._read_bytes), Origin("file", path)
        tree = parse_yaml(text, place)
        if not isinstance(tree.root, Mapping):
            return []
        header = _HEADER.match(text[:4096])
        sheet = Sheet(tree.root, place.at(tree.root), tuple(tree.problems))
        package = _package_of(default, parent.package, header[1] if header else None)
        return self.expand(sheet, _Parent(parent.group_of(default), package, (*parent.files, os.path.realpath(path))))


def _is_for_hydra(default: _Default) -> bool:
    return default.group.lstrip("/").startswith("hydra/")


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
