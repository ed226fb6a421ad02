"""TOML text as a tree of positioned values. The parser gives no positions, so they are looked up in the text."""

from __future__ import annotations

import importlib
import re
import sys
from typing import Any

from ipuopts.diagnostics import ConfigError, Origin
from ipuopts.options.schema.nodes import Plain, Scalar, Sequence, Table
from ipuopts.sources.yaml_limits import MOST_DEPTH, MOST_WRITTEN, TOO_DEEP
from ipuopts.sources.yaml_tree import Tree

_KEY = r"""(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')"""
_DOTTED = rf"{_KEY}(?:[ \t]*\.[ \t]*{_KEY})*"
# The parser's memory grows with the square of a key's parts, so such a key must not reach it.
_TOO_MANY_PARTS = re.compile(rf"(?:^|[\[{{,])[ \t]*(?:{_KEY}[ \t]*\.[ \t]*){{{MOST_DEPTH + 1}}}", re.MULTILINE)
_TOKEN = re.compile(
    rf"""^[ \t]*(?P<brackets>\[\[?)[ \t]*(?P<header>{_DOTTED})[ \t]*\]\]?[ \t]*(?:\#.*)?$
    | (?:^|(?<=[{{,]))[ \t]*(?P<key>{_DOTTED})[ \t]*=[ \t]*
    | \"\"\"(?s:.*?)\"\"\" | \'\'\'(?s:.*?)\'\'\' | "(?:[^"\\\n]|\\.)*" | '[^'\n]*' | \#.*
    | (?P<opens>[\[{{]) | (?P<closes>[\]}}])""",
    re.MULTILINE | re.VERBOSE,
)


def parse_toml(text: str, origin: Origin) -> Tree:
    """Return the values of a TOML text. Raises `ConfigError` for a fault of syntax, or if there is no parser."""
    try:
        toml = importlib.import_module("tomllib" if sys.version_info >= (3, 11) else "tomli")
    except ImportError:
        message = "this is a TOML file, and reading TOML takes Python 3.11 or the tomli package"
        raise ConfigError.at(origin, "invalid-syntax", message, fix="pip install tomli") from None
    if sum(map(text.count, "=,[.")) > MOST_WRITTEN:
        raise ConfigError.at(origin, "input-too-large", f"the file holds more than {MOST_WRITTEN:,} values")
    deep = _TOO_MANY_PARTS.search(text)
    if deep:
        raise ConfigError.at(origin.replace(line=text.count("\n", 0, deep.end()) + 1), "input-too-large", TOO_DEEP)
    try:
        data = toml.loads(text)
    except RecursionError:
        raise ConfigError.at(origin, "input-too-large", TOO_DEEP) from None
    except ValueError as error:
        problem, *place = re.split(r" \(at (?:line (\d+), column (\d+)|end of document)\)", str(error))
        where = origin.replace(line=int(place[0]), column=int(place[1])) if place and place[0] else origin
        raise ConfigError.at(where, "invalid-syntax", f"cannot be read as TOML: {problem}") from None
    return Tree(_node(data, (), _places(text), (1, 1), origin))


def _places(text: str) -> dict[tuple[str, ...], tuple[tuple[int, int], tuple[int, int]]]:
    """Return, for each path of keys, the line and column of its last key and those of its value."""
    places: dict[tuple[str, ...], tuple[tuple[int, int], tuple[int, int]]] = {}
    tables: list[tuple[str, ...]] = [()]  # the header's path, then that of each open bracket
    path: tuple[str, ...] = ()
    line, line_start, counted_to = 1, 0, 0
    for token in _TOKEN.finditer(text):
        line += text.count("\n", counted_to, token.start())
        line_start = max(line_start, text.rfind("\n", counted_to, token.start()) + 1)
        counted_to = token.start()
        if token["opens"]:
            tables.append(path)
        elif token["closes"] and len(tables) > 1:
            path = tables.pop()
        elif token["key"] or (token["header"] and len(tables) == 1):
            group = "key" if token["key"] else "header"
            path = tables[-1] if token["key"] else ()
            value_at = (line, token.end() - line_start + 1)
            for part in re.finditer(_KEY, token[group]):
                path = (*path, part[0].strip("\"'"))[: MOST_DEPTH + 1]
                key_at = (line, token.start(group) + part.start() - line_start + 1)
                is_value = token["key"] and part.end() == len(token[group])
                places.setdefault(path, (key_at, value_at if is_value else key_at))
            if token["header"]:
                tables = [path]
    return places


def _node(value: Any, path: tuple[str, ...], places: dict[Any, Any], at: tuple[int, int], origin: Origin) -> Any:
    """An item of a list has the position of the list."""
    node: Any
    if len(path) > MOST_DEPTH:
        raise ConfigError.at(origin.replace(line=at[0], column=at[1]), "input-too-large", TOO_DEEP)
    if isinstance(value, dict):
        node = Table()
        node.merged = frozenset()
        for name, item in value.items():
            key_at, value_at = places.get((*path, name), (at, at))
            node[_node(name, path, places, key_at, origin)] = _node(item, (*path, name), places, value_at, origin)
    elif isinstance(value, list):
        node = Sequence([_node(item, path, places, at, origin) for item in value])
    else:
        node = Scalar(value) if isinstance(value, str) else Plain(str(value).lower())
    node.line, node.column = at
    return node
