"""Findings in the terms of optimum-graphcore, whose users write an `IPUConfig` and never call a setter."""

from __future__ import annotations

from ipuopts.config.internal import layer_of
from ipuopts.fixes import Advice, Fix, SetKey
from ipuopts.formats import optimum
from ipuopts.rules.job import Job

# What its users can change, by our key: a key of the `IPUConfig`, or an argument of the trainer.
_NAMES = {
    "available_memory_proportion": "matmul_proportion",
    "enable_optimizer_rts": "replicated_tensor_sharding",
    "gradient_accumulation": "gradient_accumulation_steps",
    "half_partial": "enable_half_partials",
    "lr": "learning_rate",
    "model_cache_path": "executable_cache_dir",
    "offload_optimizer": "optimizer_state_offchip",
    "replicas": "replication_factor",
    **{key: key for key in "auto_loss_scaling device_iterations ipus_per_replica layers_per_ipu".split()},
    **{key: key for key in "loss_scaling output_mode seed weight_decay".split()},
}
_PER_MODE = ("available_memory_proportion", "device_iterations", "ipus_per_replica", "layers_per_ipu", "replicas")
# What it decides by itself (ipu_configuration.py:559, trainer.py:893), by the first part of our key.
_FIXED = frozenset(
    """auto_round_ipus auto_stage bias_correction enable_stochastic_rounding engine_options execution patterns popart
    """.split()
)


def is_optimums(job: Job) -> bool:
    """Say whether a job's options are made by optimum: it compiles, or the config is its `ipu_config.json`."""
    if job.context.by_hand:
        return job.context.is_in_optimum
    return optimum.is_optimums(layer_of(job.config))


def is_fixed_by_optimum(key: str, job: Job) -> bool:
    is_unwritten = job.context.by_hand or job.origin(key).file is None
    return is_optimums(job) and key.partition(".")[0] in _FIXED and is_unwritten


def in_optimums_terms(fix: Fix, job: Job) -> Fix:
    """Return a fix with optimum's names. It is empty if it changes what optimum gives no way to change."""
    steps = []
    for step in fix.steps:
        if isinstance(step, SetKey) and step.key in _NAMES:
            prefix = "inference_" if not job.training and step.key in _PER_MODE else ""
            step = step._replace(spelling=job.config.origin(step.key).spelling or prefix + _NAMES[step.key])
        elif not isinstance(step, Advice):
            keys = getattr(step, "keys", None) or [getattr(step, "key", "")]
            if job.context.by_hand or any(is_fixed_by_optimum(key, job) for key in keys):
                return Fix()
        steps.append(step)
    return Fix(tuple(steps))
