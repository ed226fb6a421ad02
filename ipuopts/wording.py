"""Helpers for messages: values as a user would type them, and near misses."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Iterable

_LONGEST_SHOWN = 120


def shown(value: object, depth: int = 0) -> str:
    """Return a value in YAML's flow style, short enough for a message."""
    if value is None:
        return "null"
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return str(int(value)) if value.bit_length() < 256 else "a huge number"
    if isinstance(value, str):
        text = str(value[:_LONGEST_SHOWN]) + ("..." if len(value) > _LONGEST_SHOWN else "")
        is_bare = text and all(letter.isalnum() or letter in "_-./+" for letter in text)
        return text if is_bare else '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
    if isinstance(value, (list, tuple, Mapping)):
        if depth > 2:
            return "..."
        first = [item for _, item in zip(range(16), value)]
        more = ["..."] if len(value) > len(first) else []
        if isinstance(value, Mapping):
            return "{" + ", ".join([f"{shown(key)}: {shown(value[key], depth + 1)}" for key in first] + more) + "}"
        return "[" + ", ".join([shown(item, depth + 1) for item in first] + more) + "]"
    return repr(value)[:_LONGEST_SHOWN]


def printable(text: str) -> str:
    """Escape control characters, so that users' text cannot drive a terminal or start a line of its own."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def listed(names: Iterable[object], last: str = "and") -> str:
    """Return "a, b and c"."""
    words = [str(name) for name in names]
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if len(words) > 1 else "".join(words)


def counted(count: int, noun: str, plural: str = "") -> str:
    """Return "1 IPU" or "4 IPUs"."""
    return f"{count} {noun if count == 1 else plural or noun + 's'}"


def edits(left: str, right: str, limit: int) -> int:
    """Count insertions, deletions, replacements and swaps of neighbours; more than `limit` gives `limit + 1`."""
    if abs(len(left) - len(right)) > limit:
        return limit + 1
    same = 0
    for first, second in zip(left, right):
        if first != second:
            break
        same += 1
    left, right = left[same:], right[same:]
    if not left or not right:
        return len(left) + len(right)
    if limit == 0:
        return 1
    rests = [(left[1:], right[1:]), (left[1:], right), (left, right[1:])]
    if left[:2] == right[1::-1]:
        rests.append((left[2:], right[2:]))
    return 1 + min([edits(a, b, limit - 1) for a, b in rests])


def nearest(word: str, names: Iterable[str]) -> str | None:
    """Return the name that `word` most likely meant, if any is close."""
    by_lower = {name.lower(): name for name in names}
    word = word[:_LONGEST_SHOWN].lower()
    import difflib

    matches = difflib.get_close_matches(word, by_lower, n=1, cutoff=0.6)
    endings = [name for name in by_lower if name.endswith(("." + word, "_" + word))]
    return by_lower[(endings + matches)[0]] if endings or matches else None


def suggestion(word: str, names: Iterable[str]) -> str:
    """Return the end of a message about an unknown name."""
    match = nearest(word, names)
    return f"; did you mean {match}?" if match else ""
