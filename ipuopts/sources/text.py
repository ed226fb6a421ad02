"""A file's text, however it was saved, and a glance at the keys in it."""

from __future__ import annotations

import json
import re
from typing import Callable

from ipuopts.diagnostics import ConfigError, Origin

# Takes a path. It lets a caller read files as they would be after an edit.
ReadBytes = Callable[[str], bytes]

MOST_BYTES = 16 * 2**20
_UNDECODED = "\ufffd"
_WIDE_SPACES = "\u00a0\u2007\u2009\u202f\u3000"
_UP_TO_A_COMMENT = r"""(?:[^"'#]|"[^"]*"|'[^']*')*?(?<!\S)#"""


def _read_from_disk(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(MOST_BYTES + 1)


def read_text(path: str, read_bytes: ReadBytes | None = None) -> str:
    """Return a file's text with plain line ends and spaces. Raises `ConfigError` if it cannot be had."""
    origin = Origin("file", path)
    try:
        data = (read_bytes or _read_from_disk)(path)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ConfigError.at(origin, "source-not-found", f"cannot read the file: {reason}") from None
    if len(data) > MOST_BYTES:
        raise ConfigError.at(origin, "input-too-large", f"the file is larger than the limit of {MOST_BYTES >> 20} MiB")
    encoding = json.detect_encoding(data)
    text = data.decode(encoding, "replace")
    has_bad_bytes = _UNDECODED in text and text != data.decode(encoding, "ignore")  # U+FFFD itself can be written
    text = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if has_bad_bytes:
        _refuse_bad_bytes(text, encoding.replace("-sig", "").upper(), origin)
    return text if text.isascii() else _with_plain_spaces(text)


def _refuse_bad_bytes(text: str, encoding: str, origin: Origin) -> None:
    """Bytes of another encoding cannot change the result while they stay in comments."""
    for line in re.finditer(f"^[^\n{_UNDECODED}]*(?={_UNDECODED})", text, re.MULTILINE):
        if not re.match(_UP_TO_A_COMMENT, line[0][: 2**20]):
            place = origin.replace(line=text.count("\n", 0, line.start()) + 1)
            message = f"this line holds a byte that is not valid {encoding}"
            raise ConfigError.at(place, "invalid-syntax", message, fix="save the file as UTF-8")


def _with_plain_spaces(text: str) -> str:
    """Turn no-break spaces, as pasted from web pages, into spaces where they indent or separate."""
    if not any(space in text for space in _WIDE_SPACES):
        return text
    gap = f"[ {_WIDE_SPACES}]"
    quoted = r""""[^"\n]*"|'[^'\n]*'"""
    pattern = rf"({quoted})|(?:^|(?<=[-:,=\[{{(])){gap}+|(?<!{gap}){gap}+(?=[-#:,=\]}})]|$)"
    return re.sub(pattern, lambda match: match[1] or " " * len(match[0]), text, count=200_000, flags=re.MULTILINE)


def keys_in_file(path: str) -> set[str]:
    """Return all that looks like a key or a call in a file, which need not even parse."""
    names = re.findall(rb"(?<![\w-])([A-Za-z][\w-]{2,60})[\"' ]{0,4}[:=(\]]", bare_text(path))
    return {name.decode() for name in set(names)}


def bare_text(path: str, size: int = MOST_BYTES) -> bytes:
    """Return a file's start without its comments. A key is ASCII in every encoding, once the padding is gone."""
    try:
        with open(path, "rb") as file:
            return re.sub(rb"(?<!\S)#.*", b"", file.read(size).replace(b"\0", b""))
    except OSError:
        return b""  # whoever loads it reports that
