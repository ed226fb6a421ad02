"""Raw maps"""

from __future__ import annotations

from typing import Any

from ipuopts.options.schema.kinds import BOOL, Choice
from ipuopts.options.schema.maps import SPELLED, Map, PopartMap
from ipuopts.options.schema.option import Option
from ipuopts.options.schema.plan import Plan
from ipuopts.sdk import vocabulary
from ipuopts.sdk.popart_keys import KEYS
from ipuopts.sdk.settings import Settings

# PopART's maps that have an option of their own.
OWN_OPTION = {
    "engineOptions": "engine_options",
    "convolutionOptions": "convolution_options",
    "matmulOptions": "matmul_options",
    "patterns": "patterns",
}
POPART = PopartMap(OWN_OPTION)

popart = Option(
    POPART,
    "Any PopART key, with enums by name or number. A raw key wins over a named option of the same or an earlier "
    "layer. saveInitializersToFile: <tempfile> gives each build a new temporary file.",
)
engine_options = Option(Map(SPELLED, vocabulary.ENGINE), "Poplar engine options.")
convolution_options = Option(
    # PopART reads the dithering key as an integer, so "true" would fail where a bool becomes 1.
    Map(SPELLED, vocabulary.CONVOLUTION, {"enableConvDithering": BOOL}),
    "Options for every convolution.",
)
matmul_options = Option(Map(SPELLED, vocabulary.MATMUL), "PopLibs options for every matmul.")
patterns = Option(
    Map(BOOL, vocabulary.OPTIONAL_PATTERNS, expected="a map of pattern names to true or false"),
    "PopART graph patterns to turn on or off. Only training uses them.",
)
patterns_level = Option(
    Choice("no_patterns", "minimal", "default", "all", enum="PatternsLevel", rule="pattern-invalid"),
    "The set of patterns that `patterns` starts from.",
    default="default",
    sets="patterns_level",
)


def add_to_plan(plan: Plan) -> None:
    for setting, name in OWN_OPTION.items():
        for key, entry, value in plan.under(name):
            plan.merge(key, setting, entry, value)
    for key, setting, value in plan.under("popart"):
        if setting in KEYS:
            plan.put(key, setting, POPART.kind_of(setting).to_sdk(value), raw=True)
        else:
            name, _, entry = setting.partition(".")
            plan.merge(key, name, entry, value)
    held = plan.settings.popart
    if "patterns" in plan.popart_written and "patterns_level" not in held:
        plan.put("patterns", "patterns_level", 2)
    if "patterns_level" in plan.popart_written and "patterns" not in held:
        plan.put("patterns_level", "patterns", {})


def recover(left: Settings, values: dict[str, Any]) -> None:
    for setting, value in left.popart.items():
        name = OWN_OPTION.get(setting, f"popart.{setting}")
        if isinstance(value, dict) and KEYS.get(setting, ("map",))[0] == "map":
            values.update({f"{name}.{entry}": item for entry, item in value.items()})
        elif setting in KEYS or not (isinstance(value, (list, tuple, set)) and not value):
            values[name] = list(value) if isinstance(value, dict) else value
    if values.get("patterns_level") == "default" and left.popart.get("patterns"):
        del values["patterns_level"]
