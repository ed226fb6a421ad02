"""Where each key and value of a YAML or JSON text starts and ends. The readers keep only where values start."""

from __future__ import annotations

import bisect
import re
from typing import Any, Iterator, Literal, NamedTuple

import yaml

from ipuopts.fix.file_text import Position

_ANCHOR_AND_TAG = re.compile(r"(?:[&!]\S*\s+)*")


class Node(NamedTuple):
    """One value as it is written."""

    kind: Literal["scalar", "alias", "map", "list"]
    start: Position
    """Where its anchor or tag starts, if it has one. This is the position that an origin holds."""
    content_start: Position
    end: Position
    text: str = ""
    """A scalar's value, or an alias's name."""
    style: str = ""
    """A scalar's quote, or the bracket that a list or map opens with."""
    members: tuple[Member, ...] = ()
    ends: tuple[Position, ...] = ()
    """Where each member ends."""


class Member(NamedTuple):
    """A map's pair, or a list's item, which has no key."""

    key: Node | None
    value: Node

    @property
    def start(self) -> Position:
        return (self.key or self.value).start


class Located(NamedTuple):
    """A member, and the list or map that it stands in."""

    container: Node
    member: Member


def parse_spans(text: str) -> list[Node]:
    """Return the top-level map of each document. A text that is something else, as TOML is, has none."""
    lines = text.split("\n")
    try:
        events = yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        roots = [_node(event, events, lines) for event in events if isinstance(event, yaml.NodeEvent)]
    except yaml.YAMLError:
        return []
    return [root for root in roots if root.kind == "map"]


def members_at(root: Node, position: Position) -> list[Located]:
    """Return the members that hold a position, from the outermost in."""
    index = bisect.bisect_left(root.ends, position)
    if index == len(root.members) or position < root.members[index].start:
        return []
    return [Located(root, root.members[index]), *members_at(root.members[index].value, position)]


def leaves(node: Node) -> Iterator[Node]:
    """Yield the scalars and aliases in a value, keys included."""
    if node.kind in ("scalar", "alias"):
        yield node
    for key, value in node.members:
        if key is not None:
            yield key
        yield from leaves(value)


def _node(event: Any, events: Iterator[Any], lines: list[str]) -> Node:
    start = _position(event.start_mark)
    prefix = _ANCHOR_AND_TAG.match(lines[start.line - 1] if start.line <= len(lines) else "", start.column - 1)
    content_start = Position(start.line, prefix.end() + 1) if prefix else start
    if isinstance(event, yaml.AliasEvent):
        return Node("alias", start, start, _position(event.end_mark), str(event.anchor))
    if isinstance(event, yaml.ScalarEvent):
        end = _position(event.end_mark)
        if event.style in ("|", ">") and end.column == 1:  # a block of text ends after its last line break
            end = Position(end.line - 1, len(lines[end.line - 2]) + 1)
        return Node("scalar", start, content_start, end, event.value, event.style or "")
    children = []
    while not isinstance(inner := next(events), yaml.CollectionEndEvent):
        children.append(_node(inner, events, lines))
    # Without brackets, the parser ends a collection where the next value starts, beyond any comments.
    end = _position(inner.end_mark) if event.flow_style else children[-1].end
    if isinstance(event, yaml.MappingStartEvent):
        members, bracket = tuple(map(Member, children[::2], children[1::2])), "{"
    else:
        members, bracket = tuple(Member(None, child) for child in children), "["
    style, ends = bracket if event.flow_style else "", tuple(member.value.end for member in members)
    return Node("map" if bracket == "{" else "list", start, content_start, end, "", style, members, ends)


def _position(mark: Any) -> Position:
    return Position(mark.line + 1, mark.column + 1)
