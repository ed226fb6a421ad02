"""The options that a key probably means, though it is not read as one. Only its name is looked at here."""

from __future__ import annotations

from functools import lru_cache
from typing import Collection, Final, NamedTuple

from ipuopts.diagnostics import ERROR, Diagnostic
from ipuopts.options import optimizer
from ipuopts.options.names import canonical_key, named_by, near_miss, spelled
from ipuopts.options.pipeline import LAYOUT_KEYS
from ipuopts.sources.evidence import MODE_WORDS, is_common, map_that_takes, says_inference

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
    "enable_stochastic_rounding": "sr",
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
    **dict.fromkeys(("ipus", "num_ipus", "n_ipu"), ("ipus_per_replica", "system")),
    **dict.fromkeys(("half", "fp16"), ("precision", "half_partial", "enable_stochastic_rounding")),
    **dict.fromkeys(("cache_dir", "cache_path"), ("model_cache_path",)),
    "amp": ("available_memory_proportion", "precision"),
    "iterations": ("device_iterations",),
    "offload": ("offload_optimizer",),
    "recompute": ("recompute_mode",),
}
# In an IPU section, a key with one of these in it shapes the batch or the layout, however it is spelled.
_PARTS = {
    "per_ipu": "layers_per_ipu",
    "accumulat": "gradient_accumulation",
    "device_iter": "device_iterations",
    "replica": "replicas",
}
_QUALIFIERS = MODE_WORDS | {"ipu", "poptorch", "num", "nb"}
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
    """The spellings of options, the likeliest first. There are several for a word with several senses."""
    rule: str
    """What reports it where it stands beside options. In any other map it is `NESTED`."""
    is_sure: bool = False
    """Whether the name is the option's alone, so that it counts whatever its value is."""
    is_ambiguous: bool = False

    @property
    def option(self) -> str:
        return canonical_key(self.names[0])

    @property
    def stops_a_build(self) -> bool:
        """The optimizer's keys and the precision set no option, and any program has a batch size."""
        return self.option not in (*optimizer.KEYS, "precision") and self.names[0] != "batch_size"

    @property
    def counts_anywhere(self) -> bool:
        """A `seed` or a `profile` in some other map is the application's. `execution: sharded` is not."""
        is_told_by_its_value = self.option in ("execution", "output_mode", "model_cache_path")
        return is_told_by_its_value or not is_common(self.option) or not self.stops_a_build

    def flat_keys(self, path: str) -> tuple[str, ...]:
        """Return the keys that would say what the key at a dotted path is about, the likeliest first."""
        prefix = "inference." if says_inference(path) else ""
        return tuple(prefix + key for key in (*map(canonical_key, self.names), *_SAID_BY.get(self.option, ())))


@lru_cache(maxsize=4096)
def guess_of(key: str, in_section: bool = False) -> Guess | None:
    """Return what a key probably means, if anything. `in_section` says that it stands in an IPU section."""
    name = spelled(key) if named_by(key) else spelled(key).lower()
    qualifier, _, rest = name.partition("_")
    if named_by(name):
        return Guess((name,), TYPO, is_sure=not is_common(name))  # beside options, only capitals kept it unread
    if map_that_takes(key) and not is_common(key):
        return Guess((f"{map_that_takes(key)}.{key}",), NESTED, is_sure=True)
    if name in _OPTION_SPELLED:
        return Guess((_OPTION_SPELLED[name],), OTHER_SPELLING)
    if name in _AMBIGUOUS:
        return Guess(_AMBIGUOUS[name], OTHER_SPELLING, is_ambiguous=True)
    if qualifier in _QUALIFIERS and named_by(rest):
        guess = Guess((rest,), OTHER_SPELLING, is_sure=not is_common(rest))
        return guess if guess.counts_anywhere else None
    meant = near_miss(name)
    if meant:
        return Guess((meant,), TYPO, is_sure=not is_common(meant))
    parts = [option for part, option in _PARTS.items() if in_section and part in name]
    return Guess((parts[0],), NESTED, is_sure=True) if parts else None


def options_lost(problem: Diagnostic) -> tuple[str, ...]:
    """Return the flat keys whose values may be lacking because of a reader's problem."""
    if problem.rule in KEY_RULES:
        guess = guess_of(str(problem.key).rpartition(".")[2], in_section=True)
        return guess.flat_keys(str(problem.key)) if guess else (str(problem.key),)
    is_about_a_value = problem.severity == ERROR or problem.rule in _FACT_RULES
    return (problem.key,) if problem.key and is_about_a_value else ()


def is_settled(problem: Diagnostic, given: Collection[str]) -> bool:
    """Say whether a later layer, which gives these flat keys, would have won over what went unread."""
    return problem.rule in (OTHER_SPELLING, NESTED, *_FACT_RULES) and any(key in given for key in options_lost(problem))
