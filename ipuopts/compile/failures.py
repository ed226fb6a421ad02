"""Tell the compiler's failures apart. They share one exception class, so only their text can."""

from __future__ import annotations

import re

from ipuopts.compile.results import CRASHED, INVALID_OPTIONS, OUT_OF_MEMORY, STREAM_TOO_LARGE, UNSUPPORTED_OP, Result
from ipuopts.wording import listed

# PopTorch writes a message of over 80 lines to this file in the working folder, and raises only a pointer to it.
ERROR_LOG = "poptorch_error.log"
ERROR_LOG_POINTER = f"See {ERROR_LOG} for details"

_LONGEST_HEADLINE = 200
_ENVELOPE = re.compile(r"^(poptorch[\w.]*Error: )?(In \S+:\d+: )?'[\w:]+': ")
_STREAM = re.compile(r"Single stream of length (\d+)|stream_memory_allocation_error")
_TILE_FIGURES = re.compile(r"Out of memory on tile (\d+): (\d+) bytes used but tiles only have (\d+) bytes")
_TILE_ALONE = re.compile(r"[Tt]ile (\d+) (?:receives more data than it has total memory|_poplar_start must be)")
_ANY_TILE = re.compile(r"Out of memory on tile|Cannot fit all variable data|graph_memory_allocation_error")
_PROFILE = re.compile(r"Profile saved to: *(\S.*)")
_OPS = re.compile(r"Unsupported ops found in compiled model: \[([^\]]*)\]|Operations using (\S+) are unsupported")
_OPTIONS = re.compile(
    r"Unknown [\w /]+ option \S|Unknown option '|poplar_invalid_option|Too many IPUs requested"
    r"|(?:gradientAccumulation|deviceIterations) must be greater than or equal"
    r"|Overlapped IO is not supported with|No IO tiles allocated|Unsupported output mode for overlapped IO"
    r"|does not support broadcasting buffers|only supported for serial phase execution"
    r"|not supported for the IPU model|targeting a specific id not supported|only supported on actual IPU hardware"
)
# How PopTorch's C++ layer refuses one use of an op or a type, such as "bidirectional LSTM not supported".
_REFUSED = re.compile(
    r"[Uu]nsupported|not support|[Oo]nly support|supports only|Only .* supported|poptorch\.set_overlap_for_\w+ "
)
_INTERNAL = re.compile(r"Unreachable|\[Internal\]|internal_(exception|error)")
_OP_NAMES = re.compile(r"\b(?:aten::\w+|poptorch\.\w+|torch\.triu|LSTM|GRU|RNN|CTCLoss)")


def classify(text: str, is_sdk_error: bool) -> Result:
    """Return the result for an exception's text. Text that is not known gives `crashed`."""
    stream = _STREAM.findall(text)
    if stream:  # it says "Out of memory" too, but no tile is full
        size = max(int(found or 0) for found in stream) or None
        message = "a stream to or from the host is too large" + (f": its length is {size:,}" if size else "")
        return Result(STREAM_TOO_LARGE, message, text, {"stream_length": size})
    if _ANY_TILE.search(text) or _TILE_ALONE.search(text) or (is_sdk_error and "Out of memory" in text):
        return _out_of_memory(text)
    unsupported = _OPS.search(text)
    if unsupported:
        ops = (unsupported[1] or unsupported[2] or "").replace(",", " ").split()
        return Result(UNSUPPORTED_OP, f"PopTorch does not support {listed(ops)}", text, {"ops": ops})
    if is_sdk_error and _OPTIONS.search(text):
        return Result(INVALID_OPTIONS, headline(text), text)
    message = headline(text)
    if is_sdk_error and _REFUSED.search(message) and not _INTERNAL.search(text):
        return Result(UNSUPPORTED_OP, message, text, {"ops": list(dict.fromkeys(_OP_NAMES.findall(message)))})
    return Result(CRASHED, message, text)


def is_known(line: str) -> bool:
    """Say whether a line has words that only one of the compiler's failures has, whoever printed it."""
    return any(pattern.search(line) for pattern in (_STREAM, _ANY_TILE, _TILE_ALONE, _OPS))


def headline(text: str) -> str:
    """Return the first line, without the SDK's source position."""
    line = _ENVELOPE.sub("", text.strip()).strip().partition("\n")[0]
    return line if len(line) <= _LONGEST_HEADLINE else line[:_LONGEST_HEADLINE] + "..."


def _out_of_memory(text: str) -> Result:
    facts: dict[str, object] = dict.fromkeys(("tile", "bytes_used", "bytes_available", "bytes_over"))
    message = "the model does not fit in tile memory"
    tiles = [tuple(map(int, found)) for found in _TILE_FIGURES.findall(text)]
    alone, profile = _TILE_ALONE.search(text), _PROFILE.search(text)
    if tiles:
        tile, used, available = max(tiles, key=lambda figures: figures[1] - figures[2])
        facts.update(tile=tile, bytes_used=used, bytes_available=available, bytes_over=used - available)
        message = f"tile {tile} is {used - available:,} bytes over: it needs {used:,} of {available:,}"
    elif alone:
        facts["tile"] = int(alone[1])
        message = f"tile {alone[1]} is out of memory"
    facts["profile"] = profile[1].strip() if profile else None
    return Result(OUT_OF_MEMORY, message, text, facts)
