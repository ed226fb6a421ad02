"""Compare what the ranks of a run saved."""

from __future__ import annotations

from typing import Any, Iterator, NamedTuple, Sequence

from ipuopts.config.loading import Loader
from ipuopts.diagnostics import MODES, Mode
from ipuopts.diff.comparing import Change, compare, keeping_secrets
from ipuopts.diff.records import read_folder
from ipuopts.options.session import PROFILING

_DIFFERS_BY_DESIGN = ("distributed_process_id", "saveInitializersToFile")


class RankComparison(NamedTuple):
    """How the ranks of a folder's latest launch differ. The first of `ranks` is what the others are held against."""

    ranks: list[int]
    missing: list[int]
    """The ranks that saved nothing in that launch."""
    changes: list[tuple[int, Change]]
    """Each difference, after its rank."""
    stale: list[int]
    """Those of `missing` that have a record of an earlier launch."""


def compare_ranks(folder: str, mode: Mode | None, selected: Sequence[int] | None) -> RankComparison:
    """Compare the ranks of a run folder's latest launch: those of training, unless `mode` says otherwise."""
    for saved_mode in [mode] if mode else MODES:
        saved = read_folder(folder, saved_mode)
        if saved.records or saved.unreadable:
            break
    latest = saved.latest()
    processes = next((record.processes for record in latest.values()), 1)
    wanted = sorted(set(selected or range(processes)))
    ranks, missing = [rank for rank in wanted if rank in latest], [rank for rank in wanted if rank not in latest]
    unreadable = [rank for rank in saved.unreadable if rank in missing or not latest]
    if unreadable:
        raise saved.unreadable[min(unreadable)]
    loaded = {rank: {**latest[rank].data, "config": Loader().load(latest[rank].data["config"])} for rank in ranks}
    changes = [
        (rank, change) for rank in ranks[1:] for change in _rank_changes(loaded[ranks[0]], loaded[rank], saved_mode)
    ]
    return RankComparison(ranks, missing, changes, sorted({record.rank for record in saved.records} & set(missing)))


def _rank_changes(first: dict[str, Any], other: dict[str, Any], mode: Mode) -> Iterator[Change]:
    changes = compare(first["config"], other["config"], mode)
    # An application's key such as local_rank is meant to differ.
    yield from (change for change in changes if change.recompiles is not None or "rank" not in change.key.lower())
    if all(change.recompiles is None for change in changes):
        # The same config can still give other options, through the environment.
        before, after = _comparable(first), _comparable(other)
        yield from keeping_secrets(
            Change(key, before.get(key), after.get(key), recompiles=None, stale_cache=False, mode=mode)
            for key in {**before, **after}
            if before.get(key) != after.get(key)
        )


def _comparable(record: dict[str, Any]) -> dict[str, Any]:
    options = {key: value for key, value in record["options"].items() if key not in _DIFFERS_BY_DESIGN}
    if record["config"].profile:
        engine = options.get("engineOptions", {})
        options["engineOptions"] = {key: value for key, value in engine.items() if key not in PROFILING}
    return options
