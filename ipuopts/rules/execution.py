"""Layout and stages"""

from __future__ import annotations

from ipuopts.diagnostics import ERROR, WARNING, Severity
from ipuopts.fixes import set_key
from ipuopts.options.pipeline import divided_stages, layout_of, pinned_ipus
from ipuopts.rules.job import Job
from ipuopts.rules.rule import Finding, Findings, rule
from ipuopts.sdk.popart_keys import ENUMS
from ipuopts.wording import counted, listed, shown

_NO_VIRTUAL_GRAPHS = ENUMS["VirtualGraphMode"].index("Off")


@rule(
    "layout-conflict",
    ERROR,
    bad="layers_per_ipu: [3, 3, 3, 3], ipus_per_replica: 2, execution: sharded",
    good="layers_per_ipu: [6, 6]",
)
def _layout_conflict(job: Job) -> Findings:
    """The layout keys describe one placement, so they must agree. More IPUs stated than named is only a warning,
    since the model may place other parts itself."""
    given = job.config.given
    layout = layout_of(given, job.context.base.poptorch)
    stated, needed = given.get("ipus_per_replica"), max(layout.path) + 1
    if stated is not None and stated != needed:
        message = f"{layout.key} uses {counted(needed, 'IPU')}, but ipus_per_replica is {stated}"
        severity: Severity = ERROR if stated < needed else WARNING
        yield Finding(
            message, "ipus_per_replica", layout.key, fix=set_key("ipus_per_replica", needed), severity=severity
        )
    layers, splits, stages = (len(given.get(key, ())) for key in ("layers_per_ipu", "pipeline_splits", "stage_ipus"))
    if stages and layers > stages:
        message = f"layers_per_ipu has {layers} stages, but stage_ipus only {stages}"
        yield Finding(message, "layers_per_ipu", "stage_ipus", fix=set_key("stage_ipus", list(range(layers))))
    pinned = pinned_ipus(given)
    busy = pinned.union(layout.path[stage] for stage in divided_stages(given, layout.path, layers))
    idle = sorted(set(layout.path) - busy) if stages and layers else []
    if len(idle) > 1:  # one may hold the model's head
        message = f"layers_per_ipu fills {counted(layers, 'stage')}, so IPUs {listed(idle[:8])} get no layers"
        yield Finding(message, "layers_per_ipu", "stage_ipus", fix=job.drop("stage_ipus"), severity=WARNING)
    if not pinned.issubset(layout.path):
        message = f"pinned_modules uses IPU {listed(sorted(pinned - set(layout.path)))}, which {layout.key} leaves out"
        severity = WARNING if job.config.origin("pinned_modules").label == "preset" else ERROR
        yield Finding(message, "pinned_modules", layout.key, fix=job.drop("pinned_modules"), severity=severity)
    if splits and (stages or layers) not in (0, splits + 1) and not (pinned and stages > splits):
        other = "stage_ipus" if stages else "layers_per_ipu"
        message = f"pipeline_splits makes {splits + 1} stages, but {other} has {stages or layers}"
        yield Finding(message, other, "pipeline_splits", fix=job.drop(other))


@rule(
    "revisit-needs-auto-increment",
    WARNING,
    source="poptorch:python/options.py:_DefaultStageManager",
    bad="stage_ipus: [0, 1, 0], gradient_accumulation: 5",
    good="auto_stage: auto_increment",
)
def _revisit(job: Job) -> Findings:
    """With auto_stage: same_as_ipu, a block's stage number is its IPU's number. A model that returns to an earlier
    IPU would then go back a stage, which a pipeline cannot do. auto_increment gives each block the next number."""
    if job.layout.key != "stage_ipus" or not job.pipelined or job.context.by_hand or job.traced:
        return
    path = job.layout.path
    is_numbered_by_ipu = not job.poptorch["auto_stage"] and not job.poptorch["stages"]
    if is_numbered_by_ipu and list(path) != sorted(path):
        message = f"stage_ipus: {shown(path)} returns to an earlier IPU, which auto_stage: same_as_ipu cannot number"
        yield Finding(message, "stage_ipus", "auto_stage", fix=set_key("auto_stage", "auto_increment"))


@rule(
    "execution-option-unused",
    WARNING,
    bad="separate_backward_phase: true",
    good="execution: serial_phased, execution_phases: [a, b]",
)
def _unused(job: Job) -> Findings:
    """Stages belong to the pipelined and sharded strategies, and phases to the phased ones."""
    phased_keys = ("execution_phases", "separate_backward_phase", "tensors_liveness")
    unused_keys = ("execution_stages",) if job.phased else phased_keys
    for key in unused_keys:
        if job.given.get(key) not in (None, (), False, "always_live"):
            yield Finding(
                f"{key} is ignored with execution: {job.config.execution}",
                key,
                "execution",
                fix=job.drop(key),
            )


@rule(
    "io-tiles-force-sharded",
    WARNING,
    source="examples:vision/cnns/pytorch/utils/ipu_settings.py:32",
    bad="tuning: reference, num_io_tiles: 64, ipus_per_replica: 2, gradient_accumulation: 3",
    good="execution: pipelined",
)
def _io_tiles_sharded(job: Job) -> Findings:
    """With IO tiles, tuning: reference chooses sharded execution, as overlapped IO requires. On several IPUs the
    stages then run one after another, and the pipeline's recomputation is lost."""
    if job.sharded and job.layout.is_spread and job.is_tuned("execution"):
        message = (
            f"num_io_tiles: {job.io_tiles} makes tuning choose sharded execution, "
            f"so the {job.layout.stages} stages "
            "run one after another, without recomputation"
        )
        yield Finding(
            message,
            "num_io_tiles",
            job.layout.key,
            fix=[set_key("execution", "sharded"), set_key("num_io_tiles", 0)],
        )


@rule(
    "pipelining-forced-on-one-ipu",
    ERROR,
    source="popart:willow/src/ir.cpp:580",
    on="enablePipelining",
    bad="ipus_per_replica: 1, popart.enablePipelining: true",
    good="popart.enablePipelining: null",
)
def _pipelining_one_ipu(job: Job) -> Findings:
    """An implicit pipeline needs more than one IPU in a replica."""
    if job.implicit_pipelining and job.knows_layout() and job.layout.ipus == 1:
        key = job.key("enablePipelining")
        yield Finding("enablePipelining is true, but a replica has 1 IPU", key, job.layout.key, fix=job.drop(key))


@rule(
    "virtual-graphs-off",
    ERROR,
    source="popart:willow/src/ir.cpp:580",
    on="virtualGraphMode",
    bad="ipus_per_replica: 2, execution: sharded, popart.virtualGraphMode: Off",
    good="popart.virtualGraphMode: Manual",
)
def _virtual_graphs(job: Job) -> Findings:
    """PopART calls each IPU of a replica a virtual graph. With those off, all of the model is on one IPU."""
    if job.popart["virtualGraphMode"] == _NO_VIRTUAL_GRAPHS and (
        job.implicit_pipelining or (job.knows_layout() and job.layout.ipus > 1)
    ):
        key = job.key("virtualGraphMode")
        message = "virtualGraphMode: Off allows neither a pipeline nor several IPUs in a replica"
        yield Finding(message, key, job.layout.key, fix=job.drop(key))
