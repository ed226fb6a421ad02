"""Write each compile of a trace as a config."""

from __future__ import annotations

import collections
import errno
from pathlib import Path
from typing import Iterable, Iterator

from ipuopts.files import write_atomically
from ipuopts.standin.records import Compile
from ipuopts.wording import printable

_MARK = "# Written by ipuopts trace, which replaces this file for as long as this line stands.\n"


def save_configs(compiles: Iterable[Compile], folder: Path) -> Iterator[Path]:
    """Write train.yaml, inference.yaml, train-2.yaml and so on. Raises `OSError` rather than replace the user's own."""
    counts: collections.Counter[str] = collections.Counter()
    texts = {}
    for one in compiles:
        counts[one.mode] += 1
        name = one.mode if counts[one.mode] == 1 else f"{one.mode}-{counts[one.mode]}"
        if one.config is not None:
            texts[folder / f"{name}.yaml"] = f"{_MARK}# The compile at {printable(str(one.place))}\n{one.config}"
    for path in texts:
        if path.exists() and not path.read_bytes().startswith(_MARK.rstrip().encode()):
            raise FileExistsError(errno.EEXIST, "it is not a file of ipuopts trace; choose another folder", str(path))
    for path, text in texts.items():
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(str(path), text.encode())
        yield path
