"""Recomputation"""

from __future__ import annotations

from ipuopts.diagnostics import ERROR, NOTE, TRAIN, WARNING
from ipuopts.fixes import set_key
from ipuopts.rules.effective import RECOMPUTE_PIPELINE, EffectiveSettings
from ipuopts.rules.rule import Finding, Findings, rule
from ipuopts.sdk.popart_keys import EXPLICIT_IR_FLAGS
from ipuopts.wording import shown


@rule(
    "recompute-mode-ignored",
    WARNING,
    mode=TRAIN,
    source="examples:vision/cnns/pytorch/utils/ipu_settings.py:50",
    bad="recompute_mode: auto, ipus_per_replica: 2, gradient_accumulation: 3",
    good="recompute_mode: none",
)
def _recompute_mode(settings: EffectiveSettings) -> Findings:
    """recompute_mode is for a model on one IPU. A pipeline recomputes each stage anyway."""
    if settings.given.get("recompute_mode", "none") != "none" and settings.layout.is_spread:
        message = f"recompute_mode: {settings.given['recompute_mode']} is ignored on {settings.layout.ipus} IPUs"
        message += ", where the pipeline recomputes anyway" if settings.pipelined else ", and nothing else recomputes"
        yield Finding(message, "recompute_mode", settings.layout.key, fix=set_key("recompute_mode", "none"))


@rule(
    "pipeline-recompute-without-pipeline",
    ERROR,
    source="popart:willow/src/ir.cpp:1692",
    on="autoRecomputation",
    bad="ipus_per_replica: 1, popart.autoRecomputation: Pipeline",
    good="popart.autoRecomputation: Standard",
)
def _pipeline_recompute(settings: EffectiveSettings) -> Findings:
    """Recomputation by pipeline stage needs a pipeline, in inference too."""
    if settings.recomputation == RECOMPUTE_PIPELINE and settings.phases < 2 and settings.pipelining is False:
        message = "autoRecomputation: Pipeline needs pipelined execution on more than 1 IPU"
        yield Finding(
            message,
            settings.key("autoRecomputation"),
            settings.layout.key,
            "execution",
            fix=set_key("popart.autoRecomputation", "Standard"),
        )


@rule(
    "pipelining-off-keeps-recompute",
    ERROR,
    on="enablePipelining",
    source="poptorch:popart_compiler/source/Compiler.cpp:575",
    bad="ipus_per_replica: 2, gradient_accumulation: 3, popart.enablePipelining: false",
    good="execution: sharded",
)
def _forced_off(settings: EffectiveSettings) -> Findings:
    """The pipelined strategy on several IPUs selects recomputation by stage even when pipelining is forced off,
    and PopART refuses that without a pipeline."""
    if (
        not settings.pipelining
        and "autoRecomputation" not in settings.popart
        and settings.recomputation == RECOMPUTE_PIPELINE
        and settings.phases < 2
    ):
        message = "with enablePipelining off, the pipelined strategy still selects autoRecomputation: Pipeline"
        yield Finding(
            message, settings.key("enablePipelining"), settings.layout.key, fix=set_key("execution", "sharded")
        )


@rule(
    "explicit-recompute-with-implicit-pipeline",
    ERROR,
    source="popart:willow/src/ir.cpp:1464",
    on="explicitRecomputation",
    bad="ipus_per_replica: 2, gradient_accumulation: 3, popart.explicitRecomputation: true",
    good="popart.explicitRecomputation: null",
)
def _explicit_recompute(settings: EffectiveSettings) -> Findings:
    """By default, a pipeline recomputes each stage. explicitRecomputation can do that only in an explicit pipeline:
    one with useHostCopyOps and enableExplicitMainLoops. Any other pipeline is called implicit."""
    if (
        settings.popart["explicitRecomputation"]
        and settings.implicit_pipelining
        and settings.recomputation == RECOMPUTE_PIPELINE
        and settings.phases < 2
    ):
        key = settings.key("explicitRecomputation")
        yield Finding(
            "explicitRecomputation does not work in an implicit pipeline",
            key,
            settings.layout.key,
            fix=settings.drop(key),
        )


