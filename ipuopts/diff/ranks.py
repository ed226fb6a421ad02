"""Compare what the ranks of a run saved."""

from __future__ import annotations

import json
import os
import re
from typing import Any, Iterator, NamedTuple, Sequence

from ipuopts.config.loading import Loader
from ipuopts.diagnostics import ConfigError, Mode, Origin, mode_named
from ipuopts.diff.comparing import Change, compare
from ipuopts.options.session import PROFILING

_DIFFERS_BY_DESIGN = ("distributed_process_id", "saveInitializersToFile")


class RankComparison(NamedTuple):
    """The first of `ranks` is what the others are held against."""

    ranks: list[int]
    missing: list[int]
    changes: list[tuple[int, Change]]


def compare_ranks(folder: str, mode: Mode | None, selected: Sequence[int] | None) -> RankComparison:
    """Compare the ranks that a run folder holds: those of training, unless `mode` says otherwise."""
    found = [re.fullmatch(r"rank-(\d+)\.(train|inference)\.json", name) for name in os.listdir(folder)]
    modes = sorted({mode_named(match[2]) for match in found if match and mode in (None, match[2])})
    if not modes:
        return RankComparison([], list(selected or [0]), [])
    mode = modes[-1]
    records = {int(match[1]): _read(os.path.join(folder, match[0])) for match in found if match and match[2] == mode}
    # The lowest rank's count leaves out what an earlier, larger run left behind.
    wanted = sorted(set(selected or range(records[min(records)]["processes"])))
    ranks = [rank for rank in wanted if rank in records]
    changes = [(rank, change) for rank in ranks[1:] for change in _rank_changes(records[ranks[0]], records[rank], mode)]
    return RankComparison(ranks, [rank for rank in wanted if rank not in records], changes)


def _read(path: str) -> dict[str, Any]:
    try:
        with open(path, encoding="utf-8") as file:
            record = dict(json.load(file))
        if not 0 < record["processes"] <= 65536:
            raise ValueError("its count of processes is out of range")
        return {**record, "config": Loader().load(dict(record["config"])), "options": dict(record["options"])}
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise ConfigError.at(Origin("file", path), "invalid-syntax", f"not a rank's saved options: {error!r}") from None


def _rank_changes(first: dict[str, Any], other: dict[str, Any], mode: Mode) -> Iterator[Change]:
    changes = compare(first["config"], other["config"], mode)
    yield from (change for change in changes if change.recompiles is not None or "rank" not in change.key.lower())
    if all(change.recompiles is None for change in changes):
        # The same config can still give other options, through the environment.
        before, after = _comparable(first), _comparable(other)
        for key in {**before, **after}:
            if before.get(key) != after.get(key):
                yield Change(key, before.get(key), after.get(key), None, False, mode)


def _comparable(record: dict[str, Any]) -> dict[str, Any]:
    options = {key: value for key, value in record["options"].items() if key not in _DIFFERS_BY_DESIGN}
    if record["config"].profile:
        engine = options.get("engineOptions", {})
        options["engineOptions"] = {key: value for key, value in engine.items() if key not in PROFILING}
    return options
