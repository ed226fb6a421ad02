"""The model's loss"""

from __future__ import annotations

from ipuopts.diagnostics import ERROR, TRAIN
from ipuopts.rules.job import Job
from ipuopts.rules.rule import ANY_TRACE, TRACE, Finding, Findings, rule
from ipuopts.rules.traced.common import HANDLERS, at_op, forward, once_a_line
from ipuopts.sdk.aten import CLASS_LOSSES, LOSSES
from ipuopts.sdk.graph import Op, Trace
from ipuopts.wording import listed

_TWO_LOSSES = "both = F.mse_loss(self.first(x), x) + F.l1_loss(self.second(x), x)"
_WITH_LABELS = "labels = x.argmax(1)"
_CTC = "return F.ctc_loss(x[:, None], torch.tensor([[1]]), [2], [1], reduction='{}')"


@rule(
    "no-loss",
    ERROR,
    needs=TRACE,
    mode=TRAIN,
    source="poptorch:poptorch/source/RemoveSurplusIdentityLosses.cpp:103",
    bad=forward("return self.first(x).pow(2).mean()"),
    good=forward("return poptorch.identity_loss(self.first(x).pow(2), 'mean')"),
)
def _no_loss(job: Job) -> Findings:
    """The backward pass starts from a loss that `forward` computes and returns: one of torch's that PopTorch knows,
    or any tensor that went through `identity_loss`."""
    if job.trace.losses:
        return
    lookalikes = [op for op in job.trace.ops if op.function.endswith("_loss") or op.function == "cross_entropy"]
    if lookalikes:
        op = lookalikes[-1]
        what = "cross_entropy with probabilities for targets" if op.function == "cross_entropy" else op.function
        yield at_op(op, f"PopTorch does not take {what} for a loss", "return poptorch.identity_loss(loss, 'none')")
    elif not job.trace.outputs:
        message = "this model is for training, but forward returns no tensor"
        yield Finding(message, fix="return the loss, alone or in a tuple, list or dict")
    else:
        message = "this model is for training, but nothing that it returns comes from a loss"
        fix = "compute the loss in forward and return it; pass one of your own through poptorch.identity_loss"
        yield Finding(message, place=job.trace.ops[-1].site if job.trace.ops else None, fix=fix)


@rule(
    "several-final-losses",
    ERROR,
    needs=TRACE,
    mode=TRAIN,
    source="poptorch:poptorch/source/RemoveSurplusIdentityLosses.cpp:104",
    bad=forward(_TWO_LOSSES, "return both"),
    good=forward(_TWO_LOSSES, "return poptorch.identity_loss(both, 'none')"),
)
def _several_losses(job: Job) -> Findings:
    """A model has one final loss. Adding two is not enough: their sum must go through `identity_loss`."""
    final = _final_losses(job.trace)
    if len(final) > 1:
        named = listed(dict.fromkeys(f"{op.function} at {op.library or f'line {op.place.line}'}" for op in final))
        message = f"the model has {len(final)} losses that feed no other loss: {named}"
        yield Finding(message, place=final[-1].place, fix="return poptorch.identity_loss(their sum, 'none')")


def _final_losses(trace: Trace) -> list[Op]:
    feeding: set[int] = set()  # the storages that a later loss depends on
    final = []
    for op in reversed(trace.ops):
        feeds_a_loss = any(value.storage in feeding for value in op.outputs)
        if op.name in LOSSES and op.is_placed and not feeds_a_loss:
            final.append(op)
        if op.name in LOSSES or feeds_a_loss:
            feeding.update(value.storage for value in op.inputs)
    return final[::-1]


@rule(
    "loss-weight-unsupported",
    ERROR,
    needs=ANY_TRACE,
    source=f"{HANDLERS}/LossOps.cpp:101",
    bad=forward(_WITH_LABELS, "return F.cross_entropy(self.first(x), labels, weight=self.total)"),
    good=forward(
        _WITH_LABELS,
        "each = F.cross_entropy(self.first(x), labels, reduction='none')",
        "return poptorch.identity_loss(each * self.total[labels], 'mean')",
    ),
)
def _class_weights(job: Job) -> Findings:
    """`nll_loss` and `cross_entropy` take no class weights on an IPU."""
    for op in once_a_line([op for op in job.trace.named(*CLASS_LOSSES) if op.arguments.get("weight") is not None]):
        fix = "use reduction='none', multiply by weight[target], and pass that through poptorch.identity_loss"
        yield at_op(op, f"{op.function} is given class weights, which PopTorch refuses", fix)


@rule(
    "ctc-needs-reduction",
    ERROR,
    needs=ANY_TRACE,
    source=f"{HANDLERS}/LossOps.cpp:579",
    bad=forward(_CTC.format("none")),
    good=forward(_CTC.format("sum")),
)
def _ctc_reduction(job: Job) -> Findings:
    """`ctc_loss` gives only the sum or the mean of a micro batch."""
    for op in once_a_line([op for op in job.trace.named("ctc_loss") if op.arguments.get("reduction") in ("none", 0)]):
        yield at_op(op, "PopTorch has no ctc_loss with reduction='none'", "use 'sum' or 'mean'")
