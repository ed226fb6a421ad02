"""Tell the compiler's failures apart. They share one exception class, so only their text can."""

from __future__ import annotations

import re

from ipuopts.compile.refusals import refusal_in
from ipuopts.compile.results import CRASHED, INVALID_OPTIONS, OUT_OF_MEMORY, STREAM_TOO_LARGE, UNSUPPORTED_OP, Result
from ipuopts.diagnostics import ERROR, Diagnostic
from ipuopts.sdk.hardware import BYTES_PER_TILE, TILES
from ipuopts.wording import listed

# PopTorch writes a message of over 80 lines to this file in the working folder, and raises only a pointer to it.
ERROR_LOG = "poptorch_error.log"
ERROR_LOG_POINTER = f"See {ERROR_LOG} for details"

_LONGEST_HEADLINE = 200
_ENVELOPE = re.compile(r"^(poptorch[\w.]*Error: )?(In \S+:\d+: )?'[\w:]+': ")
_STREAM = re.compile(r"Single stream of length (\d+)|stream_memory_allocation_error")
_TILE_FIGURES = re.compile(r"Out of memory on tile (\d+): (\d+) bytes used but tiles only have (\d+) bytes")
_TILE_ALONE = re.compile(r"[Tt]ile (\d+) (?:receives more data than it has total memory|_poplar_start must be)")
_ANY_TILE = re.compile(
    r"Out of memory(?: on tile|, the graph profile)|Cannot fit all variable data|graph_memory_allocation_error"
)
PROFILE = re.compile(r"(?:Profile saved to|the graph profile is available here): *(\S.*)")
_OPS = re.compile(r"Unsupported ops found in compiled model: \[([^\]]*)\]|Operations using (\S+) are unsupported")
_OPTIONS = re.compile(r"Unknown option '|poplar_invalid_option|only supported for serial phase execution")
# How PopTorch's C++ layer refuses one use of an op or a type, such as "bidirectional LSTM not supported".
_REFUSED = re.compile(
    r"[Uu]nsupported|not support|[Oo]nly support|supports only|Only .* supported|poptorch\.set_overlap_for_\w+ "
)
_EXCEPTION = re.compile(r"\w(?:Error|Exception): ")
_INTERNAL = re.compile(r"Unreachable|\[Internal\]|internal_(exception|error)")
_OP_NAMES = re.compile(r"\b(?:aten::\w+|poptorch\.\w+|torch\.triu|LSTM|GRU|RNN|CTCLoss)")


def classify(text: str, is_sdk_error: bool, ipu_version: int | None = None) -> Result:
    """Return the result for an exception's text. Text that is not known gives `crashed`."""
    stream = _STREAM.findall(text)
    if stream:  # it says "Out of memory" too, but no tile is full
        size = max(int(found or 0) for found in stream) or None
        message = "a stream to or from the host is too large" + (f": its length is {size:,}" if size else "")
        return Result(STREAM_TOO_LARGE, message, text, {"stream_length": size})
    if _ANY_TILE.search(text) or _TILE_ALONE.search(text) or (is_sdk_error and "Out of memory" in text):
        return _out_of_memory(text, ipu_version)
    message, refusal = headline(text), refusal_in(text)
    if refusal is not None:
        result = _unsupported(text) if refusal.outcome == UNSUPPORTED_OP else Result(refusal.outcome, message, text)
        result.finding = Diagnostic(refusal.rule, ERROR, result.message, fixes=[refusal.fix])
        return result
    if is_sdk_error and _OPTIONS.search(text):
        return Result(INVALID_OPTIONS, message, text)
    if is_sdk_error and _REFUSED.search(message) and not _INTERNAL.search(text):
        return _unsupported(text)
    return Result(CRASHED, message, text)


def is_known(line: str) -> bool:
    """Say whether a line has words that only one of the compiler's failures has, whoever printed it."""
    if any(pattern.search(line) for pattern in (_STREAM, _ANY_TILE, _TILE_ALONE, _OPS)):
        return True
    return bool(_EXCEPTION.search(line) and refusal_in(line))


def _unsupported(text: str) -> Result:
    named, message = _OPS.search(text), headline(text)
    if named is None:
        return Result(UNSUPPORTED_OP, message, text, {"ops": list(dict.fromkeys(_OP_NAMES.findall(message)))})
    ops = (named[1] or named[2] or "").replace(",", " ").split()
    return Result(UNSUPPORTED_OP, f"PopTorch does not support {listed(ops)}", text, {"ops": ops})


def headline(text: str) -> str:
    """Return the first line, without the SDK's source position."""
    line = _ENVELOPE.sub("", text.strip()).strip().partition("\n")[0]
    return line if len(line) <= _LONGEST_HEADLINE else line[:_LONGEST_HEADLINE] + "..."


def _out_of_memory(text: str, ipu_version: int | None) -> Result:
    tile = used = available = None
    tiles = [tuple(map(int, found)) for found in _TILE_FIGURES.findall(text)]
    alone, profile = _TILE_ALONE.search(text), PROFILE.search(text)
    if tiles:
        tile, used, available = max(tiles, key=lambda figures: figures[1] - figures[2])
    elif alone:
        tile = int(alone[1])
    # The size of a tile tells the chip, and so how many tiles an IPU has.
    chip = next((version for version, size in BYTES_PER_TILE.items() if size == available), ipu_version or 2)
    ipu = None if tile is None else tile // TILES[chip]
    result = out_of_memory(ipu, used, available, tile=tile, profile=profile[1].strip() if profile else None)
    if tile is None:
        result.message = "the model does not fit in tile memory"
    elif used is None or not available:
        result.message = f"tile {tile} is out of memory, on IPU {ipu}"
    else:
        excess = f"{used - available:,} bytes over: it needs {used:,} of {available:,}"
        result.message = f"tile {tile} is {excess} ({used / available - 1:.1%} over, on IPU {ipu})"
    result.error = text
    return result


def out_of_memory(
    ipu: int | None, used: int | None, available: int | None, tile: int | None = None, profile: str | None = None
) -> Result:
    """Return a result with these facts of one tile, and no words yet."""
    over = None if used is None or available is None else used - available
    figures = {"bytes_used": used, "bytes_available": available, "bytes_over": over}
    return Result(OUT_OF_MEMORY, facts={"tile": tile, "ipu": ipu, **figures, "profile": profile})
