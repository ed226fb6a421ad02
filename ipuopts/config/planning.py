"""From one mode's config to the settings that PopTorch will hold."""

from __future__ import annotations

from ipuopts.diagnostics import TRAIN
from ipuopts.options import OPTIONS, PLANNERS
from ipuopts.options.pipeline import layout_of
from ipuopts.options.schema.plan import Draft
from ipuopts.options.session import is_profiled
from ipuopts.sdk.settings import ALL, DEFAULT_OUTPUT, EVERY_N, FINAL

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Collection

    from ipuopts.config import Config
    from ipuopts.sdk.settings import Settings


def plan(config: Config, base: Settings, only: Collection[str] | None = None) -> Draft:
    """Plan a config that `for_mode` returned, on top of `base`. With `only`, no other key is set."""
    given = config.given
    values = {key: value for key, value in given.items() if only is None or key in only}
    if is_profiled(values) and _rank(config, base):
        values["profile"] = False  # other ranks would write over rank 0's profile
    draft = Draft(values, layout_of(given, base.own), base)
    for key, value in values.items():
        option = OPTIONS.get(key)
        if option is not None and option.sets is not None:
            draft.put(key, option.sets, option.kind.to_sdk(value))
    for plan_topic in PLANNERS:
        plan_topic(draft)
    _plan_processes(draft)
    own = draft.settings.own
    if only is None and own["output_mode"] == DEFAULT_OUTPUT:
        draft.put("output_mode", "output_mode", FINAL if config.mode == TRAIN else ALL)
    if "output_mode" in draft.own_written and "output_return_period" not in values and own["output_mode"] != EVERY_N:
        own["output_return_period"] = 1
    return draft


def _rank(config: Config, base: Settings) -> object:
    """Graphcore's applications keep their rank in the arguments."""
    held = config.given.get("distributed_process_id", base.own["distributed_process_id"])
    return held or config._own_value("popdist_rank")


def _plan_processes(draft: Draft) -> None:
    values, own = draft.values, draft.settings.own
    if "distributed_processes" in values or "distributed_process_id" in values:
        processes = values.get("distributed_processes", own["num_distributed_processes"])
        rank = values.get("distributed_process_id", own["distributed_process_id"] if processes > 1 else 0)
        draft.put("distributed_processes", "num_distributed_processes", processes)
        draft.put("distributed_process_id", "distributed_process_id", rank)
    if "replicas" in values:
        draft.put(
            "replicas", "replication_factor", max(1, values["replicas"] // max(1, own["num_distributed_processes"]))
        )
