"""Optimizer"""

from __future__ import annotations

from ipuopts.checker.effective import SCHEDULE, SERIAL, EffectiveSettings
from ipuopts.checker.rules.rule import Finding, Findings, rule
from ipuopts.diagnostics import ERROR, NOTE, TRAIN, WARNING
from ipuopts.fixes import set_key
from ipuopts.options.optimizer import TAKES
from ipuopts.wording import shown


@rule(
    "loss-scale-zero",
    ERROR,
    source="popart:willow/src/optimizer.cpp:149",
    mode=TRAIN,
    bad="loss_scaling: 0",
    good="loss_scaling: 1",
)
def _scale_zero(settings: EffectiveSettings) -> Findings:
    """Gradients are divided by the loss scale."""
    if settings.given.get("loss_scaling") == 0:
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
def _clipping_serial(settings: EffectiveSettings) -> Findings:
    """Gradient clipping in a pipeline cannot use the serial schedule. Left unset, PopTorch picks another."""
    if (
        (SCHEDULE in settings.popart or settings.clips)
        and settings.schedule == SERIAL
        and settings.fact("max_grad_norm")
        and settings.clips
        and settings.pipelining
    ):
        message = "gradient clipping in a pipeline does not work with the Serial schedule"
        yield Finding(message, settings.key(SCHEDULE), "max_grad_norm", fix=set_key(f"popart.{SCHEDULE}", "Scheduler"))


@rule(
    "clipping-schedule-forced",
    NOTE,
    mode=TRAIN,
    on=SCHEDULE,
    source="poptorch:popart_compiler/source/Compiler.cpp:583",
    bad="max_grad_norm: 1, replicas: 1",
    good="popart.accumulateOuterFragmentSettings.schedule: Scheduler",
)
def _clipping_forced(settings: EffectiveSettings) -> Findings:
    """With clipping, PopTorch would choose the Scheduler schedule. An overlapped one works, with a logged warning."""
    if settings.clips and settings.pipelined and settings.popart[SCHEDULE] > SERIAL:
        message = "with gradient clipping, PopTorch logs a harmless warning that the outer schedule is forced"
        yield Finding(message, "max_grad_norm", settings.key(SCHEDULE), fix=set_key(f"popart.{SCHEDULE}", "Scheduler"))


@rule(
    "clipping-unsupported",
    ERROR,
    source="poptorch:python/optim.py:572",
    mode=TRAIN,
    bad="optimizer: lamb, max_grad_norm: 1",
    good="optimizer: adamw",
)
def _clipping_optimizer(settings: EffectiveSettings) -> Findings:
    """Only SGD, Adam and AdamW take max_grad_norm."""
    if settings.clips and (settings.fact("optimizer") or "").startswith(("lamb", "rmsprop")):
        message = (
            f"{settings.given['optimizer']} cannot clip gradients to max_grad_norm: {settings.given['max_grad_norm']}"
        )
        yield Finding(message, "max_grad_norm", "optimizer", fix=settings.drop("max_grad_norm"))


@rule(
    "combined-sgd-ignores-dtypes",
    WARNING,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:846",
    mode=TRAIN,
    bad="optimizer: sgd_combined, accum_type: float32",
    good="optimizer: sgd",
)
def _combined_types(settings: EffectiveSettings) -> Findings:
    """Combined SGD holds one tensor, in the type of the weights."""
    if settings.given.get("optimizer") != "sgd_combined":
        return
    for key in ("accum_type", "velocity_accum_type"):
        if key in settings.given:
            yield Finding(f"sgd_combined ignores {key}", key, "optimizer", fix=settings.drop(key))


@rule(
    "velocity-scaling-ignored",
    WARNING,
    source="poptorch:python/optim.py:259",
    mode=TRAIN,
    bad="optimizer: sgd, velocity_scaling: 8",
    good="optimizer: sgd_combined",
)
def _velocity(settings: EffectiveSettings) -> Findings:
    """Only combined SGD scales its velocity apart from the loss."""
    if "velocity_scaling" in settings.given and settings.fact("optimizer") not in (None, "sgd_combined"):
        message = f"{settings.given['optimizer']} ignores velocity_scaling"
        yield Finding(message, "velocity_scaling", "optimizer", fix=settings.drop("velocity_scaling"))


@rule(
    "optimizer-value-invalid",
    ERROR,
    source="popart:willow/src/adam.cpp:215",
    mode=TRAIN,
    bad="optimizer: adamw, optimizer_eps: 0",
    good="optimizer_eps: 1e-6",
)
def _values(settings: EffectiveSettings) -> Findings:
    """PopART refuses an epsilon or a velocity scale of 0, and torch a beta of 1 and Nesterov without momentum."""
    optimizer = settings.given.get("optimizer", "sgd")
    taken = {key: settings.given[key] for key in TAKES[optimizer] if key in settings.given}
    for key in ("optimizer_eps", "velocity_scaling"):
        if taken.get(key) == 0:
            yield Finding(f"{optimizer} needs {key} above 0", key, "optimizer", fix=settings.drop(key))
    if max(taken.get("betas", (0,))) >= 1:
        yield Finding(f"betas must be below 1, not {shown(taken['betas'])}", "betas", fix=settings.drop("betas"))
    if taken.get("nesterov") and taken.get("momentum") == 0 and "optimizer" in settings.given:
        yield Finding("nesterov needs momentum above 0", "nesterov", "momentum", fix=set_key("nesterov", False))


@rule(
    "adamw-keeps-bias-correction",
    WARNING,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:874",
    mode=TRAIN,
    bad="optimizer: adamw, bias_correction: false",
    good="optimizer: lamb",
)
def _bias_correction(settings: EffectiveSettings) -> Findings:
    """PopTorch's AdamW takes bias_correction=False, and then compiles the same optimizer as without it."""
    if settings.given.get("bias_correction") is False and settings.given.get("optimizer") == "adamw":
        message = "on the IPU, adamw corrects its bias even with bias_correction: false"
        yield Finding(message, "bias_correction", "optimizer", fix=settings.drop("bias_correction"))
