"""YAML or JSON text as a tree of positioned values, built from the parser's events.

PyYAML's own composer loses an alias's line and recurses without limit, and its constructors guess at scalars.
"""

from __future__ import annotations

import re
from typing import Any, Collection, Iterable, Iterator, NamedTuple

import yaml

from ipuopts.diagnostics import ERROR, WARNING, ConfigError, Diagnostic, Origin, Severity
from ipuopts.fixes import advice, remove_keys
from ipuopts.options.schema.nodes import Plain, Scalar, Sequence, Table, is_null, placed_like, to_python
from ipuopts.sources.yaml_limits import MOST_DEPTH, MOST_WRITTEN, TOO_DEEP, enforce_limits, may_pass_a_limit
from ipuopts.wording import shown

_STANDARD = "tag:yaml.org,2002:"
_TAGS = {"!", *(_STANDARD + name for name in "str int float bool null map seq merge python/tuple".split())}
_PARSER: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_STRING_OR_COMMENT = r"""("[^"\\\n]*(?:\\.[^"\\\n]*)*"?|'[^'\n]*'|#.*)|(?<!:)//.*|/\*(?s:.*?)(?:\*/|\Z)"""
_NO_KEYS: frozenset[str] = frozenset()


class Tree(NamedTuple):
    """A file's values, as nodes that know their line and column."""

    root: object
    """None for an empty file."""
    problems: Collection[Diagnostic] = ()
    """Faults that did not stop the parse, such as a key given twice."""
    reused: Collection[int] = ()
    """The ids of the maps that others merge or alias."""


def parse_yaml(text: str, origin: Origin) -> Tree:
    """Return the values of a YAML or JSON text. Raises `ConfigError` for a fault of syntax or a passed limit."""
    text = json_as_yaml(text)
    try:
        if may_pass_a_limit(text):
            enforce_limits(_events(text), origin)
        return _Builder(origin).build(_events(text))
    except (yaml.YAMLError, UnicodeError) as error:
        raise _syntax_error(error, text, origin) from None


def _events(text: str) -> Iterator[Any]:
    return iter(_PARSER(text).get_event, None)


class _Builder:
    """Turns the events of one text into nodes."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.problems: list[Diagnostic] = []
        self.reused: set[int] = set()
        self._anchors: dict[str, Any] = {}

    def _refuse(self, node: object, rule: str, message: str, fix: str = "") -> ConfigError:
        return ConfigError.at(self.origin.at(node), rule, message, fix=fix)

    def build(self, events: Iterable[Any]) -> Tree:
        stack: list[tuple[Any, list[Any]]] = []  # each open collection, and its children so far
        documents: list[Any] = []
        children = documents
        node: Any
        for event in events:
            kind = type(event)
            if kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                self._fill(*stack.pop())
                children = stack[-1][1] if stack else documents
                continue
            if kind is yaml.ScalarEvent:
                node = (
                    Scalar(event.value) if event.style or event.tag in ("!", _STANDARD + "str") else Plain(event.value)
                )
            elif kind is yaml.AliasEvent:
                node = Scalar(event.anchor)
            elif kind is yaml.MappingStartEvent:
                node = Table()
            elif kind is yaml.SequenceStartEvent:
                node = Sequence()
            else:
                continue
            mark = event.start_mark
            node.line, node.column = mark.line + 1, mark.column + 1
            if kind is yaml.AliasEvent:
                children.append(self._alias(node, children))
                continue
            if event.tag is not None and event.tag not in _TAGS:
                message = f"the tag {shown(event.tag.replace(_STANDARD, '!!'))} is not read: a config holds only data"
                raise self._refuse(node, "invalid-syntax", message, "write the value without a tag")
            children.append(node)
            if event.anchor:
                self._anchors[event.anchor] = node
            if kind is not yaml.ScalarEvent:
                if len(stack) == MOST_DEPTH:
                    raise self._refuse(node, "input-too-large", TOO_DEEP)
                children = []
                stack.append((node, children))
        documents = [document for document in documents if not is_null(document)]
        root = self._joined(documents) if len(documents) > 1 else next(iter(documents), None)
        return Tree(root, self.problems, self.reused)

    def _joined(self, maps: list[Any]) -> Table:
        """Return several documents as one. They may add to each other's maps, and a value given twice must agree."""
        for node in maps:
            if not isinstance(node, Table):
                message = f"each of a file's YAML documents must be a map of keys to values, not {shown(node)}"
                raise self._refuse(node, "invalid-syntax", message)
        uses: dict[str, list[tuple[Scalar, Any]]] = {}
        for key, value in [item for node in maps for item in node.items()]:
            uses.setdefault(key, []).append((key, value))
        items: list[Any] = []
        for pairs in uses.values():
            if len(pairs) > 1 and all(isinstance(value, Table) for _, value in pairs):
                pairs = [(pairs[0][0], self._joined([value for _, value in pairs]))]
            items += [node for pair in pairs for node in pair]
        joined = placed_like(Table(), maps[0])
        self._fill(joined, items)
        return joined

    def _alias(self, name: Scalar, siblings: list[Any]) -> Any:
        if name not in self._anchors:
            raise self._refuse(name, "invalid-syntax", f"the alias *{name} has no anchor &{name} above it")
        node = self._anchors[name]
        self.reused.add(id(node))
        if isinstance(node, Table) and siblings and siblings[-1] == "<<":
            return node
        twin = type(node)(node)
        twin.line, twin.column = name.line, name.column
        if isinstance(node, Table):
            twin.merged = node.merged
        return twin

    def _fill(self, node: Sequence | Table, items: list[Any]) -> None:
        if isinstance(node, Sequence):
            node.extend(items)
            return
        own: dict[Any, Any] = {}
        first_use: dict[Any, Any] = {}
        parents: list[Any] = []
        for key, value in zip(items[::2], items[1::2]):
            if not isinstance(key, Scalar):
                raise self._refuse(key, "invalid-syntax", "a key must be plain text, not a list or a map")
            if key == "<<" and type(key) is Plain:
                parents += value if isinstance(value, Sequence) else [value]
                continue
            if key in own and len(self.problems) < 100:
                self._report_duplicate(first_use[key], own[key], key, value)
            first_use.setdefault(key, key)
            own[key] = value
        for parent in parents:
            if not isinstance(parent, Table):
                raise self._refuse(parent, "invalid-syntax", f"<< merges maps, not {shown(parent)}", "<<: *anchor")
            node.update({key: value for key, value in parent.items() if key not in own and key not in node})
        node.merged = frozenset(node) if parents else _NO_KEYS
        node.update(own)

    def _report_duplicate(self, first: Scalar, before: object, key: Scalar, value: object) -> None:
        severity: Severity
        fix = advice("remove one of them")
        if to_python(before) == to_python(value) or before == value:
            severity, message = WARNING, f"{shown(key)} is given twice, here and on line {first.line}"
            fix = remove_keys(str(key))
        else:
            severity = ERROR
            message = f"{shown(key)} is {shown(value)} here but {shown(before)} on line {first.line}"
        origin = self.origin.at(key)
        self.problems.append(Diagnostic.at(origin, "duplicate-key", severity, message, str(key), fix))


