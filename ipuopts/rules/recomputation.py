"""Recomputation"""

from __future__ import annotations

from ipuopts.diagnostics import ERROR, NOTE, TRAIN, WARNING
from ipuopts.fixes import set_key
from ipuopts.rules.job import RECOMPUTE_PIPELINE, Job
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
def _recompute_mode(job: Job) -> Findings:
    """recompute_mode is for a model on one IPU. A pipeline recomputes each stage anyway."""
    if job.given.get("recompute_mode", "none") != "none" and job.layout.is_spread:
        message = f"recompute_mode: {job.given['recompute_mode']} is ignored on {job.layout.ipus} IPUs"
        message += ", where the pipeline recomputes anyway" if job.pipelined else ", and nothing else recomputes"
        yield Finding(message, "recompute_mode", job.layout.key, fix=set_key("recompute_mode", "none"))


@rule(
    "pipeline-recompute-without-pipeline",
    ERROR,
    source="popart:willow/src/ir.cpp:1692",
    on="autoRecomputation",
    bad="ipus_per_replica: 1, popart.autoRecomputation: Pipeline",
    good="popart.autoRecomputation: Standard",
)
def _pipeline_recompute(job: Job) -> Findings:
    """Recomputation by pipeline stage needs a pipeline, in inference too."""
    if job.recomputation == RECOMPUTE_PIPELINE and job.phases < 2 and job.pipelining is False:
        message = "autoRecomputation: Pipeline needs pipelined execution on more than 1 IPU"
        yield Finding(
            message,
            job.key("autoRecomputation"),
            job.layout.key,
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
def _forced_off(job: Job) -> Findings:
    """The pipelined strategy on several IPUs selects recomputation by stage even when pipelining is forced off,
    and PopART refuses that without a pipeline."""
    if (
        not job.pipelining
        and "autoRecomputation" not in job.popart
        and job.recomputation == RECOMPUTE_PIPELINE
        and job.phases < 2
    ):
        message = "with enablePipelining off, the pipelined strategy still selects autoRecomputation: Pipeline"
        yield Finding(message, job.key("enablePipelining"), job.layout.key, fix=set_key("execution", "sharded"))


@rule(
    "explicit-recompute-with-implicit-pipeline",
    ERROR,
    source="popart:willow/src/ir.cpp:1464",
    on="explicitRecomputation",
    bad="ipus_per_replica: 2, gradient_accumulation: 3, popart.explicitRecomputation: true",
    good="popart.explicitRecomputation: null",
)
def _explicit_recompute(job: Job) -> Findings:
    """By default, a pipeline recomputes each stage. explicitRecomputation can do that only in an explicit pipeline:
    one with useHostCopyOps and enableExplicitMainLoops. Any other pipeline is called implicit."""
    if (
        job.popart["explicitRecomputation"]
        and job.implicit_pipelining
        and job.recomputation == RECOMPUTE_PIPELINE
        and job.phases < 2
    ):
        key = job.key("explicitRecomputation")
        yield Finding(
            "explicitRecomputation does not work in an implicit pipeline",
            key,
            job.layout.key,
            fix=job.drop(key),
        )


@rule(
    "explicit-pipeline-needs-explicit-recompute",
    ERROR,
    source="popart:willow/src/transforms/pipeline.cpp:1964",
    bad="ipus_per_replica: 2, gradient_accumulation: 3, popart.useHostCopyOps: true, "
    "popart.enableExplicitMainLoops: true",
    good="popart.explicitRecomputation: true",
)
def _explicit_pipeline(job: Job) -> Findings:
    """Host copy ops and explicit main loops make a pipeline explicit, and that needs explicit recomputation."""
    if (
        job.popart.get("enableExplicitMainLoops")
        and job.host_copies
        and not job.popart.get("explicitRecomputation")
        and job.pipelining
    ):
        message = "an explicit pipeline needs explicitRecomputation"
        yield Finding(
            message,
            job.key("enableExplicitMainLoops"),
            job.layout.key,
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
def _explicit_loops(job: Job) -> Findings:
    """Explicit main loops move their data with host copy ops."""
    if job.explicit_loops and not job.host_copies:
        yield Finding(
            "enableExplicitMainLoops needs useHostCopyOps",
            job.key("enableExplicitMainLoops"),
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
def _explicit_ir(job: Job) -> Findings:
    """enableExplicitIR writes three flags. Where one of them is set too, whichever key comes later wins."""
    held = job.plan.settings.popart
    for flag in EXPLICIT_IR_FLAGS:
        if flag in held and held[flag] != held["enableExplicitIR"]:
            message = (
                f"enableExplicitIR and {flag} disagree, and only their order makes {flag} {shown(job.popart[flag])}"
            )
            yield Finding(message, job.key(flag), job.key("enableExplicitIR"), fix=job.drop(job.key(flag)))


@rule(
    "alias-zero-copy",
    ERROR,
    source="popart:willow/src/ir.cpp:727",
    on="aliasZeroCopy",
    bad="popart.aliasZeroCopy: true",
    good="popart.explicitRecomputation: true",
)
def _alias(job: Job) -> Findings:
    """Zero-copy aliasing needs explicit recomputation, and no implicit pipeline."""
    if job.popart["aliasZeroCopy"] and (job.implicit_pipelining or not job.popart.get("explicitRecomputation")):
        reason = "does not work in an implicit pipeline" if job.implicit_pipelining else "needs explicitRecomputation"
        yield Finding(
            f"aliasZeroCopy {reason}",
            job.key("aliasZeroCopy"),
            job.layout.key,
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
def _phased_recompute(job: Job) -> Findings:
    """With two phases or more, PopART skips its automatic choice of what to recompute."""
    if job.recomputation and job.phases > 1:
        key = job.key("autoRecomputation")
        yield Finding(f"{key} is ignored with {job.phases} execution phases", key, "execution", fix=job.drop(key))


@rule(
    "sharded-loses-recompute",
    NOTE,
    source="poptorch:popart_compiler/source/Compiler.cpp:596",
    mode=TRAIN,
    bad="execution: sharded, ipus_per_replica: 2",
    good="execution: pipelined, gradient_accumulation: 3",
)
def _sharded_recompute(job: Job) -> Findings:
    """Unlike a pipeline, sharded execution neither overlaps its stages nor recomputes."""
    if job.sharded and "autoRecomputation" not in job.popart and job.knows_layout() and job.layout.is_spread:
        message = f"sharded training on {job.layout.ipus} IPUs runs one stage at a time, and keeps every activation"
        yield Finding(message, "execution", job.layout.key, fix=set_key("popart.autoRecomputation", "Standard"))
