"""Recomputation and scheduling"""

from __future__ import annotations

from ipuopts.checker.effective import PHASES, RECOMPUTE_PIPELINE, SCHEDULE, SERIAL
from ipuopts.checker.rules.rule import Finding, Rule
from ipuopts.diagnostics import ERROR, NOTE, TRAIN, WARNING
from ipuopts.options.memory import MERGE_FLAGS
from ipuopts.sdk.popart_keys import EXPLICIT_IR_FLAGS
from ipuopts.wording import shown

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ipuopts.checker.effective import Seen
    from ipuopts.checker.rules.rule import Findings

_EARLY = "scheduleNonWeightUpdateGradientConsumersEarly"
_EXCLUDED = "accumulateOuterFragmentSettings.excludedVirtualGraphs"
_SERIALIZATION = "batchSerializationSettings."


@Rule(
    "recompute-mode-ignored",
    WARNING,
    mode=TRAIN,
    source="examples:vision/cnns/pytorch/utils/ipu_settings.py:50",
    bad="recompute_mode: auto, ipus_per_replica: 2, gradient_accumulation: 3",
    good="recompute_mode: none",
)
def _recompute_mode(s: Seen) -> Findings:
    """recompute_mode is for a model on one IPU. A pipeline recomputes each stage anyway."""
    if s.given.get("recompute_mode", "none") != "none" and s.layout.is_spread:
        message = f"recompute_mode: {s.given['recompute_mode']} is ignored on {s.layout.ipus} IPUs"
        message += ", where the pipeline recomputes anyway" if s.pipelined else ", and nothing else recomputes"
        yield Finding(message, "recompute_mode", s.layout.key, fix="recompute_mode: none")


@Rule(
    "pipeline-recompute-without-pipeline",
    ERROR,
    source="popart:willow/src/ir.cpp:1692",
    on="autoRecomputation",
    bad="ipus_per_replica: 1, popart.autoRecomputation: Pipeline",
    good="popart.autoRecomputation: Standard",
)
def _pipeline_recompute(s: Seen) -> Findings:
    """Recomputation by pipeline stage needs a pipeline, in inference too."""
    if s.recomputation == RECOMPUTE_PIPELINE and s.phases < 2 and s.pipelining is False:
        message = "autoRecomputation: Pipeline needs pipelined execution on more than 1 IPU"
        yield Finding(
            message, s.key("autoRecomputation"), s.layout.key, "execution", fix="popart.autoRecomputation: Standard"
        )


@Rule(
    "pipelining-off-keeps-recompute",
    ERROR,
    on="enablePipelining",
    source="poptorch:popart_compiler/source/Compiler.cpp:575",
    bad="ipus_per_replica: 2, gradient_accumulation: 3, popart.enablePipelining: false",
    good="execution: sharded",
)
def _forced_off(s: Seen) -> Findings:
    """The pipelined strategy on several IPUs selects recomputation by stage even when pipelining is forced off,
    and PopART refuses that without a pipeline."""
    if not s.pipelining and "autoRecomputation" not in s.raw and s.recomputation == RECOMPUTE_PIPELINE and s.phases < 2:
        message = "with enablePipelining off, the pipelined strategy still selects autoRecomputation: Pipeline"
        yield Finding(message, s.key("enablePipelining"), s.layout.key, fix="execution: sharded")


@Rule(
    "explicit-recompute-with-implicit-pipeline",
    ERROR,
    source="popart:willow/src/ir.cpp:1464",
    on="explicitRecomputation",
    bad="ipus_per_replica: 2, gradient_accumulation: 3, popart.explicitRecomputation: true",
    good="popart.explicitRecomputation: null",
)
def _explicit_recompute(s: Seen) -> Findings:
    """A pipeline recomputes by stage by default, and explicit recomputation can do that only in an explicit one."""
    if (
        s.raw["explicitRecomputation"]
        and s.implicit_pipelining
        and s.recomputation == RECOMPUTE_PIPELINE
        and s.phases < 2
    ):
        key = s.key("explicitRecomputation")
        yield Finding("explicitRecomputation does not work in an implicit pipeline", key, s.layout.key, fix=s.drop(key))


@Rule(
    "explicit-pipeline-needs-explicit-recompute",
    ERROR,
    source="popart:willow/src/transforms/pipeline.cpp:1964",
    bad="ipus_per_replica: 2, gradient_accumulation: 3, popart.useHostCopyOps: true, "
    "popart.enableExplicitMainLoops: true",
    good="popart.explicitRecomputation: true",
)
def _explicit_pipeline(s: Seen) -> Findings:
    """Host copy ops and explicit main loops make a pipeline explicit, and that needs explicit recomputation."""
    if (
        s.raw.get("enableExplicitMainLoops")
        and s.host_copies
        and not s.raw.get("explicitRecomputation")
        and s.pipelining
    ):
        message = "an explicit pipeline needs explicitRecomputation"
        yield Finding(message, s.key("enableExplicitMainLoops"), s.layout.key, fix="popart.explicitRecomputation: true")


