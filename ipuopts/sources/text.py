"""A file's text, however it was saved."""

from __future__ import annotations

import re

from ipuopts.diagnostics import ConfigError, Origin

MOST_BYTES = 16 * 2**20
_MARKS = ((b"\xff\xfe\0\0", "utf-32"), (b"\0\0\xfe\xff", "utf-32"), (b"\xff\xfe", "utf-16"), (b"\xfe\xff", "utf-16"))
_WIDE_SPACES = "\u00a0\u2007\u2009\u202f\u3000"


def read_text(path: str) -> str:
    origin = Origin("file", path)
    try:
        with open(path, "rb") as file:
            data = file.read(MOST_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ConfigError.at(origin, "source-not-found", f"cannot read the file: {reason}") from None
    if len(data) > MOST_BYTES:
        raise ConfigError.at(origin, "input-too-large", f"the file is larger than the limit of {MOST_BYTES >> 20} MiB")
    text = _decode(data, path)
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text if text.isascii() else _with_plain_spaces(text)


def _decode(data: bytes, path: str) -> str:
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        return data.decode(encoding).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        if encoding == "utf-8":
            # Bytes of another encoding cannot change the result while they stay in comments.
            lenient = data.decode("utf-8", "replace").lstrip("\ufeff")
            lines = (line.partition("\ufffd")[0] for line in lenient.split("\n") if "\ufffd" in line)
            if len(data) < 2**20 and all(re.match(r"""(?:[^"'#]|"[^"]*"|'[^']*')*?(?<!\S)#""", s) for s in lines):
                return lenient
        origin = Origin("file", path, data.count(b"\n", 0, error.start) + 1)
        message = f"byte 0x{data[error.start]:02x} is not valid {encoding.upper()}"
        raise ConfigError.at(origin, "invalid-syntax", message, fix="save the file as UTF-8") from None


def _with_plain_spaces(text: str) -> str:
    """Turn no-break spaces, as pasted from web pages, into spaces where they indent or separate."""
    if not any(space in text for space in _WIDE_SPACES):
        return text
    gap = f"[ {_WIDE_SPACES}]"
    quoted = r""""[^"\n]*"|'[^'\n]*'"""
    pattern = rf"({quoted})|(?:^|(?<=[-:,=\[{{(])){gap}+|(?<!{gap}){gap}+(?=[-#:,=\]}})]|$)"
    return re.sub(pattern, lambda match: match[1] or " " * len(match[0]), text, count=200_000, flags=re.MULTILINE)
