"""Optimizer"""

from __future__ import annotations

from ipuopts.diagnostics import ERROR, NOTE, TRAIN, WARNING
from ipuopts.fixes import advice, set_key
from ipuopts.options.optimizer import KEYS, TAKES, forces_running_mean
from ipuopts.rules.job import SCHEDULE, SERIAL, Job
from ipuopts.rules.rule import Finding, Findings, rule
from ipuopts.sdk.settings import MEAN_STRATEGY, REDUCTION, RUNNING_MEAN, SUM_REDUCTION
from ipuopts.wording import listed, shown

# build_optimizer itself reads the first two, and the others have rules of their own.
_JUDGED_ELSEWHERE = ("optimizer", "decay_biases_and_norms", "max_grad_norm")
_DTYPES_OF_SGD = ("accum_type", "velocity_accum_type")


@rule(
    "loss-scale-zero",
    ERROR,
    source="popart:willow/src/optimizer.cpp:149",
    mode=TRAIN,
    bad="loss_scaling: 0",
    good="loss_scaling: 1",
)
def _scale_zero(job: Job) -> Findings:
    """Gradients are divided by the loss scale, so it cannot be 0. A scale of 1 leaves them as they are."""
    if job.given.get("loss_scaling") == 0:
        yield Finding("loss_scaling cannot be 0", "loss_scaling", fix=set_key("loss_scaling", 1))


@rule(
    "clipping-with-serial-schedule",
    ERROR,
    source="popart:willow/src/transforms/clipweightgradientsbynorm.cpp:490",
    mode=TRAIN,
    bad="tuning: none, max_grad_norm: 1, ipus_per_replica: 2, gradient_accumulation: 3, "
    "popart.accumulateOuterFragmentSettings.schedule: Serial",
    good="popart.accumulateOuterFragmentSettings.schedule: null",
)
def _clipping_serial(job: Job) -> Findings:
    """The Serial schedule updates the weights of one IPU after another, but clipping needs the gradients of all
    IPUs at once. If the schedule is left unset, PopTorch picks one that works."""
    if (
        (SCHEDULE in job.popart or job.clips)
        and job.schedule == SERIAL
        and job.fact("max_grad_norm")
        and job.clips
        and job.pipelining
    ):
        message = "gradient clipping in a pipeline does not work with the Serial schedule"
        yield Finding(message, job.key(SCHEDULE), "max_grad_norm", fix=set_key(f"popart.{SCHEDULE}", "Scheduler"))


@rule(
    "clipping-schedule-forced",
    NOTE,
    mode=TRAIN,
    on=SCHEDULE,
    source="poptorch:popart_compiler/source/Compiler.cpp:583",
    bad="max_grad_norm: 1, popart.accumulateOuterFragmentSettings.schedule: OverlapMemoryOptimized",
    good="popart.accumulateOuterFragmentSettings.schedule: Scheduler",
)
def _clipping_forced(job: Job) -> Findings:
    """With gradient clipping in a pipeline, PopTorch would order the weight update by the schedule named Scheduler.
    The overlapped schedules work too, but PopTorch logs a warning."""
    if job.clips and job.pipelined and job.popart[SCHEDULE] > SERIAL and not job.is_tuned(job.key(SCHEDULE)):
        message = "gradient clipping with an overlapped weight update makes PopTorch log a harmless warning"
        yield Finding(message, "max_grad_norm", job.key(SCHEDULE), fix=set_key(f"popart.{SCHEDULE}", "Scheduler"))


@rule(
    "clipping-unsupported",
    ERROR,
    source="poptorch:python/optim.py:572",
    mode=TRAIN,
    bad="optimizer: lamb, max_grad_norm: 1",
    good="optimizer: adamw",
)
def _clipping_optimizer(job: Job) -> Findings:
    """Only SGD, Adam and AdamW take max_grad_norm."""
    if job.clips and (job.fact("optimizer") or "").startswith(("lamb", "rmsprop")):
        message = f"{job.given['optimizer']} cannot clip gradients to max_grad_norm: {job.given['max_grad_norm']}"
        yield Finding(message, "max_grad_norm", "optimizer", fix=job.drop("max_grad_norm"))


@rule(
    "sgd-clips-scaled-update",
    WARNING,
    source="popart:willow/src/transforms/clipweightgradientsbynorm.cpp:391",
    mode=TRAIN,
    bad="optimizer: sgd, max_grad_norm: 1, loss_scaling: 128",
    good="loss_scaling: 1",
)
def _sgd_clipping(job: Job) -> Findings:
    """With SGD, PopART clips the tensor that it is about to subtract, before it takes out any scale. With momentum that
    is the velocity, and not the gradient. Adam and AdamW clip the true gradient. `ipuopts run` does the same."""
    given = job.given
    if not job.clips or given.get("optimizer") not in ("sgd", "sgd_combined"):
        return
    scale, clipped = given.get("loss_scaling", 1), "gradient"
    if "momentum" in given:
        clipped = "velocity" if given["momentum"] else clipped
        scale = given.get("velocity_scaling", scale) if given["optimizer"] == "sgd_combined" else scale
    elif job.poptorch[REDUCTION] != SUM_REDUCTION and job.poptorch[MEAN_STRATEGY] != RUNNING_MEAN:
        scale *= 1 if forces_running_mean(given) else job.accumulation * job.total_replicas
    if scale not in (0, 1) or clipped == "velocity":
        limit = given["max_grad_norm"]
        message = (
            f"on the IPU, SGD with max_grad_norm: {limit:g} clips its {clipped} to a norm of {limit / (scale or 1):g}"
        )
        fix = advice("choose max_grad_norm for that, and ignore this rule; or use adamw, which clips the true gradient")
        yield Finding(message, "max_grad_norm", "optimizer", fix=fix)


