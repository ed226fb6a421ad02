"""Cache, data and debugging"""

from __future__ import annotations

from ipuopts.checker.rules.rule import Finding, Rule
from ipuopts.diagnostics import ERROR, INFERENCE, NOTE, WARNING
from ipuopts.sdk.settings import (
    DEFAULTS,
)
from ipuopts.wording import shown

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ipuopts.checker.effective import Seen
    from ipuopts.checker.rules.rule import Findings


@Rule(
    "cache-path-empty",
    WARNING,
    source="popart:willow/src/ir.cpp:440",
    on="cachePath",
    bad="model_cache_path: ''",
    good="model_cache_path: exe_cache",
)
def _cache_empty(s: Seen) -> Findings:
    """An empty path turns caching off in silence, also over POPTORCH_CACHE_DIR."""
    if not s.raw["cachePath"] and s.raw.get("enableEngineCaching"):
        key = s.key("cachePath")
        yield Finding(
            f"{key} is empty, which turns the executable cache off", key, fix=[f"{key}: exe_cache", s.drop(key)]
        )


@Rule(
    "synthetic-data-no-io",
    NOTE,
    source="popart:willow/src/popx/devicex.cpp:255",
    on="syntheticDataMode",
    bad="synthetic_data: true",
    good="synthetic_data: false",
)
def _synthetic(s: Seen) -> Findings:
    """With synthetic data, no input, output, weight or seed crosses to or from the device."""
    if s.raw["syntheticDataMode"]:
        message = "synthetic data transfers nothing, so results and checkpoints mean nothing"
        yield Finding(message, s.key("syntheticDataMode"), fix="synthetic_data: false")


@Rule(
    "modify-check-with-replicas",
    ERROR,
    source="popart:willow/src/popx/irlowering.cpp:2199",
    on="opxModifyChecking",
    bad="replicas: 2, popart.opxModifyChecking: true",
    good="replicas: 1",
)
def _modify_check(s: Seen) -> Findings:
    """This debugging aid works on one replica only."""
    if s.raw["opxModifyChecking"] and s.replicas > 1:
        message = f"opxModifyChecking does not work with {s.replicas} replicas"
        yield Finding(message, s.key("opxModifyChecking"), "replicas", fix="popart.opxModifyChecking: false")


@Rule(
    "dot-range-empty",
    ERROR,
    source="popart:willow/src/dotvisualizer.cpp:180",
    on="dotChecks",
    bad="popart.dotChecks: [Final], popart.finalDotOp: 0",
    good="popart.finalDotOp: 100",
)
def _dot_range(s: Seen) -> Findings:
    """A dot file needs at least one operation to show."""
    first, final = s.get("firstDotOp"), s.get("finalDotOp")
    if s.raw["dotChecks"] and first >= final:
        message = f"firstDotOp: {first} must be below finalDotOp: {final}"
        yield Finding(
            message,
            s.key("finalDotOp" if "finalDotOp" in s.raw else "firstDotOp"),
            s.key("dotChecks"),
            fix=f"popart.finalDotOp: {first + 1}",
        )


@Rule(
    "constant-weights-in-inference",
    ERROR,
    source="popart:willow/src/session.cpp:544",
    mode=INFERENCE,
    on="constantWeights",
    bad="mode: inference, popart.constantWeights: true",
    good="popart.constantWeights: false",
)
def _constant_weights(s: Seen) -> Findings:
    """PopTorch uploads the weights when it attaches, which PopART refuses for constant ones. Only a model with no
    weights gets through."""
    if s.raw["constantWeights"]:
        message = "with constantWeights, PopTorch cannot upload the model's weights"
        yield Finding(message, s.key("constantWeights"), fix="popart.constantWeights: false")


@Rule(
    "rng-state-disabled",
    WARNING,
    source="popart:willow/src/session.cpp:179",
    on="enableLoadAndOffloadRNGState",
    bad="popart.enableLoadAndOffloadRNGState: false",
    good="popart.enableLoadAndOffloadRNGState: true",
)
def _rng_state(s: Seen) -> Findings:
    """PopTorch reads the device's random state when it saves or detaches."""
    if not s.raw["enableLoadAndOffloadRNGState"]:
        key = s.key("enableLoadAndOffloadRNGState")
        yield Finding(
            "without the RNG state, save() and detachFromDevice() fail after the first step", key, fix=s.drop(key)
        )


@Rule(
    "engine-not-compiled",
    WARNING,
    source="popart:willow/src/popx/devicex.cpp:1648",
    on="compileEngine",
    bad="popart.compileEngine: false",
    good="popart.compileEngine: true",
)
def _no_engine(s: Seen) -> Findings:
    """Poplar's compilation is what finds out whether a model fits."""
    if not s.raw["compileEngine"]:
        message = "compileEngine is false, so memory is never checked and nothing can run"
        yield Finding(message, s.key("compileEngine"), fix=s.drop(s.key("compileEngine")))


@Rule(
    "tuning-replaces-setting",
    WARNING,
    source="examples:vision/cnns/pytorch/utils/ipu_settings.py:75",
    environment={"POPTORCH_DEFAULT_OPTIONS": '{"enableStableNorm": false}'},
    bad="mode: train, replicas: 1",
    good="disable_stable_batchnorm: true",
)
def _replaced(s: Seen) -> Findings:
    """Tuning is applied over the options that you pass in, as the reference builder does. State the key in the
    config, or unset it, to keep yours."""
    if not s.situation.has_foreign_values:
        return
    base, draft = s.situation.base, s.draft
    changes = [
        (key, base.own.get(name), s.own.get(name))
        for name, key in draft.own_written.items()
        if base.own.get(name) != DEFAULTS.get(name)
    ]
    changes += [
        (key, base.popart.get(name), s.raw.get(name))
        for name, key in draft.popart_written.items()
        if name != "engineOptions"
    ]
    held = base.popart.get("engineOptions")
    for name, before in held.items() if isinstance(held, dict) else ():
        changes.append((s.key("engineOptions", name), before, s.raw["engineOptions"].get(name)))
    for key, before, after in changes:
        if before is not None and before != after and s.is_tuned(key):
            message = f"tuning sets {key}: {shown(s.given[key])}, which replaces what the options already held"
            yield Finding(message, key, fix=f"unset: [{key}]")
