"""All that a rule reads: the settings that the SDK will see, the facts beside them, and where each came from."""

from __future__ import annotations

from typing import Any, Collection, Mapping, NamedTuple

from ipuopts.config import Config
from ipuopts.config.internal import layer_of, start_of
from ipuopts.config.launch import ALONE, Launch
from ipuopts.diagnostics import DEFAULT, HELD, TRAIN, TUNING, Mode, Origin
from ipuopts.fixes import Fix, remove_keys, unset_keys
from ipuopts.options import OPTIONS
from ipuopts.options.optimizer import clips_gradients
from ipuopts.options.schema.plan import Plan
from ipuopts.options.settings_of import settings_of
from ipuopts.sdk.graph import Trace
from ipuopts.sdk.layout import Layout
from ipuopts.sdk.pipeline import Schedule
from ipuopts.sdk.popart_keys import ENUMS, EXPLICIT_IR_FLAGS, KEYS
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
    Settings,
)
from ipuopts.sources.layer import covers
from ipuopts.values import FrozenMap

SCHEDULE = "accumulateOuterFragmentSettings.schedule"
PHASES = "executionPhaseSettings.phases"
SCHEDULER = ENUMS["AccumulateOuterFragmentSchedule"].index("Scheduler")
SERIAL = ENUMS["AccumulateOuterFragmentSchedule"].index("Serial")
NO_RECOMPUTATION = ENUMS["RecomputationType"].index("None")
RECOMPUTE_PIPELINE = ENUMS["RecomputationType"].index("Pipeline")

# How far apart PopTorch numbers neighbouring phases, by the number of `tensors_liveness`.
_PHASE_STRIDES = {2: 2, 3: 4}


class Fact(NamedTuple):
    """A config value that the model or the optimizer shows."""

    value: Any
    origin: Origin


class Context(NamedTuple):
    """Where a check happens. The defaults describe a lone process with new options and a clean environment."""

    base: Settings = Settings()
    """What the options hold before the config is applied to them."""
    environment: Mapping[str, str] = FrozenMap()
    """The SDK's environment variables that are set."""
    launch: Launch = ALONE
    installed_sdk: str | None = None
    """The release of the PopTorch that the options are built on, such as "3.4"."""
    by_hand: bool = False
    """Whether `base` is what is being checked. The config then says at most where its settings came from."""
    assumes_poprun: bool = False
    """Whether a job that is too large for one process is taken to be launched by PopRun."""
    wants_notes: bool = True
    """False for a build whose notes would go to a logger that is off."""
    options_only: bool = False
    """Whether only options are being built, so that the script may make an optimizer of its own."""
    is_drop_in: bool = False
    """Whether tuning replaces what `base` holds, as in the functions that the drop-ins stand for."""
    excuses_base_entries: bool = False
    """Whether an entry that others build on may leave values to them."""
    place: Origin | None = None
    """The user's line that compiles."""
    is_in_optimum: bool = False
    """Whether that line compiles by way of optimum-graphcore, which has then made the options."""
    lines: Mapping[str, Origin] = FrozenMap()
    """The line of the script that made each setting, by its name in `toDict()`."""
    facts: Mapping[str, Fact] = FrozenMap()
    """What the model and the optimizer show, by config key. It counts for more than what the config states."""
    off_in_some_group: Collection[str] = ()
    """The optimizer's facts are those of its first parameter group. These are off in another."""
    trace: Trace | None = None
    is_whole: bool = True
    """False if forward did not finish, so that the trace is only its start."""

    def without_model(self) -> Context:
        return self._replace(facts=FrozenMap(), trace=None)

    def holds_untyped_values(self) -> bool:
        """A config's values are typed as they are read. Those that the options already hold are not."""
        return self.by_hand or self.base.poptorch != DEFAULTS or self.base.popart != POPART_DEFAULTS


# A check of the config alone, which may run on any machine and under any launcher.
STATIC = Context(assumes_poprun=True, excuses_base_entries=True)


