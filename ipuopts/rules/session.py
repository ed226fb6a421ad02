"""Cache, data and debugging"""

from __future__ import annotations

from ipuopts.diagnostics import ERROR, INFERENCE, NOTE, WARNING
from ipuopts.fixes import set_key, unset_keys
from ipuopts.rules.job import Job
from ipuopts.rules.rule import Finding, Findings, rule
from ipuopts.sdk.settings import DEFAULTS
from ipuopts.wording import shown


@rule(
    "cache-path-empty",
    WARNING,
    source="popart:willow/src/ir.cpp:440",
    on="cachePath",
    bad="model_cache_path: ''",
    good="model_cache_path: exe_cache",
)
def _cache_empty(job: Job) -> Findings:
    """An empty path turns caching off in silence, also over POPTORCH_CACHE_DIR."""
    if not job.popart["cachePath"] and job.popart.get("enableEngineCaching"):
        key = job.key("cachePath")
        yield Finding(
            f"{key} is empty, which turns the executable cache off",
            key,
            fix=[set_key(key, "exe_cache"), job.drop(key)],
        )


@rule(
    "synthetic-data-no-io",
    NOTE,
    source="popart:willow/src/popx/devicex.cpp:255",
    on="syntheticDataMode",
    bad="synthetic_data: true",
    good="synthetic_data: false",
)
def _synthetic(job: Job) -> Findings:
    """With synthetic data, no input, output, weight or seed crosses to or from the device."""
    if job.popart["syntheticDataMode"]:
        message = "with synthetic data nothing is copied to or from the IPU, so outputs and checkpoints are meaningless"
        yield Finding(message, job.key("syntheticDataMode"), fix=set_key("synthetic_data", False))


@rule(
    "modify-check-with-replicas",
    ERROR,
    source="popart:willow/src/popx/irlowering.cpp:2199",
    on="opxModifyChecking",
    bad="replicas: 2, popart.opxModifyChecking: true",
    good="replicas: 1",
)
def _modify_check(job: Job) -> Findings:
    """opxModifyChecking is a debugging aid of PopART, which works with one replica only."""
    if job.popart["opxModifyChecking"] and job.replicas > 1:
        message = f"opxModifyChecking does not work with {job.replicas} replicas"
        yield Finding(message, job.key("opxModifyChecking"), "replicas", fix=set_key("popart.opxModifyChecking", False))


@rule(
    "dot-range-empty",
    ERROR,
    source="popart:willow/src/dotvisualizer.cpp:180",
    on="dotChecks",
    bad="popart.dotChecks: [Final], popart.finalDotOp: 0",
    good="popart.finalDotOp: 100",
)
def _dot_range(job: Job) -> Findings:
    """A dot file needs at least one operation to show."""
    first, final = job.popart_or_default("firstDotOp"), job.popart_or_default("finalDotOp")
    if job.popart["dotChecks"] and first >= final:
        message = f"firstDotOp: {first} must be below finalDotOp: {final}"
        yield Finding(
            message,
            job.key("finalDotOp" if "finalDotOp" in job.popart else "firstDotOp"),
            job.key("dotChecks"),
            fix=set_key("popart.finalDotOp", first + 1),
        )


@rule(
    "constant-weights-in-inference",
    ERROR,
    source="popart:willow/src/session.cpp:544",
    mode=INFERENCE,
    on="constantWeights",
    bad="mode: inference, popart.constantWeights: true",
    good="popart.constantWeights: false",
)
def _constant_weights(job: Job) -> Findings:
    """PopTorch uploads the weights when it attaches, which PopART refuses for constant ones. Only a model with no
    weights gets through."""
    if job.popart["constantWeights"]:
        message = "with constantWeights, PopTorch cannot upload the model's weights"
        yield Finding(message, job.key("constantWeights"), fix=set_key("popart.constantWeights", False))


@rule(
    "rng-state-disabled",
    WARNING,
    source="popart:willow/src/session.cpp:179",
    on="enableLoadAndOffloadRNGState",
    bad="popart.enableLoadAndOffloadRNGState: false",
    good="popart.enableLoadAndOffloadRNGState: true",
)
def _rng_state(job: Job) -> Findings:
    """PopTorch reads the device's random state when it saves or detaches."""
    if not job.popart["enableLoadAndOffloadRNGState"]:
        key = job.key("enableLoadAndOffloadRNGState")
        yield Finding(
            "with enableLoadAndOffloadRNGState off, save() and detachFromDevice() fail after the first step",
            key,
            fix=job.drop(key),
        )


@rule(
    "engine-not-compiled",
    WARNING,
    source="popart:willow/src/popx/devicex.cpp:1648",
    on="compileEngine",
    bad="popart.compileEngine: false",
    good="popart.compileEngine: true",
)
def _no_engine(job: Job) -> Findings:
    """Poplar's compilation is what finds out whether a model fits."""
    if not job.popart["compileEngine"]:
        message = "compileEngine is false, so memory is never checked and nothing can run"
        yield Finding(message, job.key("compileEngine"), fix=job.drop(job.key("compileEngine")))


@rule(
    "tuning-replaces-setting",
    WARNING,
    source="examples:vision/cnns/pytorch/utils/ipu_settings.py:75",
    environment={"POPTORCH_DEFAULT_OPTIONS": '{"enableStableNorm": false}'},
    bad="mode: train, replicas: 1",
    good="disable_stable_batchnorm: true",
)
def _replaced(job: Job) -> Findings:
    """The drop-ins train_settings and inference_settings replace what your options hold, as the functions that they
    stand for do. The builders never do. State the key in the arguments, or unset it, to keep yours."""
    if not job.context.is_drop_in:
        return
    base, plan = job.context.base, job.plan
    changes = [
        (key, base.poptorch.get(name), job.poptorch.get(name))
        for name, key in plan.poptorch_written.items()
        if base.poptorch.get(name) != DEFAULTS.get(name)
    ]
    changes += [
        (key, base.popart.get(name), job.popart.get(name))
        for name, key in plan.popart_written.items()
        if name != "engineOptions"
    ]
    held = base.popart.get("engineOptions")
    if isinstance(held, dict):
        changes += [
            (job.key("engineOptions", name), before, job.popart["engineOptions"].get(name))
            for name, before in held.items()
        ]
    for key, before, after in changes:
        if before is not None and before != after and job.is_tuned(key):
            message = f"tuning sets {key}: {shown(job.given[key])}, which replaces what the options already held"
            yield Finding(message, key, fix=unset_keys(key))
