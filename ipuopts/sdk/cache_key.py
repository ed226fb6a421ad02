"""What PopART's executable cache key covers: the graph, input shapes, optimizer, target and most session options."""

from __future__ import annotations

from ipuopts.sdk.popart_keys import KEYS

_OWN_OUTSIDE = """random_seed log_dir max_repeat_logs model_name connection_type ipu_id distributed_process_id
sync_pattern broadcast_buffers input_group_size input_cgt auto_round_num_ipus _show_compilation_progress_bar
_relax_optimizer_checks _source_location_excludes""".split()
# Not hashed as a session option, but it reaches the key through the engine options.
_POPART_INSIDE = ("enablePrefetchDatastreams",)

# These change the executable but not the key, so a warm cache hands back the old one.
MISSED = """instrumentWithHardwareCycleCounter hardwareInstrumentations defaultBufferingDepth opxModifyChecking
defaultPrefetchBufferingDepth rearrangeStreamsOnHost enableMergeExchange useHostCopyOps enableExplicitMainLoops
updatableNamedBuffers customCodelets customCodeletCompileFlags transitiveClosureOptimizationThreshold""".split()


def is_hashed(setting: str, training: bool) -> bool:
    """`setting` may name an entry of a map, as in `engineOptions.opt.useAutoloader`."""
    name = setting if setting in KEYS else setting.partition(".")[0]
    if name in ("patterns", "patterns_level"):
        return training
    if name in KEYS:
        return KEYS[name].is_hashed or name in _POPART_INSIDE
    return name not in _OWN_OUTSIDE
