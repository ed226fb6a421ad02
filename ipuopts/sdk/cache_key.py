"""What PopART's executable cache key covers: the graph, input shapes, optimizer, target and most session options."""

from __future__ import annotations

# These change the executable but not the key, so a warm cache would hand back the old one.
MISSED = """instrumentWithHardwareCycleCounter hardwareInstrumentations defaultBufferingDepth opxModifyChecking
defaultPrefetchBufferingDepth rearrangeStreamsOnHost enableMergeExchange useHostCopyOps enableExplicitMainLoops
updatableNamedBuffers customCodelets customCodeletCompileFlags transitiveClosureOptimizationThreshold constantWeights
enableGradientAccumulation enableReplicatedGraphs enableDistributedReplicatedGraphs
broadcast_buffers input_group_size input_cgt sync_pattern""".split()
# The hashes of the outputs are XORed with each other and with the iterations (dataflow.cpp:233), so these can cancel.
CANCELLING = ("output_mode", "output_return_period", "device_iterations", "anchored_tensors")

_HOST_ONLY = """random_seed log_dir max_repeat_logs model_name connection_type ipu_id distributed_process_id
auto_round_num_ipus _show_compilation_progress_bar _relax_optimizer_checks _source_location_excludes cachePath
compilationProgressTotal compileEngine dotChecks dotOpNames enableEngineCaching enableInplaceAmbiguityChecking
exportPoplarComputationGraph exportPoplarVertexGraph finalDotOp firstDotOp globalReplicaOffset logDir opxAliasChecking
reportOptions saveInitializersToFile separateCallOpPdfs serializedPoprithmsShiftGraphsDir strictOpVersions""".split()


def shapes_executable(setting: str, training: bool) -> bool:
    """`setting` may name an entry of a map, as in `engineOptions.opt.useAutoloader`."""
    name = setting.partition(".")[0]
    if name in ("patterns", "patterns_level"):
        return training  # inference always has the default ones
    return name not in _HOST_ONLY
