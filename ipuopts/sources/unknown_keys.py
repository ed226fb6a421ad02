"""What to say about a key that is no option: nothing, unless it is a typo, is misplaced, or seems to mean one."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Collection, NamedTuple

from ipuopts.diagnostics import ERROR, WARNING, Diagnostic, Origin, Severity
from ipuopts.fixes import advice, rename_key
from ipuopts.options import OPTIONS, SPELLINGS
from ipuopts.options.evidence import INFERENCE_WORDS, Evidence, evidence_of, evidence_of_name, is_setter, map_that_takes
from ipuopts.options.names import named_by, near_miss, spelled
from ipuopts.options.pipeline import LAYOUT_KEYS
from ipuopts.options.schema.kinds import Unreadable
from ipuopts.options.schema.maps import Map
from ipuopts.options.schema.nodes import is_null, to_python
from ipuopts.options.schema.option import Option
from ipuopts.sources.unread import as_unread
from ipuopts.wording import listed, shown

MOST_KEYS_JUDGED = 2000
_LAYOUTS = ("pipeline", "pipelined_layers")
# Keys that applications use in several senses, each with the options that say what is meant.
_AMBIGUOUS = {
    "pipeline": ("layers_per_ipu", "pipeline_splits", "stage_ipus"),
    "pipelined_layers": ("layers_per_ipu", "stage_ipus"),
    "amp": ("available_memory_proportion", "precision"),
    "num_ipus": ("replicas", "ipus_per_replica", "system"),
    "num_IPUs": ("replicas", "ipus_per_replica", "system"),
    "half": ("precision", "half_partial", "enable_stochastic_rounding"),
    "ipus": ("ipus_per_replica", "system"),
}
# For an option, the keys that most likely mean it. They are not read: `eps` may be a norm layer's, and a script that
# has `max_norm` or `accum_steps` may clip or accumulate by itself.
_LIKELY_KEYS = {
    "optimizer_eps": "eps opt_eps optim_eps adam_epsilon",
    "betas": "beta1 beta2 beta_1 beta_2 adam_beta1 adam_beta2 opt_betas",
    "weight_decay": "wd",
    "max_grad_norm": "max_norm clip_grad_norm grad_clip_norm max_gradient_norm gradient_clip_val",
    "gradient_accumulation": "accumulation_steps accum_steps grad_acc grad_acc_steps gradient_accum grad_accumulation "
    "grad_accumulation_steps gradAccum",
    "replicas": "replica_count num_local_replicas",
    "device_iterations": "device_iters num_device_iterations",
    "num_io_tiles": "io_tiles",
    "available_memory_proportion": "memory_proportion mem_prop available_memory",
    "output_return_period": "anchor_return_period",
    "enable_fp_exceptions": "fp_exceptions floating_point_exceptions",
}
_PROBABLE = {key: option for option, keys in _LIKELY_KEYS.items() for key in keys.split()}
_QUALIFIERS = frozenset(("ipu", "poptorch", "num", "train", "training", *INFERENCE_WORDS))
_OWN = advice("move it under application_keys")


class Surroundings(NamedTuple):
    """The map in which an unknown key stands."""

    origin: Origin
    prefix: str
    """`inference.` inside that section, or else empty."""
    spelling_of: Mapping[str, str]
    """For each option that the map gives, the key that gives it."""
    merged: Collection[str]
    """The keys that came from a YAML merge."""
    items: Mapping[Any, object]
    left_empty: Collection[Option]
    """The options that a file names without a value, as it does when the lines below one lack their indent."""


@lru_cache(maxsize=4096, typed=True)
def is_unremarkable(key: object) -> bool:
    """Say whether a key is like no option at all, as most of a Namespace is."""
    if not isinstance(key, str) or not key.isidentifier() or not key.islower():
        return False
    return key not in _AMBIGUOUS and key not in _PROBABLE and not _qualified(key) and near_miss(key) is None


@lru_cache(maxsize=4096)
def _qualified(name: str) -> str | None:
    """Return the flat key that a name such as `ipu_replicas` or `eval_device_iterations` stands for."""
    word, _, rest = name.partition("_")
    named = named_by(rest) if word in _QUALIFIERS else None
    if named is None or named.entry or evidence_of_name(rest) < Evidence.LIKELY or "batch_size" in rest:
        return None
    return ("inference." if word in INFERENCE_WORDS else "") + named.option.name


def option_meant_by(key: str, raw: object) -> str | None:
    """Return the flat key of the IPU option that a key most likely means, by a short name, a slip or a qualifier."""
    name = spelled(key).lower()
    if name in _LAYOUTS:
        return "layers_per_ipu" if _holds_counts(to_python(raw)) else None
    named = named_by(name) or named_by(_PROBABLE.get(name) or near_miss(name))
    meant = named.option.name if named else _qualified(name)
    option = str(meant).rpartition(".")[2]
    if meant is None or option == "micro_batch_size" or isinstance(raw, Mapping):  # every program has a batch size
        return None
    if evidence_of_name(name) >= Evidence.LIKELY:  # its own name, with a value such as 0 or auto
        return None if is_null(raw) else meant
    is_value = evidence_of(option, raw) >= Evidence.LIKELY and not isinstance(to_python(raw), str)
    return meant if is_value else None


def judge_unknown(key: object, raw: object, around: Surroundings) -> Diagnostic | None:
    """Return what is wrong with a key that is no option, if anything is."""
    name = spelled(key)
    if name in _AMBIGUOUS or name in _PROBABLE:
        found = _ambiguous(key, raw, around) if name in _AMBIGUOUS else _probable(key, raw, around)
        return (
            None if found is None or is_settled(found, [around.prefix + one for one in around.spelling_of]) else found
        )
    meant = near_miss(name)
    if meant is not None:
        return _typo(key, meant, around)
    if _qualified(name):
        return _with_qualifier(key, raw, around)
    return _joined_to_its_value(key, around.origin.at(key)) or _misplaced(key, raw, around)


def is_settled(problem: Diagnostic, given: Collection[str]) -> bool:
    """Say whether these flat keys state what a key that went unread was about."""
    if problem.rule not in ("ambiguous-key", "other-spelling"):
        return False
    prefix, dot, name = str(problem.key).rpartition(".")
    if _qualified(name):
        return _qualified(name) in given or f"{prefix}{dot}{_qualified(name)}" in given
    options = (_PROBABLE[name],) if name in _PROBABLE else _AMBIGUOUS.get(name, ())
    if name in (*_LAYOUTS, "ipus"):
        options = (*options, *(key for key in LAYOUT_KEYS if key != "execution"))
    if name == "max_norm":
        options = (*options, "max_weight_norm")
    if "gradient_accumulation" in options:
        options = (*options, "global_batch_size")
    return any(prefix + dot + option in given for option in options)


def _ambiguous(key: object, raw: object, around: Surroundings) -> Diagnostic | None:
    name, value = spelled(key), to_python(raw)
    if value is False:
        return None
    message = f"{key}: {shown(raw)} went unread, since applications mean different things by it"
    options = _AMBIGUOUS[name]
    found = Diagnostic.at(around.origin.at(key), "ambiguous-key", WARNING, message, around.prefix + name)
    mapping = f"say which with key_map: {{{options[0]}: {key}}}, or with the application's app: base"
    found = found.replace(fixes=(advice(f"use {listed(options, 'or')}"), advice(mapping)))
    return as_unread(found) if name in _LAYOUTS and around.origin.file and _holds_counts(value) else found


def _holds_counts(value: object) -> bool:
    """Tell a layout, such as [4, 4] or [[layer3, 1]], from a pipeline of data transforms."""
    if not isinstance(value, (list, dict)) or not value:
        return False
    items = value.values() if isinstance(value, dict) else value
    return all(type(item[-1] if isinstance(item, list) and item else item) is int for item in items)


def _probable(key: object, raw: object, around: Surroundings) -> Diagnostic | None:
    name = spelled(key)
    option = OPTIONS[_PROBABLE[name]]
    is_half = name[-1] in "12"
    try:
        option.kind.parse([raw, raw] if is_half else raw)
    except Unreadable:
        return None  # such as a `wd` that is a folder
    fix = rename_key(str(key), option.name)
    if is_half:
        pair = [around.items.get(name[:-1] + digit, f"BETA{digit}") for digit in "12"]
        fix = advice(f"give both as betas: {shown(pair)}")
    message = f"{key}: {shown(raw)} went unread, and seems to mean {option.name}"
    if name == "max_norm":
        message += ", or LAMB's max_weight_norm"
    found = Diagnostic.at(around.origin.at(key), "other-spelling", WARNING, message, around.prefix + name)
    mapping = [] if is_half else [advice(f"add key_map: {{{option.name}: {key}}}")]
    return found.replace(fixes=(fix, *mapping, _OWN))


def _with_qualifier(key: object, raw: object, around: Surroundings) -> Diagnostic | None:
    meant = option_meant_by(str(key), raw)
    if meant is None or meant in around.spelling_of:
        return None
    message = f"{key}: {shown(raw)} went unread, and seems to mean {meant}"
    found = Diagnostic.at(around.origin.at(key), "other-spelling", WARNING, message, around.prefix + spelled(key))
    found = found.replace(fixes=(rename_key(str(key), meant), advice(f"add key_map: {{{meant}: {key}}}"), _OWN))
    return as_unread(found) if around.origin.file else found


def unindented(section: object, items: Mapping[Any, object], origin: Origin) -> Diagnostic | None:
    """Report an `inference:` with nothing under it, if the very next key is an option that it may have lost."""
    later = [key for key in items if getattr(key, "line", 0) > getattr(section, "line", 0)]
    key = min(later, key=lambda key: key.line, default=None)
    named = named_by(key)
    if named is None or named.option.top_level_only or is_null(items[key]):
        return None
    message = f"{section} is empty, and {key} below it is read for training too"
    found = Diagnostic.at(origin.at(key), "misplaced-key", WARNING, message, str(section))
    fixes = (advice(f"indent it under {section}"), advice(f"write {section}: {{}} if it is meant to be empty"))
    return as_unread(found.replace(fixes=fixes))


def _typo(key: object, meant: str, around: Surroundings) -> Diagnostic | None:
    # Beside the real name it is some other key. One that a YAML merge supplies may be the very key meant.
    beside = around.spelling_of.get(SPELLINGS[meant][0].name)
    if beside is not None and (beside not in around.merged or key in around.merged):
        return None
    name = spelled(key)
    severity: Severity = WARNING if around.origin.label == "arguments" or beside or name.isupper() else ERROR
    message = f"{shown(key)} is not an option; did you mean {meant}?"
    found = Diagnostic.at(around.origin.at(key), "unknown-key-typo", severity, message, around.prefix + name)
    found = found.replace(fixes=(rename_key(str(key), meant), _OWN))
    is_in_capitals = name.isupper() and around.origin.file and evidence_of(key, around.items[key]) >= Evidence.LIKELY
    return as_unread(found) if is_in_capitals else found


def _joined_to_its_value(key: object, origin: Origin) -> Diagnostic | None:
    """Report an option that a slip of the syntax has hidden inside a key, as in `replicas:4`."""
    name = spelled(key)
    head = name.replace("=", ":").replace(" ", ":").partition(":")[0]
    if head == name or head not in SPELLINGS or not origin.file:
        return None
    fix = f"write {head}: VALUE, with a space after the colon"
    return Diagnostic.at(origin, "invalid-syntax", ERROR, f"{shown(key)} is read as one key", head, fix)


def _misplaced(key: object, raw: object, around: Surroundings) -> Diagnostic | None:
    """Report a raw key that stands outside its map, or a setter's name among the options."""
    if not isinstance(key, str):
        return None
    is_ours = evidence_of(key, raw) >= Evidence.LIKELY
    homes = (option.name for option in around.left_empty if isinstance(option.kind, Map) and key in option.kind.known)
    home = next(homes, map_that_takes(key) if is_ours else None)
    if home is None and "." in key and OPTIONS["engine_options"] in around.left_empty:
        home = "engine_options"  # Poplar has more of them than are known here
    if home:
        message = f"{shown(key)} is a key of {home}, and went unread outside it"
        fix = rename_key(str(key), f"{home}.{key}")
        fixes = (advice(f"indent it under {home}"), fix, _OWN)
    elif is_ours and is_setter(key):
        message = f"{shown(key)} is the name of a setter, and went unread among the options"
        fixes = (
            advice("use the option that sets it, which `ipuopts explain` lists"),
            advice(f"add key_map: {{OPTION: {key}}}"),
            _OWN,
        )
    else:
        return None
    found = Diagnostic.at(around.origin.at(key), "misplaced-key", WARNING, message, around.prefix + key)
    return as_unread(found.replace(fixes=fixes))
