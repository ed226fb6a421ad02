"""What `parse_args` needs, beside a saved config, to reproduce its run.

A saved config holds the values that ran. A script that reads it again makes its changes to `args` again, and some of
its defaults belong to one process. So the file ends with a comment that `parse_args` alone reads:

    # For parse_args: {"parsed": [["lr: 0.4\\n", "lr: 0.1\\n"]], "defaults": ["  shard: 0\\n"]}

It quotes whole entries of the file, so it says nothing of one that has been edited since.
"""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass, field
from typing import Any, Collection, Iterator

from ipuopts.config import launch
from ipuopts.diagnostics import MODES
from ipuopts.diff.records import read_folder
from ipuopts.report.export import dump_yaml
from ipuopts.sources.text import ReadBytes

_MARK = "# For parse_args: "
_SCRIPTS = "application_keys:\n"
# The first process saved these, and the launcher gives each process its own.
_FIRST_RANK = re.compile(r"  ((local|global|node|world)[_-])?rank: (0|-1)\n")
_OF_THE_LAUNCH = re.compile(r"  ((local_)?world_size|master_addr|master_port):")


@dataclass
class Note:
    """How a saved config's entries came about. Each is its text in the file; an empty one stands for none."""

    parsed: list[tuple[str, str]] = field(default_factory=list)
    """Each entry that the script changed, and the entry to parse in its place."""
    defaults: list[str] = field(default_factory=list)
    """The entries of the script's own that nobody gave it."""

    @classmethod
    def of(
        cls, parsed: dict[str, Any], saved: dict[str, Any], unset: Collection[str], defaults: Collection[str]
    ) -> Note:
        """Compare the complete config as it was parsed with the one that runs.

        What the script has filled in for an `unset` argument, such as a name or a seed that it drew, stays.
        """
        before, after = (_by_key(dump_yaml(data)) for data in (parsed, saved))
        note = cls(defaults=[entry for key, entry in after.items() if key[0] == " " and key.strip() in defaults])
        for key in {**after, **before}:
            old, new = before.get(key, ""), after.get(key, "")
            is_added = key[0] == " " and not old
            if old != new and not is_added and key != _key(_SCRIPTS):
                note.parsed.append((new, new if key.strip() in (*unset, "seed") else old))
        return note

    @classmethod
    def in_file(cls, text: str) -> Note:
        lines = [line for line in text.splitlines() if line.startswith(_MARK)]
        if not lines:
            return cls()
        data = json.loads(lines[-1][len(_MARK) :])
        return cls([(str(saved), str(parsed)) for saved, parsed in data["parsed"]], list(map(str, data["defaults"])))

    @property
    def undone(self) -> set[tuple[str, str]]:
        """The changes that resuming takes back."""
        return {(saved, parsed) for saved, parsed in self.parsed if saved != parsed}

    def __str__(self) -> str:
        return _MARK + json.dumps(vars(self)) + "\n" if self.parsed or self.defaults else ""


class SavedConfigReader:
    """Reads files, and gives a saved config as this process should parse it."""

    def __init__(self, read_bytes: ReadBytes) -> None:
        self._read_bytes = read_bytes
        self.expected: list[tuple[str, str]] = []
        """Each entry that the script should arrive at, and the one that it is given."""
        self.defaults: list[str] = []
        """The script's arguments whose saved values nobody gave."""

    def __call__(self, path: str) -> bytes:
        data = self._read_bytes(path)
        text = data.decode("utf-8", "surrogateescape").replace("\r\n", "\n")
        if not re.search(r"(?m)^version: \d+$", text):
            return data
        try:
            note = Note.in_file(text)
        except (ValueError, KeyError, TypeError) as error:
            raise OSError(0, f'its line "{_MARK.strip()}" is damaged, so the run may not resume alike') from error
        by_key = _by_key(text)
        pairs = [pair for pair in note.parsed if by_key.get(_key(pair[0] or pair[1]), "") == pair[0]]
        defaults = [entry for entry in note.defaults if entry in by_key.values()]
        rank = launch.detect(_launcher_variables(by_key.get("distributed_env_vars", ""))).rank
        own, unknown = _of_this_process(os.path.dirname(path) or ".", rank, defaults)
        own += filter(_FIRST_RANK.fullmatch, by_key.values())
        expected = pairs if rank == 0 else [(entry, "") for entry in unknown]  # a rank may change its own
        self.expected += [pair for pair in expected if pair[0] not in own and pair not in self.expected]
        self.defaults += [_key(entry).strip() for entry in defaults]
        changes = {**dict(pair for pair in pairs if pair[0]), **dict.fromkeys(own + unknown, "")}
        removed = [parsed for saved, parsed in pairs if not saved]
        if not changes and not removed:
            return data
        return "".join(_changed(_entries(text), changes, removed)).encode("utf-8", "surrogateescape")


def _changed(entries: list[str], changes: dict[str, str], removed: list[str]) -> Iterator[str]:
    """Yield the entries with their changes, and with those that the script had removed."""
    for entry in entries:
        if _key(entry) == _key(_SCRIPTS):  # it ends the options, and may have held nothing
            yield from (one for one in removed if one[0] != " ")
            yield _SCRIPTS
            yield from (one for one in removed if one[0] == " ")
        else:
            yield changes.get(entry, entry) or "\n" * entry.count("\n")  # so that findings keep their lines


def _launcher_variables(entry: str) -> tuple[str, ...]:
    names = tuple(re.findall(r"\w+", entry)[1:])
    return names if len(names) == 2 else launch.SLURM_VARIABLES


def _of_this_process(folder: str, rank: int, defaults: list[str]) -> tuple[list[str], list[str]]:
    """Return the saved defaults that are not this process's, and those of which the run folder does not tell."""
    own = list(filter(_OF_THE_LAUNCH.match, defaults))
    others = [entry for entry in defaults if entry not in own]
    if not others or (rank == 0 and os.environ.get("LOCAL_RANK", "0") == "0"):
        return own, []
    records = [one for mode in MODES for one in read_folder(folder, mode).records if one.rank == rank != 0]
    if not records:
        return own, others
    seen = {entry for record in records for entry in _entries(dump_yaml(record.data["config"]))}
    return own + [entry for entry in others if entry not in seen], []


def differences(resumed: Collection[tuple[str, str]], parsed: dict[str, Any], saved: dict[str, Any]) -> Iterator[str]:
    """Describe each value that the script was given as in the saved run, and has made something else of."""
    before, after = (_by_key(dump_yaml(data)) for data in (parsed, saved))
    for was, given in resumed:
        key = _key(was or given)
        if given in ("", before.get(key)) and after.get(key, "") != was:
            now = after.get(key, f"no {key.strip()}")
            yield f"the saved run had {was.strip() or 'none'}, and this one has {now.strip()}"


def _entries(text: str) -> list[str]:
    """Split a saved config at each option, and at each of the script's own keys."""
    options, mark, scripts = text.partition("\n" + _SCRIPTS)
    entries = [*re.split(r"(?m)^(?=[^ -])", options + mark), *re.split(r"(?m)^(?=  [^ -]|[^ ])", scripts)]
    return [entry for entry in entries if entry]


def _key(entry: str) -> str:
    """A key of the script's keeps its indent, which tells it from an option."""
    return entry.partition(":")[0]


def _by_key(text: str) -> dict[str, str]:
    return {_key(entry): entry for entry in _entries(text)}
