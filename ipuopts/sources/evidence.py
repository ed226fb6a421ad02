"""What a name says by itself. `device_iterations` is nobody's but the IPU's, while Kubernetes has `replicas` too."""

from __future__ import annotations

import re
from functools import lru_cache

from ipuopts.options.names import named_by
from ipuopts.options.schema.option import SETTING
from ipuopts.sdk import popart_keys, vocabulary

# Any program may have these, in a sense of its own. So may it have a fact, such as `lr`, or a key about the config.
_COMMON = frozenset(
    """seed data profile profile_dir patterns execution reduction_type synthetic_data connection_type sync_pattern
    broadcast_buffers distributed_processes model_cache_path input_group_size input_group_type output_mode
    layer_modules pinned_modules checkpoint_modules grad_accum grad_accum_steps partials_type
    logDir modelName randomSeed outputMode connectionType enableProfiling syncPattern anchorMode cachePath
    broadcastBuffers""".split()
)
# A few other tools have these, in the same sense.
_SHARED = frozenset(
    """replicas gradient_accumulation global_batch_size micro_batch_size compile_only offload_optimizer
    enable_stochastic_rounding auto_loss_scaling recompute_mode engine_options replicationFactor""".split()
)
_IPU_WORDS = frozenset(("ipu", "ipuopts", "ipuoptions", "ipuconfig", "poptorch"))
_SETTINGS_WORDS = frozenset("options opts config cfg conf configuration settings args params".split())
_TRAINING_WORDS = frozenset(("train", "training"))
_INFERENCE_WORDS = frozenset("inference infer eval evaluation val valid validation test predict prediction".split())
MODE_WORDS = _TRAINING_WORDS | _INFERENCE_WORDS


_SETTER_GROUPS = ("Training.", "Precision.", "Distributed.", "TensorLocations.", "Jit.", "_Popart.")


@lru_cache(maxsize=None)
def _setters(in_groups_too: bool) -> frozenset[str]:
    from ipuopts.offline import Options, groups
    from ipuopts.offline.store import Store

    kinds = [Options, *(kind for kind in vars(groups).values() if in_groups_too and isinstance(kind, type))]
    names = {name for kind in kinds for name in dir(kind) if re.match("[a-z]+[A-Z]", name)}
    return frozenset({*names, "anchorMode"} - set(dir(Store)))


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


def says_inference(path: str) -> bool:
    """Say whether a key or a dotted path is about inference alone, as `eval.ipu` is."""
    words = words_of(path)
    return not _INFERENCE_WORDS.isdisjoint(words) and _TRAINING_WORDS.isdisjoint(words)


def is_setter(key: str) -> bool:
    """Say whether a key names a setter as PopTorch's own files do: `deviceIterations`, `Training.setAutomatic...`."""
    return key.startswith(_SETTER_GROUPS) or (not key.islower() and key in _setters(in_groups_too=False))


def is_like_a_setter(key: str) -> bool:
    """The same, also without its group or its verb, as other frameworks' configs have `partialsType`."""
    return is_setter(key) or not _setters(in_groups_too=True).isdisjoint((key, "set" + key[:1].upper() + key[1:]))


def map_that_takes(key: str) -> str | None:
    """Return the raw map to which a key belongs, such as `popart` for `outlineThreshold`."""
    if key in popart_keys.KEYS and not key.islower():
        return "popart"
    return "engine_options" if key in vocabulary.ENGINE and "." in key else None


@lru_cache(maxsize=4096)
def is_common(key: str) -> bool:
    """Say whether any program may have a key of this name, so that it is no sign of an IPU option."""
    named = named_by(key) or named_by(key.lower())
    if named is None:
        return key in _COMMON or not ((not key.islower() and is_like_a_setter(key)) or map_that_takes(key))
    return named.is_weak or named.option.role != SETTING or not _COMMON.isdisjoint((key, named.option.name))


def is_ipu_only(key: str) -> bool:
    """Say whether no other tool has a key of this name."""
    named = named_by(key) or named_by(key.lower())
    return not is_common(key) and (named.option.name if named else key) not in _SHARED