class Job(NamedTuple):
    """All that a rule reads. A question that the layout decides is answered with None while the layout is unknown."""

    source: Config
    """The config as it was loaded, which may serve both modes."""
    config: Config
    """What one mode makes of it."""
    given: Mapping[str, Any]
    """The values that hold, by flat key: the config's, and the facts."""
    plan: Plan
    context: Context
    poptorch: dict[str, Any]
    """PopTorch's own settings, named as in `toDict()`. A value of the wrong type is left out, here and in `popart`."""
    popart: dict[str, Any]
    """The PopART keys that are set."""
    has_untyped_values: bool
    """Whether some values did not come through a config, so that the plan may hold anything."""
    layout: Layout
    mode: Mode
    iterations: int
    accumulation: int
    replicas: int
    """The replicas of one process."""
    processes: int
    needs_poprun: bool
    """Whether `processes` is only assumed, since one process could not drive so many IPUs."""
    missing_facts: set[str]
    """The facts that a rule has asked for in vain. The summary of a check names them."""

    @property
    def training(self) -> bool:
        return self.mode == TRAIN

    @property
    def traced(self) -> Trace | None:
        return self.context.trace

    @property
    def trace(self) -> Trace:
        """The model's forward pass, for a rule that `needs` it."""
        assert self.traced is not None
        return self.traced

    @property
    def total_replicas(self) -> int:
        return self.replicas * self.processes

    @property
    def ipus(self) -> int:
        """The IPUs of one process."""
        return self.replicas * self.layout.ipus

    @property
    def serves_both_modes(self) -> bool:
        return self.config.origin("mode") == DEFAULT

    @property
    def pipelined(self) -> bool:
        """Whether the strategy is the pipelined one. On one IPU that makes no pipeline: see `pipelining`."""
        return bool(self.poptorch["execution_mode"] == PIPELINED)

    @property
    def sharded(self) -> bool:
        return bool(self.poptorch["execution_mode"] == SHARDED)

    @property
    def phased(self) -> bool:
        return bool(self.poptorch["execution_mode"] == PHASED)

    @property
    def offline(self) -> bool:
        return bool(self.poptorch["connection_type"] == NEVER_CONNECT)

    @property
    def ipu_model(self) -> bool:
        """Whether the target is the IPU Model, the SDK's simulator."""
        return bool(self.poptorch.get("use_model", self.ipu_model_variable() is not None))

    @property
    def output_mode(self) -> int:
        if self.poptorch["output_mode"] != DEFAULT_OUTPUT:
            return int(self.poptorch["output_mode"])
        return FINAL if self.training else ALL

    @property
    def overlap(self) -> bool:
        """Whether the model asks for overlapped IO."""
        return bool(self.given.get("overlap_io"))

    @property
    def io_tiles(self) -> int:
        return int(self.poptorch.get("numIOTiles") or self.popart.get("numIOTiles", 0))

    @property
    def clips(self) -> bool:
        """Whether the optimizer clips gradients."""
        return self.training and clips_gradients(self.given)

    @property
    def pipelining(self) -> bool | None:
        """Whether PopART builds a pipeline."""
        if "enablePipelining" in self.popart:
            return bool(self.popart["enablePipelining"])
        if not self.pipelined:
            return False
        return self.layout.is_spread if self.knows_layout() else None

    @property
    def pipeline(self) -> Schedule | None:
        """When each stage works, if there is a pipeline."""
        schedule = Schedule.of(self.layout.path, self.training, self.accumulation, self.iterations)
        return schedule if len(schedule.path) > 1 and self.pipelining else None

    @property
    def explicit_loops(self) -> bool:
        return bool(self.popart.get("enableExplicitMainLoops", self.overlap))

    @property
    def host_copies(self) -> bool:
        return bool(self.popart.get("useHostCopyOps", self.overlap))

    @property
    def implicit_pipelining(self) -> bool | None:
        return not (self.explicit_loops and self.host_copies) and self.pipelining

    @property
    def recomputation(self) -> int:
        """The number of PopART's `RecomputationType`."""
        default = RECOMPUTE_PIPELINE if self.pipelined and self.layout.is_spread else NO_RECOMPUTATION
        return int(self.popart.get("autoRecomputation", default))

    @property
    def schedule(self) -> int:
        """The number of PopART's `AccumulateOuterFragmentSchedule`."""
        return int(self.popart.get(SCHEDULE, SCHEDULER if self.pipelined and self.clips else SERIAL))

    @property
    def phases(self) -> int:
        """The count of execution phases that PopART is given."""
        if PHASES in self.popart or not self.phased:
            return int(self.popart_or_default(PHASES))
        if self.poptorch.get("tensors_liveness"):
            gap_before_backward = 3
        else:
            gap_before_backward = int(self.poptorch.get("separate_backward_phase", False))
        return self.last_phase + 1 + gap_before_backward

    @property
    def last_phase(self) -> int:
        """The number that PopTorch gives the last phase of the forward pass."""
        count = len(self.poptorch["phases"]) or 2  # toDict() leaves the phases out; from two up, all behave alike here
        return (count - 1) * _PHASE_STRIDES.get(self.poptorch.get("tensors_liveness", 0), 1)

    def ipu_model_variable(self) -> str | None:
        """Return the environment variable that selects the IPU Model, if one does."""
        environment = self.context.environment
        for name in ("POPTORCH_IPU_MODEL", "POPTORCH_SMALL_IPU_MODEL"):
            if environment and environment.get(name, "0").strip().lstrip("+-0")[:1].isdecimal():
                return name
        return None

    def knows_layout(self) -> bool:
        """Say whether the layout is stated, and note it as missing if not."""
        if self.layout.key is None:
            self.missing_facts.add("layout")
        return self.layout.key is not None

    def fact(self, name: str) -> Any:
        """Return a config value that a rule cannot do without, and note it as missing if there is none."""
        if name not in self.given:
            self.missing_facts.add(name)
        return self.given.get(name)

    def popart_or_default(self, key: str) -> Any:
        return self.popart.get(key, KEYS[key].default)

    def changed_under(self, prefix: str) -> list[str]:
        """Return the PopART keys of one group that differ from their defaults."""
        return [key for key, value in self.popart.items() if key.startswith(prefix) and value != KEYS[key].default]

    def key(self, setting: str, entry: str | None = None) -> str:
        """Return the config key that wrote a setting, or that would."""
        plan = self.plan
        if entry is not None and f"{setting}.{entry}" in plan.entries_written:
            return plan.entries_written[f"{setting}.{entry}"]
        if setting in EXPLICIT_IR_FLAGS and setting not in plan.settings.popart and "enableExplicitIR" in self.popart:
            setting = "enableExplicitIR"
        writer = plan.poptorch_written.get(setting) or plan.popart_written.get(setting)
        if writer is not None and entry is None:
            return writer
        named = (option.name for option in OPTIONS.values() if option.sets == setting)
        return next(named, f"popart.{setting}.{entry}" if entry else f"popart.{setting}")

    def is_observed(self, key: str) -> bool:
        """Say whether a value is known only from the model or the optimizer."""
        fact = self.context.facts.get(key)
        return fact is not None and fact.value != self.config.given.get(key)

    def origin(self, key: str) -> Origin:
        """Return where a key's value came from: the model, a setter in the script, or the config."""
        if self.is_observed(key):
            return self.context.facts[key].origin
        lines = self.context.lines
        for setting in settings_of(key) if lines else ():
            if setting in lines:
                return lines[setting]
        return HELD if key in self.config.given and key not in self.given else self.config.origin(key)

    def is_tuned(self, key: str) -> bool:
        return self.origin(key) == TUNING

    def drop(self, *keys: str) -> Fix:
        """Return the fix that takes keys away."""
        return drop_fix(self.config, *keys)


def drop_fix(config: Config, *keys: str) -> Fix:
    """Return the fix that takes keys from one mode's config: `unset` reaches only what is inherited or tuned."""
    own_files = (None, start_of(config).file)
    inherited = [key for key in keys if config.origin(key) == TUNING or config.origin(key).file not in own_files]
    shadowed = layer_of(config).shadowed
    uncovered = [key for key in keys if key not in inherited and any(covers(key, name) for name in shadowed)]
    return remove_keys(*(key for key in keys if key not in inherited)) + unset_keys(*inherited, *uncovered)
