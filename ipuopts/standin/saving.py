"""Turn each compile of a trace into a config, in the script's process, and write those files, in the command's."""

from __future__ import annotations

import collections
import hashlib
import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any, Iterable, Iterator, NamedTuple

from ipuopts.files import create_atomically, write_atomically
from ipuopts.options.optimizer import KEYS
from ipuopts.redaction import hides_a_secret
from ipuopts.report.export import complete, dump_yaml
from ipuopts.sdk.settings import TEMPORARY_FILE
from ipuopts.standin.records import Compile, SavedConfig
from ipuopts.wording import printable

if TYPE_CHECKING:  # it needs torch, and the command's own process does not
    from ipuopts.trace.verdict import Verdict

_WEIGHTS_FILE = "saveInitializersToFile"
_HEADING = "# Written by ipuopts trace, which replaces this file only while it is unedited. Checksum: "


def config_of(verdict: Verdict, model: Any, optimizer: Any) -> SavedConfig | None:
    """Return the config of a compile, or None if no config can hold its options."""
    from ipuopts.standin.optimizer_keys import keys_of

    config = verdict.config
    if config is None:
        return None
    data = _for_other_runs({key: value for key, value in complete(config).items() if key not in KEYS})
    keys, omissions = ({}, []) if optimizer is None else keys_of(optimizer, model, data)
    if hides_a_secret(data):
        omissions.append("a value that looks like a secret is hidden")
    return SavedConfig(dump_yaml({**data, **keys}), tuple(omissions))


def _for_other_runs(config: dict[str, Any]) -> dict[str, Any]:
    """A script may put its weights in a temporary file, as Optimum does. That path goes when the trace ends."""
    popart = config.get("popart", {})
    if str(popart.get(_WEIGHTS_FILE)).startswith(os.path.join(tempfile.gettempdir(), "")):
        return {**config, "popart": {**popart, _WEIGHTS_FILE: TEMPORARY_FILE}}
    return config


class Saving(NamedTuple):
    """What became of one compile's config."""

    lines: list[str]  # for the user
    has_failed: bool = False


def save_configs(compiles: Iterable[Compile], folder: Path) -> Iterator[Saving]:
    """Write train.yaml, inference.yaml, train-2.yaml and so on. A file that the user wrote or edited stays."""
    counts: collections.Counter[str] = collections.Counter()
    for number, one in enumerate(compiles, 1):
        counts[one.mode] += 1
        name = one.mode if counts[one.mode] == 1 else f"{one.mode}-{counts[one.mode]}"
        if one.config is None:
            yield Saving([f"Compile {number} was not saved, since its options hold a value that no config can"])
        else:
            folder.mkdir(parents=True, exist_ok=True)
            yield _save(one.config, f"The compile at {one.place}", folder / f"{name}.yaml")


def _save(config: SavedConfig, title: str, path: Path) -> Saving:
    remarks = [f"{omission[0].upper()}{omission[1:]}." for omission in config.omissions]
    body = "".join(f"# {printable(line)}\n" for line in (title, *remarks)) + config.text
    text = _with_heading(body)
    if not create_atomically(str(path), text.encode()):
        present = path.read_text("utf-8", "replace")
        if present == _with_heading(present.partition("\n")[2]):
            write_atomically(str(path), text.encode())
        elif text.partition("\n")[0] in present:
            return Saving([f"Kept {path}, which you have edited. The compile has not changed since it was saved."])
        else:
            way_out = "Move it away, or give --save another folder."
            return Saving([f"Did not save {path}, since that would overwrite your edits. {way_out}"], has_failed=True)
    return Saving([f"Saved {path}", *(f"   {remark}" for remark in remarks)])


def _with_heading(body: str) -> str:
    return f"{_HEADING}{hashlib.sha256(body.encode()).hexdigest()[:12]}\n{body}"