@Rule(
    "explicit-loops-need-host-copy",
    ERROR,
    source="popart:willow/src/ir.cpp:739",
    on="enableExplicitMainLoops",
    bad="popart.enableExplicitMainLoops: true",
    good="popart.useHostCopyOps: true",
)
def _explicit_loops(s: Seen) -> Findings:
    """Explicit main loops move their data with host copy ops."""
    if s.explicit_loops and not s.host_copies:
        yield Finding(
            "enableExplicitMainLoops needs useHostCopyOps",
            s.key("enableExplicitMainLoops"),
            fix="popart.useHostCopyOps: true",
        )


@Rule(
    "explicit-ir-order",
    WARNING,
    source="poptorch:popart_compiler/source/SessionOptions.cpp:115",
    on="enableExplicitIR",
    bad="popart.explicitRecomputation: false, popart.enableExplicitIR: true",
    good="popart.explicitRecomputation: null",
)
def _explicit_ir(s: Seen) -> Findings:
    """enableExplicitIR writes three flags. Where one of them is set too, whichever key comes later wins."""
    held = s.draft.settings.popart
    for flag in EXPLICIT_IR_FLAGS:
        if flag in held and held[flag] != held["enableExplicitIR"]:
            message = f"enableExplicitIR and {flag} disagree, and only their order makes {flag} {shown(s.raw[flag])}"
            yield Finding(message, s.key(flag), s.key("enableExplicitIR"), fix=s.drop(s.key(flag)))


@Rule(
    "alias-zero-copy",
    ERROR,
    source="popart:willow/src/ir.cpp:727",
    on="aliasZeroCopy",
    bad="popart.aliasZeroCopy: true",
    good="popart.explicitRecomputation: true",
)
def _alias(s: Seen) -> Findings:
    """Zero-copy aliasing needs explicit recomputation, and no implicit pipeline."""
    if s.raw["aliasZeroCopy"] and (s.implicit_pipelining or not s.raw.get("explicitRecomputation")):
        reason = "does not work in an implicit pipeline" if s.implicit_pipelining else "needs explicitRecomputation"
        yield Finding(
            f"aliasZeroCopy {reason}", s.key("aliasZeroCopy"), s.layout.key, fix="popart.aliasZeroCopy: false"
        )


@Rule(
    "recompute-ignored-when-phased",
    WARNING,
    source="popart:willow/src/ir.cpp:1465",
    on="autoRecomputation",
    bad="execution: serial_phased, execution_phases: [a, b], recompute_mode: auto",
    good="recompute_mode: none",
)
def _phased_recompute(s: Seen) -> Findings:
    """With two phases or more, PopART skips its automatic choice of what to recompute."""
    if s.recomputation and s.phases > 1:
        key = s.key("autoRecomputation")
        yield Finding(f"{key} is ignored with {s.phases} execution phases", key, "execution", fix=s.drop(key))


@Rule(
    "sharded-loses-recompute",
    NOTE,
    source="poptorch:popart_compiler/source/Compiler.cpp:596",
    mode=TRAIN,
    bad="execution: sharded, ipus_per_replica: 2",
    good="execution: pipelined, gradient_accumulation: 3",
)
def _sharded_recompute(s: Seen) -> Findings:
    """Unlike a pipeline, sharded execution neither overlaps its stages nor recomputes."""
    if s.sharded and "autoRecomputation" not in s.raw and s.knows_layout() and s.layout.is_spread:
        message = f"sharded training on {s.layout.ipus} IPUs runs one stage at a time, and keeps every activation"
        yield Finding(message, "execution", s.layout.key, fix="popart.autoRecomputation: Standard")


@Rule(
    "merge-collectives-with-serial-schedule",
    ERROR,
    source="popart:willow/src/transforms/contiguatecollectivesformerging.cpp:45",
    on=MERGE_FLAGS[0],
    bad="tuning: none, merge_collectives: true",
    good="popart.accumulateOuterFragmentSettings.schedule: OverlapMemoryOptimized",
)
def _merge_serial(s: Seen) -> Findings:
    """Preparing merged collectives fails under the Serial schedule, which is the default, with any number of
    replicas and in inference too. A pipelined strategy that clips gradients gets another schedule: state
    max_grad_norm if yours does."""
    if s.raw[MERGE_FLAGS[0]] and s.schedule == SERIAL:
        key = s.key(MERGE_FLAGS[0])
        may_clip = s.training and s.pipelined and SCHEDULE not in s.raw
        keys = (s.key(SCHEDULE), key) if SCHEDULE in s.raw else (key, s.key(SCHEDULE))
        message = "merged collectives do not work with the Serial schedule" + (
            "" if SCHEDULE in s.raw else ", the default"
        )
        yield Finding(
            message,
            *keys,
            fix=[
                f"popart.{SCHEDULE}: OverlapMemoryOptimized",
                f"{key}: false",
                "state max_grad_norm, if your optimizer clips" * may_clip,
            ],
        )


