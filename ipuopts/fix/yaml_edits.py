"""The smallest edits that change, add or delete one value of a YAML or JSON text, and keep its comments and anchors."""

from __future__ import annotations

import json
import re
from typing import NamedTuple

import yaml

from ipuopts.fix.file_text import Position, TextEdit
from ipuopts.fix.spans import Located, Node, leaves
from ipuopts.options.schema.nodes import plain_value
from ipuopts.values import thaw

_BOOLEAN_SPELLINGS = (("false", "true"), ("no", "yes"), ("off", "on"), ("0", "1"))
_COMMENT = re.compile(r"(?<!\S)(#|//)")


class YamlText(NamedTuple):
    """A text, and the top-level map of one of its documents."""

    lines: list[str]
    root: Node

    @property
    def is_json(self) -> bool:
        """Whether what is added must be JSON too."""
        return self.root.style == "{" and all(key is not None and key.style == '"' for key, _ in self.root.members)

    def replace(self, old: Node, value: object) -> list[TextEdit]:
        """Write another value in the style of the old one. Of a list, only the items that differ change."""
        if old.kind == "list" and old.members and isinstance(value, (list, tuple)) and value:
            return self._replace_items(old, list(value))
        if old.members and not old.style:
            return self._replace_block(old, self._written(value))
        text = self._written_like(old, value)
        return [TextEdit(old.content_start, old.end, text if old.content_start < old.end else f" {text}")]

    def add(self, container: Node, key: str, value: object) -> list[TextEdit]:
        """Add a pair at the end of a map. An alias of a map becomes a map that merges it."""
        pair = f"{self._written(key)}: {self._written(value)}"
        if container.kind == "alias":
            return [TextEdit(container.start, container.end, f"{{<<: *{container.text}, {pair}}}")]
        return self._append(container, [pair])

    def delete(self, path: list[Located]) -> list[TextEdit]:
        """Delete the last member of `path`, and with it each map on the path that holds nothing else."""
        while len(path) > 1 and len(path[-1].container.members) == 1 and not self._is_anchored(path[-1].container):
            path = path[:-1]
        container, member = path[-1]
        if len(container.members) == 1 and not container.style:
            return self._replace_block(container, "{}")
        index = container.members.index(member)
        return self._delete_members(container, index, index + 1)

    def _is_anchored(self, node: Node) -> bool:
        return self.lines[node.start.line - 1][node.start.column - 1 :].startswith("&")

    def _replace_items(self, old: Node, items: list[object]) -> list[TextEdit]:
        edits = []
        for (_, node), item in zip(old.members, items):
            if node.kind != "scalar" or plain_value(node.text) != item:
                edits += self.replace(node, item)
        if len(items) > len(old.members):
            edits += self._append(old, [self._written(item) for item in items[len(old.members) :]])
        elif len(items) < len(old.members):
            edits += self._delete_members(old, len(items), len(old.members))
        return edits

    def _replace_block(self, old: Node, text: str) -> list[TextEdit]:
        """Put a one-line value in place of a list or map that has no brackets."""
        first, *rest = old.members
        start = self._start_of(old, 0)
        indent = "" if old.kind == "map" else "  "  # a dash may stand right below its key, but a value may not
        edits = [TextEdit(start, first.value.end, indent + text)]
        return edits + self._delete_members(old, 1, len(old.members)) if rest else edits

    def _append(self, container: Node, texts: list[str]) -> list[TextEdit]:
        if not container.members:
            inside = Position(container.end.line, container.end.column - 1)
            return [TextEdit(inside, inside, ", ".join(texts))]
        start, end = self._start_of(container, len(container.members) - 1), container.members[-1].value.end
        before, after = self.lines[start.line - 1][: start.column - 1], self.lines[end.line - 1][end.column - 1 :]
        if container.style and (before.strip() or container.end.line == end.line):
            return [TextEdit(end, end, "".join(f", {text}" for text in texts))]
        # On lines of their own, after any comment that belongs to the last member.
        line_end = Position(end.line, end.column + len(after))
        indent = re.sub(r"\S", " ", before)
        if not container.style:
            dash = "- " if container.kind == "list" else ""
            return [TextEdit(line_end, line_end, "".join(f"\n{indent}{dash}{text}" for text in texts))]
        added = ",".join(f"\n{indent}{text}" for text in texts)
        if after.lstrip().startswith(","):
            return [TextEdit(line_end, line_end, added + ",")]
        if not after:
            return [TextEdit(end, end, "," + added)]
        return [TextEdit(end, end, ","), TextEdit(line_end, line_end, added)]

    def _start_of(self, container: Node, index: int) -> Position:
        """Return where a member starts, which for an item without brackets is its dash."""
        start = container.members[index].start
        if container.kind == "list" and not container.style:
            return Position(start.line, self.lines[start.line - 1].rfind("-", 0, start.column - 1) + 1 or start.column)
        return start

    def _delete_members(self, container: Node, first: int, stop: int) -> list[TextEdit]:
        members = container.members
        start, end = self._start_of(container, first), members[stop - 1].value.end
        edits = []
        if container.style:
            comma = re.match(r"\s*,[ \t]*", self.lines[end.line - 1][end.column - 1 :])
            previous_end = members[first - 1].value.end
            if comma:
                end = Position(end.line, end.column + comma.end())
            elif first > 0 and previous_end.line == start.line:
                start = previous_end
            elif apart := self._comma_after(previous_end if first > 0 else end):
                if apart.line == start.line:
                    start = apart
                else:
                    edits.append(TextEdit(apart, Position(apart.line, apart.column + 1)))
        return edits + [self._delete_in_line(container, line, start, end) for line in range(start.line, end.line + 1)]

    def _comma_after(self, end: Position) -> Position | None:
        """Return the comma that follows a member, which may stand on a later line."""
        for number in range(end.line, len(self.lines) + 1):
            line = self.lines[number - 1]
            rest = line[end.column - 1 if number == end.line else 0 :].lstrip()
            if rest and not _COMMENT.match(rest):
                return Position(number, len(line) - len(rest) + 1) if rest.startswith(",") else None
        return None

    def _delete_in_line(self, container: Node, number: int, start: Position, end: Position) -> TextEdit:
        """Delete one line's share of a span. A comment stays, and a line that is left empty goes."""
        line = self.lines[number - 1]
        first = start.column - 1 if number == start.line else len(line) - len(line.lstrip())
        value_ends = [leaf.end.column - 1 for leaf in leaves(container) if leaf.end.line == number]
        comment = _COMMENT.search(line, max(value_ends, default=first))
        code_end = comment.start() if comment else len(line)
        last = end.column - 1 if number == end.line else code_end
        if not line[:first].strip() and not line[last:code_end].strip():
            if not comment:
                return TextEdit(Position(number, 1), Position(number + 1, 1))
            last = code_end
        return TextEdit(Position(number, first + 1), Position(number, last + 1))

    def _written_like(self, old: Node, value: object) -> str:
        if isinstance(value, bool) and old.kind == "scalar":
            for spellings in _BOOLEAN_SPELLINGS:
                if old.text.lower() in spellings:
                    return old.style + _in_case_of(old.text, spellings[value]) + old.style
        if isinstance(value, str) and old.style == '"':
            return json.dumps(value)
        if isinstance(value, str) and old.style == "'":
            return "'" + value.replace("'", "''") + "'"
        return self._written(value)

    def _written(self, value: object) -> str:
        if self.is_json:
            return json.dumps(thaw(value))
        # Inside brackets, the dumper quotes all that would need it anywhere.
        return yaml.safe_dump([thaw(value)], default_flow_style=True, width=2**16, sort_keys=False).strip()[1:-1]


def _in_case_of(model: str, word: str) -> str:
    if model.isupper():
        return word.upper()
    return word.title() if model.istitle() else word