@rule(
    "combined-sgd-ignores-dtypes",
    WARNING,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:846",
    mode=TRAIN,
    bad="optimizer: sgd_combined, accum_type: float32",
    good="optimizer: sgd",
)
def _combined_types(job: Job) -> Findings:
    """sgd_combined keeps the velocity and the gradient accumulator in one tensor, in the type of the weights."""
    if job.given.get("optimizer") != "sgd_combined":
        return
    for key in _DTYPES_OF_SGD:
        if key in job.given:
            yield Finding(f"sgd_combined ignores {key}", key, "optimizer", fix=job.drop(key))


@rule(
    "velocity-scaling-ignored",
    WARNING,
    source="poptorch:python/optim.py:259",
    mode=TRAIN,
    bad="optimizer: sgd, velocity_scaling: 8",
    good="optimizer: sgd_combined",
)
def _velocity(job: Job) -> Findings:
    """Only sgd_combined takes velocity_scaling. sgd scales its velocity by loss_scaling, and the others have none."""
    if "velocity_scaling" in job.given and job.fact("optimizer") not in (None, "sgd_combined"):
        message = f"{job.given['optimizer']} ignores velocity_scaling"
        yield Finding(message, "velocity_scaling", "optimizer", fix=job.drop("velocity_scaling"))


@rule(
    "optimizer-value-invalid",
    ERROR,
    source="popart:willow/src/adam.cpp:215",
    mode=TRAIN,
    bad="optimizer: adamw, optimizer_eps: 0",
    good="optimizer_eps: 1e-6",
)
def _values(job: Job) -> Findings:
    """PopART refuses an epsilon or a velocity scale of 0. torch refuses a beta of 1 or more, and Nesterov without
    momentum. A config that names no optimizer is judged as sgd, which is what build_optimizer makes of it."""
    optimizer = job.given.get("optimizer", "sgd")
    taken = {key: job.given[key] for key in TAKES[optimizer] if key in job.given}
    for key in ("optimizer_eps", "velocity_scaling"):
        if taken.get(key) == 0:
            yield Finding(f"{optimizer} needs {key} above 0", key, "optimizer", fix=job.drop(key))
    if max(taken.get("betas", (0,))) >= 1:
        yield Finding(f"betas must be below 1, not {shown(taken['betas'])}", "betas", fix=job.drop("betas"))
    if taken.get("nesterov") and not taken.get("momentum"):
        keys = ("nesterov", "momentum") if "momentum" in taken else ("momentum", "nesterov")
        fixes = [set_key("nesterov", False), set_key("momentum", 0.9)]
        # A script that builds only options may give its own optimizer the momentum.
        may_be_elsewhere = job.context.options_only and not {"optimizer", "momentum"} <= job.given.keys()
        yield Finding(
            "nesterov needs momentum above 0", *keys, fix=fixes, severity=WARNING if may_be_elsewhere else None
        )


@rule(
    "optimizer-ignores-key",
    WARNING,
    source="poptorch:python/optim.py",
    mode=TRAIN,
    bad="optimizer: adamw, momentum: 0.9",
    good="optimizer: sgd",
)
def _ignored_keys(job: Job) -> Findings:
    """Each optimizer takes only some of the optimizer keys, and build_optimizer leaves out the others. With no
    `optimizer` it makes sgd. It is only a note for a key that comes from a preset, and for an epsilon or a type in
    a config that gives neither optimizer nor lr. A script that makes its own optimizer can `ignore` this rule."""
    given, named = job.given, job.given.get("optimizer")
    for key in [key for key in KEYS if key in given and _is_ignored(key, given[key], named)]:
        takers = [name for name in TAKES if not _is_ignored(key, given[key], name) and key in TAKES[name]]
        subject = named or "no optimizer is named, so build_optimizer makes sgd, which"
        message = f"{subject} ignores {key}: {shown(given[key])}; it is for {listed(takers)}"
        # A base such as app:bert fixes the precision of whichever optimizer is chosen later.
        is_left_open = named is None and "lr" not in given and key.endswith(("_accum_type", "_eps"))
        fix = job.drop(key) if named else advice(f"name the optimizer, or remove {key}")
        # A parser has defaults for every optimizer that its script offers.
        is_a_default = job.context.options_only and job.origin(key).label == "arguments"
        is_minor = is_left_open or is_a_default or job.origin(key).label == "preset"
        yield Finding(message, key, named and "optimizer", fix=fix, severity=NOTE if is_minor else None)


def _is_ignored(key: str, value: object, named: str | None) -> bool:
    """Say whether a value that asks for something goes unused, with no other rule to say so."""
    if key == "bias_correction" and named in ("adam", "lamb_no_bias_correction"):
        return value != (named == "adam")
    if key in (*TAKES[named or "sgd"], *_JUDGED_ELSEWHERE) or (key in ("momentum", "nesterov") and not value):
        return False
    if key == "velocity_scaling":
        return named is None
    return not (named == "sgd_combined" and key in _DTYPES_OF_SGD)


@rule(
    "adamw-keeps-bias-correction",
    WARNING,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:874",
    mode=TRAIN,
    bad="optimizer: adamw, bias_correction: false",
    good="optimizer: lamb",
)
def _bias_correction(job: Job) -> Findings:
    """PopTorch's AdamW takes bias_correction=False, and then compiles the same optimizer as without it."""
    if job.given.get("bias_correction") is False and job.given.get("optimizer") == "adamw":
        message = "on the IPU, adamw corrects its bias even with bias_correction: false"
        yield Finding(message, "bias_correction", "optimizer", fix=job.drop("bias_correction"))
