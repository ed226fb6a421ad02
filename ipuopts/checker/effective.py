"""What the SDK will see: the settings, with all that PopTorch decides before PopART gets them."""

from __future__ import annotations

from ipuopts.config.launch import ALONE
from ipuopts.diagnostics import DEFAULT, TRAIN, TUNING
from ipuopts.options import OPTIONS
from ipuopts.options.optimizer import clips_gradients
from ipuopts.sdk.hardware import MOST_IPUS_PER_PROCESS, fewest_processes
from ipuopts.sdk.popart_keys import EXPLICIT_IR_FLAGS, KEYS
from ipuopts.sdk.settings import (
    ALL,
    DEFAULT_OUTPUT,
    DEFAULTS,
    FINAL,
    NEVER_CONNECT,
    PHASED,
    PIPELINED,
    POPART_DEFAULTS,
    SHARDED,
)
from ipuopts.sdk.value_types import well_typed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Mapping

    from ipuopts.config import Config
    from ipuopts.config.launch import Launch
    from ipuopts.options.schema.plan import Draft
    from ipuopts.sdk.settings import Settings

SCHEDULE = "accumulateOuterFragmentSettings.schedule"
PHASES = "executionPhaseSettings.phases"
SERIAL = 1
RECOMPUTE_PIPELINE = 3


class Situation:
    """Where a check happens. A static check has no `environment`, and takes PopRun for granted where it is needed."""

    __slots__ = ("base", "environment", "launch", "installed_sdk", "by_hand", "has_foreign_values")

    def __init__(
        self,
        base: Settings,
        environment: Mapping[str, str] | None = None,
        launch: Launch = ALONE,
        installed_sdk: str | None = None,
        by_hand: bool = False,
    ) -> None:
        self.base, self.environment, self.launch = base, environment, launch
        self.installed_sdk, self.by_hand = installed_sdk, by_hand
        # Values from a config are typed as they are read; those that the options already hold are not.
        self.has_foreign_values = by_hand or base.own != DEFAULTS or base.popart != POPART_DEFAULTS


