"""The model's parameters and buffers"""

from __future__ import annotations

from ipuopts.diagnostics import ERROR, TRAIN
from ipuopts.fixes import set_key
from ipuopts.rules.job import Job
from ipuopts.rules.rule import MODEL, TRACE, Finding, Findings, declare, rule
from ipuopts.rules.traced.common import at_op, forward
from ipuopts.wording import suggestion

_IN_PLACE = ("self.total += x.sum(0)", "return x + self.total")
_UPDATABLE = "updatableNamedBuffers"
_LOSS = "return F.mse_loss(self.first(x), x)"
_OPTIMIZER = "optimizer = torch.optim.SGD(model.parameters(), lr=0.1)"
_ADAM = "optimizer = torch.optim.Adam(model.parameters())"
_NEW_LAYER = "model.first = torch.nn.Linear(4, 4)"

declare(
    "buffer-removed-in-forward",
    ERROR,
    "Each parameter and buffer must still be there after `forward`.",
    source="poptorch:python/_impl.py:439",
    form=MODEL,
    bad=forward("x = x + self.total", "del self.total", "return x"),
    good=forward("return x + self.total"),
)
declare(
    "buffer-reassigned-in-forward",
    ERROR,
    "`forward` may write into a parameter or buffer, but not put another tensor in its place. The buffers of batch "
    "norms are exempt.",
    source="poptorch:python/_impl.py:446",
    form=MODEL,
    bad=forward("self.total = self.total + x.sum(0)", "return x + self.total"),
    good=forward(*_IN_PLACE),
)
declare(
    "buffer-made-in-forward",
    ERROR,
    "`forward` cannot add a parameter or a buffer, nor fill one that was None. PopTorch leaves it behind on the IPU, "
    "and fails as it looks for its data.",
    source="poptorch:python/_poplar_executor.py:905",
    form=MODEL,
    bad=forward("self.register_buffer('mask', torch.ones(4))", "return x * self.mask"),
    good=forward("return x * self.mask", before="model.register_buffer('mask', torch.ones(4))"),
)
declare(
    "buffer-shared",
    ERROR,
    "A parameter may have two names, but a buffer may not: PopTorch fails with a bare `KeyError`. That includes a "
    "module with buffers, such as a batch norm, that is an attribute twice.",
    source="poptorch:python/_poplar_executor.py:910",
    form=MODEL,
    bad="model.first.register_buffer('total', model.total)",
    good="model.first.register_buffer('total', model.total.clone())",
)
declare(
    "scripted-module",
    ERROR,
    "A module from `torch.jit.script` takes no hooks, which PopTorch uses to name ops, and has no signature that "
    "PopTorch can read. Scripted functions are fine.",
    source="poptorch:python/_impl.py:49",
    form=MODEL,
    bad="model.first = torch.jit.script(model.first)",
    good="model.first = torch.jit.script(model.first); options.disableModuleNamescope()",
)
declare(
    "optimizer-for-another-model",
    ERROR,
    "Each parameter of the optimizer must be one of the model's. PopTorch fails with a bare `KeyError` if the model "
    "was copied, or a layer replaced, after the optimizer was made.",
    source="poptorch:python/_poplar_executor.py:834",
    mode=TRAIN,
    form=MODEL,
    bad=forward(_LOSS, before=f"{_OPTIMIZER}; {_NEW_LAYER}"),
    good=forward(_LOSS, before=f"{_NEW_LAYER}; {_OPTIMIZER}"),
)
declare(
    "optimizer-value-type",
    ERROR,
    "PopTorch takes an optimizer's `betas` only as a tuple, and its other values only as plain numbers. Torch also "
    "takes a list, which is what YAML and argparse give, and a tensor.",
    source="poptorch:python/_optimizer_attributes.py:469",
    mode=TRAIN,
    form=MODEL,
    bad=forward(_LOSS, before=f"{_ADAM}; optimizer.param_groups[0]['betas'] = [0.9, 0.98]"),
    good=forward(_LOSS, before=f"{_ADAM}; optimizer.param_groups[0]['betas'] = (0.9, 0.98)"),
)


@rule(
    "buffers-need-broadcast-off",
    ERROR,
    needs=TRACE,
    source="poptorch:poptorch/source/InplaceOps.cpp:228",
    bad=forward(*_IN_PLACE, before="options.replicationFactor(2)"),
    good=forward(*_IN_PLACE, before="options.replicationFactor(2).broadcastBuffers(False)"),
)
def _broadcast(job: Job) -> Findings:
    """PopTorch cannot keep replicas in step when `forward` changes a floating-point buffer or parameter in place. It
    wants to be told that they may drift apart. A batch norm's statistics do not count."""
    if not job.poptorch["broadcast_buffers"] or job.replicas <= job.poptorch["input_group_size"]:
        return
    variables = {weight.storage: weight for weight in job.trace.weights if weight.is_variable}
    for op in job.trace.ops:
        changed = [variables[value.storage] for value in op.outputs if value.storage in variables]
        if changed and op.writes and "batch_norm" not in op.name:
            message = f"{changed[0].name} is changed in place on {job.replicas} replicas, with broadcasting on"
            key = job.key("broadcast_buffers")
            yield at_op(op, message, set_key(key, False), key)
            return


@rule(
    "updatable-buffer-unknown",
    ERROR,
    needs=TRACE,
    source="popart:willow/src/popx/irlowering.cpp:3071",
    bad=forward("return x + self.total", before="options.updatableNamedBuffers(['totals'])"),
    good=forward("return x + self.total", before="options.updatableNamedBuffers(['total'])"),
)
def _updatable(job: Job) -> Findings:
    """`updatableNamedBuffers` names floating-point buffers of the model. One that `forward` does not use is not in
    the graph."""
    known = {weight.name: weight for weight in job.trace.weights if weight.is_variable and weight.name}
    used = {value.id for op in job.trace.ops for value in op.inputs} | {value.id for value in job.trace.outputs}
    for name in job.popart.get(_UPDATABLE, ()):
        if name not in known:
            message = f"{_UPDATABLE} names {name!r}, which is no floating-point buffer{suggestion(name, list(known))}"
            yield Finding(message, job.key(_UPDATABLE))
        elif known[name].kind == "buffer" and known[name].id not in used:
            message = f"{_UPDATABLE} names {name!r}, which forward does not use"
            yield Finding(message, job.key(_UPDATABLE))