@Rule(
    "early-gradient-consumers-no-effect",
    WARNING,
    source="popart:willow/src/sessionoptions.cpp:279",
    mode=TRAIN,
    on=_EARLY,
    bad="recompute_mode: auto, popart.scheduleNonWeightUpdateGradientConsumersEarly: true",
    good="recompute_mode: none",
)
def _early(s: Seen) -> Findings:
    """The flag works only while PopART delays weight updates. When tuning set it, this is a note."""
    causes = {
        "explicitRecomputation": s.raw.get("explicitRecomputation"),
        "enableExplicitMainLoops": s.explicit_loops,
        "delayVarUpdates": not s.get("delayVarUpdates"),
        PHASES: s.phases > 1,
        _SERIALIZATION + "factor": s.get(_SERIALIZATION + "factor") > 1,
    }
    cause = next((setting for setting, holds in causes.items() if holds), None)
    if s.raw[_EARLY] and cause:
        key = s.key(_EARLY)
        other = s.key(cause) if cause in s.raw else "execution" if cause == PHASES else "overlap_io"
        yield Finding(
            f"{_EARLY} has no effect with {other}",
            key,
            other,
            fix=s.drop(key),
            severity=NOTE if s.is_tuned(key) else "",
        )


@Rule(
    "excluded-graphs-no-effect",
    WARNING,
    source="popart:willow/src/ir.cpp:1622",
    mode=TRAIN,
    on=_EXCLUDED,
    bad="tuning: none, popart.accumulateOuterFragmentSettings.excludedVirtualGraphs: [0]",
    good="tuning: reference",
)
def _excluded(s: Seen) -> Findings:
    """Graphs are excluded from the overlap, so an overlapped schedule is needed."""
    if s.raw[_EXCLUDED] and s.schedule < 2:
        message = "excludedVirtualGraphs is ignored without an overlapped schedule"
        yield Finding(
            message,
            s.key(_EXCLUDED),
            s.key(SCHEDULE),
            fix=[s.drop(s.key(_EXCLUDED)), f"popart.{SCHEDULE}: OverlapMemoryOptimized"],
        )


@Rule(
    "merge-thresholds-no-effect",
    WARNING,
    source="popart:willow/src/ir.cpp:1498",
    mode=TRAIN,
    bad="popart.looseThresholdAtPeak: 4000",
    good="popart.mergeVarUpdate: AutoLoose",
)
def _merge_thresholds(s: Seen) -> Findings:
    """Only the automatic ways of merging weight updates read their thresholds."""
    for setting, methods in (("mergeVarUpdateMemThreshold", (2, 3)), ("looseThresholdAtPeak", (2,))):
        if setting in s.raw and s.get("mergeVarUpdate") not in methods:
            message = f"{setting} is ignored unless mergeVarUpdate is AutoLoose" + " or AutoTight" * (3 in methods)
            yield Finding(message, s.key(setting), s.key("mergeVarUpdate"), fix="popart.mergeVarUpdate: AutoLoose")


@Rule(
    "batch-serialization-no-effect",
    WARNING,
    source="popart:willow/src/ir.cpp:1410",
    bad="popart.batchSerializationSettings.method: UnrollStatic",
    good="popart.batchSerializationSettings.factor: 2",
)
def _serialization_unused(s: Seen) -> Findings:
    """Batch serialization starts at a factor of 2."""
    for setting in s.changed_under(_SERIALIZATION) if s.get(_SERIALIZATION + "factor") < 2 else ():
        if not setting.endswith("factor"):
            yield Finding(
                f"{setting} is ignored while the factor is below 2", s.key(setting), fix=s.drop(s.key(setting))
            )


@Rule(
    "batch-serialization-loop",
    WARNING,
    source="popart:willow/src/ir.cpp:774",
    mode=TRAIN,
    on=_SERIALIZATION + "method",
    bad="popart.batchSerializationSettings: {factor: 2, method: Loop}",
    good="popart.batchSerializationSettings.transformContext: Bwd",
)
def _serialization_loop(s: Seen) -> Findings:
    """PopART cannot differentiate the loop. It has a test for this that nothing calls, so the failure comes later."""
    factor, method, context = (s.get(_SERIALIZATION + name) for name in ("factor", "method", "transformContext"))
    if factor > 1 and method == 2 and context == 0:
        message = "training is likely to fail with batch serialization by Loop in the forward context"
        yield Finding(message, s.key(_SERIALIZATION + "method"), fix=f"popart.{_SERIALIZATION}transformContext: Bwd")


@Rule(
    "tie-breaker-invalid",
    ERROR,
    source="popart:willow/src/scheduler.cpp:61",
    on="kahnTieBreaker",
    bad="popart.kahnTieBreaker: fastest",
    good="popart.kahnTieBreaker: FIFO",
)
def _tie_breaker(s: Seen) -> Findings:
    """The scheduler breaks ties by fifo, greedy or random, in any case."""
    if s.raw["kahnTieBreaker"].lower() not in ("fifo", "greedy", "random"):
        message = f"kahnTieBreaker must be fifo, greedy or random, not {shown(s.raw['kahnTieBreaker'])}"
        yield Finding(message, s.key("kahnTieBreaker"), fix="popart.kahnTieBreaker: greedy")
