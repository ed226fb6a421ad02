"""Cache, data, profiling and logs"""

from __future__ import annotations

import os
import re
from typing import Any, Mapping

from ipuopts.options.schema.kinds import BOOL, PATH, Int, List, Or, Text
from ipuopts.options.schema.option import Alias, Option
from ipuopts.options.schema.paths import Folder
from ipuopts.options.schema.plan import Plan
from ipuopts.sdk.popart_keys import ENUMS
from ipuopts.sdk.settings import UNLIMITED_LOGS, Settings

CACHE_SUBFOLDER = "ipuopts-"  # and a hash
DEFAULT_PROFILE_DIR = "profile"
PROFILING = {
    "debug.allowOutOfMemory": "true",
    "autoReport.directory": DEFAULT_PROFILE_DIR,
    "profiler.format": "v3",
    "autoReport.all": "true",
}
_RANDOM_NORMAL = ENUMS["SyntheticDataMode"].index("RandomNormal")
_CACHE = Folder(off=False)


class _Data(Option):
    """Any data set but `synthetic` is the application's business."""

    def overrules(self, value: str) -> tuple[str, ...]:
        return self.replaces if is_synthetic({self.name: value}) else ()


model_cache_path = Option(
    _CACHE,
    "The folder for compiled executables, which go in sub-folders. false turns off a cache that the environment "
    "asks for.",
    aliases=(
        Alias("executable_cache_dir", lambda raw: None if _CACHE.parse(raw) == "" else raw),
        "exec_cache_path",
    ),
    replaces=("popart.cachePath", "popart.enableEngineCaching"),
)
data = _Data(
    Text(),
    "The application's data set. Only synthetic matters here: it means synthetic_data: true.",
    replaces=("synthetic_data",),
    shared="everywhere",
)
synthetic_data = Option(
    BOOL,
    "Make random inputs on the device and transfer nothing, to measure compute alone.",
    default=False,
    aliases=("ipu_generate_data",),
    replaces=("popart.syntheticDataMode",),
)
profile = Option(
    BOOL,
    "Write a PopVision profile, on rank 0 only.",
    default=False,
    aliases=(Alias("enable_profiling", weak=True), Alias("enable_profile", weak=True)),
)
profile_dir = Option(
    Folder(),
    "The profile's folder. Giving it turns profiling on, unless profile is false.",
    default=DEFAULT_PROFILE_DIR,
    aliases=(Alias("profile_path", lambda raw: None if raw is False else raw, weak=True),),
    replaces=("engine_options.autoReport.directory",),
)
log_cycle_count = Option(
    BOOL, "Log the cycles of each step. Needs hardware.", default=False, sets="instrumentWithHardwareCycleCounter"
)
compiler_log_dir = Option(Folder(off="."), "Where PopART writes its logs and dot files.", default=".", sets="log_dir")
max_repeat_logs = Option(
    Or(Int(max=UNLIMITED_LOGS), "unlimited"), "How often PopTorch repeats one log line.", default=4
)
compiled_model_name = Option(Text(), "The model's name in profiles.", sets="model_name")
compilation_progress_bar = Option(
    BOOL, "Show a progress bar while compiling.", default=True, sets="_show_compilation_progress_bar"
)
relax_optimizer_checks = Option(
    BOOL,
    "Silence PopTorch's warnings about unknown optimizer attributes.",
    default=False,
    sets="_relax_optimizer_checks",
)
module_namescope = Option(
    BOOL, "Name operations after the modules that hold them.", default=True, sets="_module_namescope_enabled"
)
source_location_excludes = Option(
    List(PATH, split=False),
    "Path fragments that PopTorch skips when it names the source line of an operation.",
    sets="_source_location_excludes",
)


def is_synthetic(values: Mapping[str, Any]) -> bool:
    """Say whether the IPU makes up its own data. synthetic_data wins over data."""
    return bool(values.get("synthetic_data", values.get("data", "").lower() == "synthetic"))


def is_profiled(values: Mapping[str, Any]) -> bool:
    """Say whether a profile is written. profile wins over profile_dir."""
    return bool(values.get("profile", values.get("profile_dir")))


def cache_root(folder: str) -> str:
    """Return a cache folder without the sub-folder that a build has added to it."""
    root, name = os.path.split(folder)
    return root if root and re.fullmatch(CACHE_SUBFOLDER + "[0-9a-f]{12}", name) else folder


def add_to_plan(plan: Plan) -> None:
    values = plan.values
    if "model_cache_path" in values:
        path = values["model_cache_path"]
        if path is not False:
            plan.put("model_cache_path", "cachePath", path)
        plan.put("model_cache_path", "enableEngineCaching", path is not False)
    if is_synthetic(values):
        plan.put("synthetic_data" if "synthetic_data" in values else "data", "syntheticDataMode", _RANDOM_NORMAL)
    elif "synthetic_data" in values:
        plan.put("synthetic_data", "syntheticDataMode", 0)
    if is_profiled(values):
        engine = {**PROFILING, "autoReport.directory": values.get("profile_dir") or DEFAULT_PROFILE_DIR}
        for entry, value in engine.items():
            plan.merge("profile" if "profile" in values else "profile_dir", "engineOptions", entry, value)
    if "max_repeat_logs" in values:
        lines = values["max_repeat_logs"]
        plan.put("max_repeat_logs", "max_repeat_logs", UNLIMITED_LOGS if lines == "unlimited" else lines)


def recover(left: Settings, values: dict[str, Any]) -> None:
    if left.popart.get("enableEngineCaching") is True and "cachePath" in left.popart:
        del left.popart["enableEngineCaching"]
        values["model_cache_path"] = cache_root(left.popart.pop("cachePath"))
    if left.popart.get("syntheticDataMode") == _RANDOM_NORMAL:
        del left.popart["syntheticDataMode"]
        values["synthetic_data"] = True
    if "max_repeat_logs" in left.poptorch:
        lines = left.poptorch["max_repeat_logs"]
        values["max_repeat_logs"] = "unlimited" if lines == UNLIMITED_LOGS else lines
