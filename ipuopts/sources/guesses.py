"""The options that a key probably means, though it is not read as one. Only its name is looked at here."""

from __future__ import annotations

from functools import lru_cache
from typing import Collection, Final, Literal, NamedTuple

from ipuopts.diagnostics import ERROR, Diagnostic
from ipuopts.options.names import canonical_key, named_by, near_miss, spelled
from ipuopts.options.pipeline import LAYOUT_KEYS
from ipuopts.sources.evidence import MODE_WORDS, says_inference

TYPO: Final = "unknown-key-typo"
OTHER_SPELLING: Final = "other-spelling"
NESTED: Final = "nested-options"
KEY_RULES = (TYPO, OTHER_SPELLING, NESTED)
_FACT_RULES = ("unreadable-fact", "optimizer-unsupported", "accumulator-dtype")

# What applications call an option. These are not read: a script that has `accum_steps` may accumulate by itself.
_SPELLINGS = {
    "gradient_accumulation": "accumulation accumulation_steps accum_steps accum_iter grad_acc grad_acc_steps "
    "gradient_accum grad_accumulation grad_accumulation_steps gradaccum",
    "replicas": "replica_count num_local_replicas",
    "device_iterations": "device_iters",
    "num_io_tiles": "io_tiles",
    "available_memory_proportion": "memory_proportion mem_prop available_memory",
    "model_cache_path": "exe_cache exec_cache executable_cache executable_cache_path enable_executable_caching",
    "output_return_period": "anchor_return_period",
    "enable_fp_exceptions": "fp_exceptions floating_point_exceptions",
    "use_ipu_model": "ipu_model",
    "optimizer": "opt optim optimiser optimizer_name optimizer_type optim_name optim_type",
    "lr": "base_lr init_lr initial_lr max_lr peak_lr",
    "optimizer_eps": "eps opt_eps optim_eps adam_epsilon",
    "betas": "beta1 beta2 beta_1 beta_2 adam_beta1 adam_beta2 opt_betas",
    "weight_decay": "wd",
    "max_grad_norm": "max_norm clip_grad clip_grad_norm grad_clip grad_clip_norm max_gradient_norm gradient_clip_val "
    "gradient_clipping",
}
_OPTION_SPELLED = {key: option for option, keys in _SPELLINGS.items() for key in keys.split()}
# Words that applications use in several senses, each with the options that would say what is meant.
_AMBIGUOUS = {
    **dict.fromkeys(("pipeline", "pipelined_layers"), ("layers_per_ipu", "pipeline_splits", "stage_ipus")),
    **dict.fromkeys(("num_ipus", "n_ipu"), ("replicas", "ipus_per_replica", "system")),
    **dict.fromkeys(("half", "fp16"), ("precision", "half_partial", "enable_stochastic_rounding")),
    **dict.fromkeys(("cache_dir", "cache_path"), ("model_cache_path",)),
    "ipus": ("ipus_per_replica", "system"),
    "amp": ("available_memory_proportion", "precision"),
    "iterations": ("device_iterations",),
    "offload": ("offload_optimizer",),
    "recompute": ("recompute_mode",),
    "sr": ("enable_stochastic_rounding",),
}
_QUALIFIERS = MODE_WORDS | {"ipu", "poptorch", "num"}
# A config that gives one of the others has said what it wants of the first.
_SAID_BY = {
    "gradient_accumulation": ("global_batch_size",),
    "global_batch_size": ("gradient_accumulation",),
    "max_grad_norm": ("max_weight_norm",),
    **dict.fromkeys(("layers_per_ipu", "ipus_per_replica"), tuple(key for key in LAYOUT_KEYS if key != "execution")),
}


class Guess(NamedTuple):
    """What a key probably means."""

    names: tuple[str, ...]
    """Spellings of options, the likeliest first."""
    basis: Literal["its name", "a typo", "a qualifier", "a spelling", "an ambiguous word"]


@lru_cache(maxsize=4096)
def guess_of(key: str) -> Guess | None:
    """Return what a key probably means, if anything."""
    name = spelled(key).lower()
    if named_by(key) or named_by(name):
        return Guess((spelled(key) if named_by(key) else name,), "its name")
    if name in _OPTION_SPELLED:
        return Guess((_OPTION_SPELLED[name],), "a spelling")
    if name in _AMBIGUOUS:
        return Guess(_AMBIGUOUS[name], "an ambiguous word")
    qualifier, _, rest = name.partition("_")
    if qualifier in _QUALIFIERS and named_by(rest):
        return Guess((rest,), "a qualifier")
    meant = near_miss(name)
    return Guess((meant,), "a typo") if meant else None


def options_meant(path: str) -> tuple[str, ...]:
    """Return the flat keys that would say what the key at a dotted path is about, the likeliest first."""
    guess = guess_of(path.rpartition(".")[2])
    if guess is None:
        return ()
    options = [canonical_key(name) for name in guess.names]
    prefix = "inference." if says_inference(path) else ""
    return tuple(prefix + option for option in (*options, *_SAID_BY.get(options[0], ())))


def options_lost(problem: Diagnostic) -> tuple[str, ...]:
    """Return the flat keys whose values may be lacking because of a reader's problem."""
    if problem.rule in KEY_RULES:
        return options_meant(str(problem.key)) or (str(problem.key),)
    is_about_a_value = problem.severity == ERROR or problem.rule in _FACT_RULES
    return (problem.key,) if problem.key and is_about_a_value else ()


def is_settled(problem: Diagnostic, given: Collection[str]) -> bool:
    """Say whether a later layer, which gives these flat keys, would have won over what went unread."""
    return problem.rule in (OTHER_SPELLING, NESTED, *_FACT_RULES) and any(key in given for key in options_lost(problem))