def parse_value(text: str, origin: Origin) -> Any:
    """Read a value typed on a command line: text as it is, unless it opens with a bracket or a quote."""
    if text.lstrip()[:1] not in ("[", "{", '"', "'"):
        return Plain(text)
    tree = parse_yaml(text, origin)
    if any(problem.severity == ERROR for problem in tree.problems):
        raise ConfigError(tree.problems)
    return tree.root


def json_as_yaml(text: str) -> str:
    """Mend what YAML refuses in JSON as people save it: a leading tab, comments, and surrogate pairs."""
    if not text[:4096].lstrip().startswith(("{", "//", "/*")):
        return text

    def blanked(match: re.Match[str]) -> str:
        if match[1] or (match[0].startswith("/*") and not match[0].endswith("*/")):
            return match[0]
        return "\n".join(" " * len(line) for line in match[0].split("\n"))  # each value keeps its line and column

    def joined(match: re.Match[str]) -> str:
        if not match[1]:
            return match[0]
        return f"\\U{0x10000 + ((int(match[1], 16) - 0xD800) << 10) + int(match[2], 16) - 0xDC00:08x}"

    pair = r"\\\\|\\u([dD][89abAB][0-9a-fA-F]{2})\\u([dD][c-fC-F][0-9a-fA-F]{2})"
    if "//" in text or "/*" in text:
        is_json = re.match(r"""\s*(/|\{\s*["/])""", text)  # in YAML's flow style, a bare path may look like a comment
        text = re.sub(_STRING_OR_COMMENT if is_json else "(?m)()^[ \t]*//.*", blanked, text, count=MOST_WRITTEN * 2)
    return (re.sub(pair, joined, text, count=100_000) if "\\u" in text else text).lstrip("\t")


def _syntax_error(error: Exception, text: str, origin: Origin) -> ConfigError:
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        found = re.search("[^\t\n\r\x20-\x7e\x85\xa0-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]", text)
        start = found.start() if found else 0
        line, column = text.count("\n", 0, start), start - text.rfind("\n", 0, start) - 1
        problem = f"the character U+{ord(text[start]):04X} is not allowed"
    else:
        line, column = error.problem_mark.line, error.problem_mark.column
        opened = error.context_mark
        problem = str(error.problem) + (f" ({error.context} from line {opened.line + 1})" if opened else "")
    where = Origin(origin.label, origin.file, line + 1, column + 1) if origin.file else origin
    if "nesting depth" in problem:  # a recent libyaml looks far enough ahead to reach its own limit first
        return ConfigError.at(where, "input-too-large", TOO_DEEP)
    fix = ""
    shown_line = re.match(rf"(?:.*\n){{{min(line, 100_000)}}}(.*)", text)
    if shown_line and "\t" in shown_line[1][: column + 1]:
        problem, fix = "a tab indents this line, and YAML allows only spaces there", "replace the tab with spaces"
    elif shown_line and shown_line[1].lstrip().startswith("```"):
        problem, fix = "this line is a Markdown fence", "delete the lines that start with ```"
    elif re.search(r"\s/\*", text) and text.lstrip().startswith(("{", "/*")):
        problem, fix = f"{problem}; a /* comment seems never to be closed", "end it with */"
    return ConfigError.at(where, "invalid-syntax", f"cannot be read as YAML or JSON: {problem}", fix=fix)
