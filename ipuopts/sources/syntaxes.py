"""How a file is written, apart from what its keys mean, which is its dialect. A new syntax is a row of `SYNTAXES`."""

from __future__ import annotations

from typing import Callable, NamedTuple

from ipuopts.diagnostics import Origin
from ipuopts.sources.tree import Tree
from ipuopts.sources.yaml_tree import parse_yaml

CALLS = "poptorch_calls"


class Syntax(NamedTuple):
    """One way to write a file."""

    suffixes: tuple[str, ...]
    """The files that a check of a folder opens."""
    recognises: Callable[[str, str], bool]
    """Takes a file's text and its path."""
    parse: Callable[[str, Origin], Tree]
    dialect: str | None = None
    """The only dialect that is written this way. Its reader gets the tree's root, whatever that is."""


def _is_call_per_line(text: str, path: str) -> bool:
    """Say whether the first statement of a file is a call or an assignment, which no YAML config starts with."""
    lines = (line.strip() for line in text[:65536].split("\n"))
    first = next((line for line in lines if line and not line.startswith("#")), "")
    name, sign, _ = first.partition("(" if "(" in first.partition("=")[0] else "=")
    is_statement = bool(sign) and name.strip().replace(".", "_").isidentifier()
    return is_statement and (sign == "(" or not path.endswith(_YAML.suffixes))


def _parse_toml(text: str, origin: Origin) -> Tree:
    from ipuopts.sources.toml_tree import parse_toml  # most checks need none of it

    return parse_toml(text, origin)


_YAML = Syntax((".yaml", ".yml", ".json", ".jsonc"), lambda text, path: True, parse_yaml)
# The first that recognises a file reads it.
SYNTAXES = (
    Syntax((".toml",), lambda text, path: path.lower().endswith(".toml"), _parse_toml),
    Syntax((".config",), _is_call_per_line, lambda text, origin: Tree(text), CALLS),
    _YAML,
)
SUFFIXES = tuple(suffix for syntax in SYNTAXES for suffix in syntax.suffixes)


def syntax_of(text: str, path: str, dialect: str | None = None) -> Syntax:
    """Return the syntax of a file. `dialect` is the one that the user asked for, if any."""
    own = [syntax for syntax in SYNTAXES if dialect is not None and syntax.dialect == dialect]
    possible = [syntax for syntax in SYNTAXES if dialect is None or syntax.dialect is None]
    return own[0] if own else next(syntax for syntax in possible if syntax.recognises(text, path))
