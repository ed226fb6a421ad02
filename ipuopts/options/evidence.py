"""How surely a key is meant for the IPU. `device_iterations` is nobody else's, while Kubernetes has `replicas` too."""

from __future__ import annotations

import enum
import re
from collections.abc import Mapping
from functools import lru_cache

from ipuopts.options.dialects import DIALECTS
from ipuopts.options.names import named_by, spelled
from ipuopts.options.schema.kinds import Unreadable
from ipuopts.options.schema.maps import Map
from ipuopts.options.schema.nodes import is_null, is_unresolved
from ipuopts.options.schema.option import SETTING, Option
from ipuopts.sdk import popart_keys, vocabulary


class Evidence(enum.IntEnum):
    """What a key says about the map that holds it."""

    NONE = 0
    COMMON = 1
    """Any program may have it, so it counts only beside a surer one."""
    LIKELY = 2
    """A few other tools have it."""
    CERTAIN = 3


_COMMON = frozenset(
    """seed data profile profile_dir patterns execution reduction_type synthetic_data connection_type sync_pattern
    broadcast_buffers distributed_processes model_cache_path input_group_size input_group_type output_mode
    logDir modelName randomSeed outputMode connectionType enableProfiling syncPattern anchorMode cachePath
    broadcastBuffers""".split()
)
_LIKELY = frozenset(
    """replicas gradient_accumulation global_batch_size micro_batch_size compile_only offload_optimizer
    enable_stochastic_rounding auto_loss_scaling recompute_mode engine_options replicationFactor""".split()
)
# Setters as other frameworks' configs name them, without their group or their verb.
_BARE_SETTERS = frozenset(
    """availableMemoryProportion partialsType setPartialsType executionStrategy setExecutionStrategy
    accumulationAndReplicationReductionType setAutomaticLossScaling""".split()
)
_IPU_WORDS = frozenset(("ipu", "ipuopts", "ipuoptions", "ipuconfig", "poptorch"))
_SETTINGS_WORDS = frozenset("options opts config cfg conf configuration settings args params".split())
TRAINING_WORDS = frozenset(("train", "training"))
INFERENCE_WORDS = frozenset("inference infer eval evaluation val valid validation test predict prediction".split())


@lru_cache(maxsize=4096)
def words_of(name: str) -> frozenset[str]:
    """Return the lower-case words of a key or a dotted path: `IPUOptions` and `ipu_options` have the same two."""
    name = re.sub("(?i)poptorch", "_poptorch_", name[:1024])
    return frozenset(word.lower() for word in re.findall("[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name))


def says_ipu(name: str) -> bool:
    """Say whether a section's name says IPU or PopTorch. `IPU0` and `layers_per_ipu` speak of one chip."""
    words = words_of(name)
    return not _IPU_WORDS.isdisjoint(words) and "per" not in words and not re.fullmatch("(?i)ipu_?[0-9]+", name)


def says_only_ipu(name: str) -> bool:
    """The same, for a name that says nothing else. `bert_ipu` may as well be one of a file's entries."""
    return says_ipu(name) and words_of(name) <= _IPU_WORDS | _SETTINGS_WORDS and not re.search("[0-9]", name)


def is_setter(key: str) -> bool:
    """Say whether a key is the name of one of PopTorch's setters."""
    return key in _BARE_SETTERS or DIALECTS["poptorch_json"].recognises({key: None}, "")


def map_that_takes(key: str) -> str | None:
    """Return the raw map to which a key belongs, such as `popart` for `outlineThreshold`."""
    if key in popart_keys.KEYS and not key.islower():
        return "popart"
    if key in vocabulary.ENGINE and "." in key:
        return "engine_options"
    return "patterns" if key in vocabulary.OPTIONAL_PATTERNS else None


def is_common(option: Option) -> bool:
    """Say whether any program may have a key or a section of this option's name."""
    return option.name in _COMMON or option.role != SETTING


def evidence_of(key: object, raw: object) -> Evidence:
    """Judge a key, in upper or lower case, together with its value."""
    evidence, option = _judged(key) if isinstance(key, str) else (Evidence.NONE, None)
    if not evidence or is_null(raw):
        return Evidence.NONE
    if option is None or is_unresolved(raw):
        return evidence
    if isinstance(option.kind, Map):
        return evidence if isinstance(raw, Mapping) or "." in str(key) else Evidence.NONE
    try:
        option.kind.parse(raw)
    except Unreadable:
        # A map is a section or a sweep's list of values. Any other value under a name of ours is a mistake.
        return evidence if evidence == Evidence.CERTAIN and not isinstance(raw, Mapping) else Evidence.NONE
    return evidence


def evidence_of_name(key: str) -> Evidence:
    """Judge a key whose value is not known."""
    return _judged(key)[0]


@lru_cache(maxsize=4096)
def _judged(key: str) -> tuple[Evidence, Option | None]:
    named = named_by(key) or named_by(spelled(key).lower())
    if named is None:
        is_ours = is_setter(key) or map_that_takes(key) not in (None, "patterns")
        return (_tier(key) if is_ours else Evidence.NONE), None
    option, alias, _ = named
    if option.role != SETTING:
        return Evidence.NONE, None
    if option.also_extra or (alias and alias.weak):
        return Evidence.COMMON, option
    return _tier(option.name), None if alias and alias.convert else option


def _tier(name: str) -> Evidence:
    if name in _COMMON:
        return Evidence.COMMON
    return Evidence.LIKELY if name in _LIKELY else Evidence.CERTAIN