class Seen:
    """`own` and `raw` hold only values of the right type. A question that the layout decides is None while unknown."""

    def __init__(self, config: Config, draft: Draft, situation: Situation, may_use_poprun: bool) -> None:
        self.config, self.draft, self.situation = config, draft, situation
        self.given = config.given
        self.lacking: set[str] = set()
        self.environment: Mapping[str, str] = situation.environment or {}
        typed = well_typed(draft.settings) if situation.has_foreign_values else draft.settings
        own = self.own = typed.own
        self.raw = _with_explicit_ir(typed.popart)
        self.layout = draft.layout
        self.training = self.given["mode"] == TRAIN
        self.is_shared = config.origin("mode") == DEFAULT
        self.iterations: int = max(1, own["device_iterations"])
        self.accumulation: int = max(1, own["gradient_accumulation"])
        self.replicas: int = max(1, own["replication_factor"])  # of one process
        self.processes: int = max(1, own["num_distributed_processes"])
        self.total_replicas = self.replicas * self.processes
        is_alone = situation.launch.launcher is None and "distributed_processes" not in self.given
        self.needs_poprun = False
        if may_use_poprun and is_alone and self.replicas * self.layout.ipus > MOST_IPUS_PER_PROCESS:
            self.processes = fewest_processes(self.total_replicas, self.layout.ipus)
            self.replicas, self.needs_poprun = self.total_replicas // self.processes, self.processes > 1
        self.ipus = self.replicas * self.layout.ipus  # of one process
        self.pipelined = own["execution_mode"] == PIPELINED
        self.sharded = own["execution_mode"] == SHARDED
        self.phased = own["execution_mode"] == PHASED
        self.offline = own["connection_type"] == NEVER_CONNECT
        self.ipu_model: bool = own.get("use_model", self.model_variable() is not None)
        self.output_mode: int = own["output_mode"]
        if self.output_mode == DEFAULT_OUTPUT:
            self.output_mode = FINAL if self.training else ALL
        self.overlap = bool(self.given.get("overlap_io"))
        self.io_tiles: int = own.get("numIOTiles") or self.raw.get("numIOTiles", 0)
        self.clips = self.training and clips_gradients(self.given)

    def model_variable(self) -> str | None:
        """Return the environment variable that selects the IPU Model, if one does."""
        for name in ("POPTORCH_IPU_MODEL", "POPTORCH_SMALL_IPU_MODEL"):
            if self.environment and self.environment.get(name, "0").strip().lstrip("+-0")[:1].isdecimal():
                return name
        return None

    def knows_layout(self) -> bool:
        if self.layout.key is None:
            self.lacking.add("layout")
        return self.layout.key is not None

    def fact(self, name: str) -> Any:
        if name not in self.given:
            self.lacking.add(name)
        return self.given.get(name)

    def get(self, key: str) -> Any:
        """Return a PopART key's raw value, or its default."""
        return self.raw.get(key, KEYS[key][1])

    def changed_under(self, prefix: str) -> list[str]:
        """Return the raw keys of one group that differ from their defaults."""
        return [key for key, value in self.raw.items() if key.startswith(prefix) and value != KEYS[key][1]]

    @property
    def pipelining(self) -> bool | None:
        if "enablePipelining" in self.raw:
            return bool(self.raw["enablePipelining"])
        return self.pipelined and (self.layout.is_spread if self.knows_layout() else None)

    @property
    def explicit_loops(self) -> bool:
        return bool(self.raw.get("enableExplicitMainLoops", self.overlap))

    @property
    def host_copies(self) -> bool:
        return bool(self.raw.get("useHostCopyOps", self.overlap))

    @property
    def implicit_pipelining(self) -> bool | None:
        return not (self.explicit_loops and self.host_copies) and self.pipelining

    @property
    def recomputation(self) -> int:
        return int(self.raw.get("autoRecomputation", RECOMPUTE_PIPELINE * (self.pipelined and self.layout.is_spread)))

    @property
    def schedule(self) -> int:
        return int(self.raw.get(SCHEDULE, 0 if self.pipelined and self.clips else SERIAL))

    @property
    def phases(self) -> int:
        if PHASES in self.raw or not self.phased:
            return int(self.get(PHASES))
        gap = 3 if self.own.get("tensors_liveness") else int(self.own.get("separate_backward_phase", False))
        return self.last_phase + 1 + gap

    @property
    def last_phase(self) -> int:
        # toDict() leaves the phases out; any number from two up behaves alike in the rules.
        stride = {2: 2, 3: 4}.get(self.own.get("tensors_liveness", 0), 1)
        return ((len(self.own["phases"]) or 2) - 1) * stride

    def key(self, setting: str, entry: str | None = None) -> str:
        """Return the config key that wrote a setting, or that would."""
        draft = self.draft
        if entry is not None and f"{setting}.{entry}" in draft.entries_written:
            return draft.entries_written[f"{setting}.{entry}"]
        if setting in EXPLICIT_IR_FLAGS and setting not in draft.settings.popart and "enableExplicitIR" in self.raw:
            setting = "enableExplicitIR"
        writer = draft.own_written.get(setting) or draft.popart_written.get(setting)
        if writer is not None and entry is None:
            return writer
        named = (option.name for option in OPTIONS.values() if option.sets == setting)
        return next(named, f"popart.{setting}" + (f".{entry}" if entry else ""))

    def is_tuned(self, key: str) -> bool:
        return self.config.origin(key) == TUNING

    def drop(self, *keys: str) -> str:
        """Return the fix that takes keys away: `unset` reaches only what is inherited or tuned."""
        own_files = (None, self.config._place.file)
        inherited = [key for key in keys if self.is_tuned(key) or self.config.origin(key).file not in own_files]
        steps = [f"remove {key}" for key in keys if key not in inherited]
        return " and ".join(steps + [f"unset: [{', '.join(inherited)}]"] * bool(inherited))


def _with_explicit_ir(raw: dict[str, Any]) -> dict[str, Any]:
    """Keys apply in order, and enableExplicitIR writes three others."""
    if "enableExplicitIR" not in raw:
        return raw
    effective: dict[str, Any] = {}
    for key, value in raw.items():
        effective.update(dict.fromkeys((key, *(EXPLICIT_IR_FLAGS if key == "enableExplicitIR" else ())), value))
    return effective
