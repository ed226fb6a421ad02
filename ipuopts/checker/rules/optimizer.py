"""Optimizer"""

from __future__ import annotations

from ipuopts.checker.effective import SCHEDULE, SERIAL
from ipuopts.checker.rules.rule import Finding, Rule
from ipuopts.diagnostics import ERROR, NOTE, TRAIN, WARNING
from ipuopts.options.optimizer import TAKES
from ipuopts.wording import shown

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ipuopts.checker.effective import Seen
    from ipuopts.checker.rules.rule import Findings


@Rule(
    "loss-scale-zero",
    ERROR,
    source="popart:willow/src/optimizer.cpp:149",
    mode=TRAIN,
    bad="loss_scaling: 0",
    good="loss_scaling: 1",
)
def _scale_zero(s: Seen) -> Findings:
    """Gradients are divided by the loss scale."""
    if s.given.get("loss_scaling") == 0:
        yield Finding("loss_scaling cannot be 0", "loss_scaling", fix="loss_scaling: 1")


@Rule(
    "clipping-with-serial-schedule",
    ERROR,
    source="popart:willow/src/transforms/clipweightgradientsbynorm.cpp:490",
    mode=TRAIN,
    bad="tuning: none, max_grad_norm: 1, ipus_per_replica: 2, gradient_accumulation: 3, "
    "popart.accumulateOuterFragmentSettings.schedule: Serial",
    good="popart.accumulateOuterFragmentSettings.schedule: null",
)
def _clipping_serial(s: Seen) -> Findings:
    """Gradient clipping in a pipeline cannot use the serial schedule. Left unset, PopTorch picks another."""
    if (SCHEDULE in s.raw or s.clips) and s.schedule == SERIAL and s.fact("max_grad_norm") and s.clips and s.pipelining:
        message = "gradient clipping in a pipeline does not work with the Serial schedule"
        yield Finding(message, s.key(SCHEDULE), "max_grad_norm", fix=f"popart.{SCHEDULE}: Scheduler")


@Rule(
    "clipping-schedule-forced",
    NOTE,
    mode=TRAIN,
    on=SCHEDULE,
    source="poptorch:popart_compiler/source/Compiler.cpp:583",
    bad="max_grad_norm: 1, replicas: 1",
    good="popart.accumulateOuterFragmentSettings.schedule: Scheduler",
)
def _clipping_forced(s: Seen) -> Findings:
    """With clipping, PopTorch would choose the Scheduler schedule. An overlapped one works, with a logged warning."""
    if s.clips and s.pipelined and s.raw[SCHEDULE] > SERIAL:
        message = "with gradient clipping, PopTorch logs a harmless warning that the outer schedule is forced"
        yield Finding(message, "max_grad_norm", s.key(SCHEDULE), fix=f"popart.{SCHEDULE}: Scheduler")


@Rule(
    "clipping-unsupported",
    ERROR,
    source="poptorch:python/optim.py:572",
    mode=TRAIN,
    bad="optimizer: lamb, max_grad_norm: 1",
    good="optimizer: adamw",
)
def _clipping_optimizer(s: Seen) -> Findings:
    """Only SGD, Adam and AdamW take max_grad_norm."""
    if s.clips and (s.fact("optimizer") or "").startswith(("lamb", "rmsprop")):
        message = f"{s.given['optimizer']} cannot clip gradients to max_grad_norm: {s.given['max_grad_norm']}"
        yield Finding(message, "max_grad_norm", "optimizer", fix=s.drop("max_grad_norm"))


@Rule(
    "combined-sgd-ignores-dtypes",
    WARNING,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:846",
    mode=TRAIN,
    bad="optimizer: sgd_combined, accum_type: float32",
    good="optimizer: sgd",
)
def _combined_types(s: Seen) -> Findings:
    """Combined SGD holds one tensor, in the type of the weights."""
    for key in ("accum_type", "velocity_accum_type") if s.given.get("optimizer") == "sgd_combined" else ():
        if key in s.given:
            yield Finding(f"sgd_combined ignores {key}", key, "optimizer", fix=s.drop(key))


@Rule(
    "velocity-scaling-ignored",
    WARNING,
    source="poptorch:python/optim.py:259",
    mode=TRAIN,
    bad="optimizer: sgd, velocity_scaling: 8",
    good="optimizer: sgd_combined",
)
def _velocity(s: Seen) -> Findings:
    """Only combined SGD scales its velocity apart from the loss."""
    if "velocity_scaling" in s.given and s.fact("optimizer") not in (None, "sgd_combined"):
        message = f"{s.given['optimizer']} ignores velocity_scaling"
        yield Finding(message, "velocity_scaling", "optimizer", fix=s.drop("velocity_scaling"))


@Rule(
    "optimizer-value-invalid",
    ERROR,
    source="popart:willow/src/adam.cpp:215",
    mode=TRAIN,
    bad="optimizer: adamw, optimizer_eps: 0",
    good="optimizer_eps: 1e-6",
)
def _values(s: Seen) -> Findings:
    """PopART refuses an epsilon or a velocity scale of 0, and torch a beta of 1 and Nesterov without momentum."""
    optimizer = s.given.get("optimizer", "sgd")
    taken = {key: s.given[key] for key in TAKES[optimizer] if key in s.given}
    for key in ("optimizer_eps", "velocity_scaling"):
        if taken.get(key) == 0:
            yield Finding(f"{optimizer} needs {key} above 0", key, "optimizer", fix=s.drop(key))
    if max(taken.get("betas", (0,))) >= 1:
        yield Finding(f"betas must be below 1, not {shown(taken['betas'])}", "betas", fix=s.drop("betas"))
    if taken.get("nesterov") and taken.get("momentum") == 0 and "optimizer" in s.given:
        yield Finding("nesterov needs momentum above 0", "nesterov", "momentum", fix="nesterov: false")


@Rule(
    "adamw-keeps-bias-correction",
    WARNING,
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:874",
    mode=TRAIN,
    bad="optimizer: adamw, bias_correction: false",
    good="optimizer: lamb",
)
def _bias_correction(s: Seen) -> Findings:
    """PopTorch's AdamW takes bias_correction=False, and then compiles the same optimizer as without it."""
    if s.given.get("bias_correction") is False and s.given.get("optimizer") == "adamw":
        message = "on the IPU, adamw corrects its bias even with bias_correction: false"
        yield Finding(message, "bias_correction", "optimizer", fix=s.drop("bias_correction"))