@rule(
    "explicit-pipeline-needs-explicit-recompute",
    ERROR,
    source="popart:willow/src/transforms/pipeline.cpp:1964",
    bad="ipus_per_replica: 2, gradient_accumulation: 3, popart.useHostCopyOps: true, "
    "popart.enableExplicitMainLoops: true",
    good="popart.explicitRecomputation: true",
)
def _explicit_pipeline(settings: EffectiveSettings) -> Findings:
    """Host copy ops and explicit main loops make a pipeline explicit, and that needs explicit recomputation."""
    if (
        settings.popart.get("enableExplicitMainLoops")
        and settings.host_copies
        and not settings.popart.get("explicitRecomputation")
        and settings.pipelining
    ):
        message = "an explicit pipeline needs explicitRecomputation"
        yield Finding(
            message,
            settings.key("enableExplicitMainLoops"),
            settings.layout.key,
            fix=set_key("popart.explicitRecomputation", True),
        )


@rule(
    "explicit-loops-need-host-copy",
    ERROR,
    source="popart:willow/src/ir.cpp:739",
    on="enableExplicitMainLoops",
    bad="popart.enableExplicitMainLoops: true",
    good="popart.useHostCopyOps: true",
)
def _explicit_loops(settings: EffectiveSettings) -> Findings:
    """Explicit main loops move their data with host copy ops."""
    if settings.explicit_loops and not settings.host_copies:
        yield Finding(
            "enableExplicitMainLoops needs useHostCopyOps",
            settings.key("enableExplicitMainLoops"),
            fix=set_key("popart.useHostCopyOps", True),
        )


@rule(
    "explicit-ir-order",
    WARNING,
    source="poptorch:popart_compiler/source/SessionOptions.cpp:115",
    on="enableExplicitIR",
    bad="popart.explicitRecomputation: false, popart.enableExplicitIR: true",
    good="popart.explicitRecomputation: null",
)
def _explicit_ir(settings: EffectiveSettings) -> Findings:
    """enableExplicitIR writes three flags. Where one of them is set too, whichever key comes later wins."""
    held = settings.plan.settings.popart
    for flag in EXPLICIT_IR_FLAGS:
        if flag in held and held[flag] != held["enableExplicitIR"]:
            message = (
                f"enableExplicitIR and {flag} disagree, "
                f"and only their order makes {flag} {shown(settings.popart[flag])}"
            )
            yield Finding(
                message, settings.key(flag), settings.key("enableExplicitIR"), fix=settings.drop(settings.key(flag))
            )


@rule(
    "alias-zero-copy",
    ERROR,
    source="popart:willow/src/ir.cpp:727",
    on="aliasZeroCopy",
    bad="popart.aliasZeroCopy: true",
    good="popart.explicitRecomputation: true",
)
def _alias(settings: EffectiveSettings) -> Findings:
    """Zero-copy aliasing needs explicit recomputation, and no implicit pipeline."""
    if settings.popart["aliasZeroCopy"] and (
        settings.implicit_pipelining or not settings.popart.get("explicitRecomputation")
    ):
        reason = (
            "does not work in an implicit pipeline" if settings.implicit_pipelining else "needs explicitRecomputation"
        )
        yield Finding(
            f"aliasZeroCopy {reason}",
            settings.key("aliasZeroCopy"),
            settings.layout.key,
            fix=set_key("popart.aliasZeroCopy", False),
        )


@rule(
    "recompute-ignored-when-phased",
    WARNING,
    source="popart:willow/src/ir.cpp:1465",
    on="autoRecomputation",
    bad="execution: serial_phased, execution_phases: [a, b], recompute_mode: auto",
    good="recompute_mode: none",
)
def _phased_recompute(settings: EffectiveSettings) -> Findings:
    """With two phases or more, PopART skips its automatic choice of what to recompute."""
    if settings.recomputation and settings.phases > 1:
        key = settings.key("autoRecomputation")
        yield Finding(
            f"{key} is ignored with {settings.phases} execution phases", key, "execution", fix=settings.drop(key)
        )


@rule(
    "sharded-loses-recompute",
    NOTE,
    source="poptorch:popart_compiler/source/Compiler.cpp:596",
    mode=TRAIN,
    bad="execution: sharded, ipus_per_replica: 2",
    good="execution: pipelined, gradient_accumulation: 3",
)
def _sharded_recompute(settings: EffectiveSettings) -> Findings:
    """Unlike a pipeline, sharded execution neither overlaps its stages nor recomputes."""
    if (
        settings.sharded
        and "autoRecomputation" not in settings.popart
        and settings.knows_layout()
        and settings.layout.is_spread
    ):
        message = (
            f"sharded training on {settings.layout.ipus} IPUs runs one stage at a time, and keeps every activation"
        )
        yield Finding(message, "execution", settings.layout.key, fix=set_key("popart.autoRecomputation", "Standard"))
