"""The PopART keys that PopTorch's C++ layer accepts.

Source: graphcore/poptorch, popart_compiler/source/SessionOptions.cpp, and graphcore/popart, sessionoptions.hpp.
"""

from __future__ import annotations

from typing import NamedTuple

# Members in the order of their numbers.
ENUMS = {
    "AccumulateOuterFragmentSchedule": ("Scheduler", "Serial", "OverlapCycleOptimized", "OverlapMemoryOptimized"),
    "AutodiffStitchStrategy": ("RecomputeMinimal", "RecomputeAllNonInputs", "AddFwdOutputs", "SafeAddFwdOutputs"),
    "BatchSerializationBatchSchedule": ("Scheduler", "Isomorphic", "OverlapOnIo", "OverlapOnCompute"),
    "BatchSerializationMethod": ("UnrollDynamic", "UnrollStatic", "Loop"),
    "BatchSerializationTransformContext": ("Fwd", "Bwd"),
    "GradientTensorTrackingMethod": (
        "AllNonViewChangingGradientTensors",
        "ConvAndMatmulGradients",
        "GradientsOfUserSpecifiedTensors",
    ),
    "Instrumentation": ("Outer", "Inner"),
    "MeanReductionStrategy": ("Running", "Post"),
    "MergeVarUpdateType": ("None", "All", "AutoLoose", "AutoTight"),
    "PatternsLevel": ("NoPatterns", "Minimal", "Default", "All"),
    "RecomputationType": ("None", "Standard", "NormOnly", "Pipeline", "RecomputeAll"),
    "ReductionType": ("Sum", "Mean", "NoReduction"),
    "SubgraphCopyingStrategy": ("OnEnterAndExit", "JustInTime"),
    "SyntheticDataMode": ("Off", "Zeros", "RandomNormal", "RandomUniform"),
    "VirtualGraphMode": ("Off", "Manual", "Auto", "ExecutionPhases"),
}

# What the `popart` Python module calls a member, where C++ has another name.
PYTHON_NAMES = {
    "RecomputationType": {"NoRecompute": "None"},
    "MergeVarUpdateType": {"Off": "None"},
    "BatchSerializationTransformContext": {"Forward": "Fwd", "Backward": "Bwd"},
}

LARGEST = {"int32": 2**31 - 1, "uint32": 2**32 - 1, "int64": 2**63 - 1, "uint64": 2**64 - 1}


class PopartKey(NamedTuple):
    """One of PopART's session options that PopTorch can set."""

    type: str
    """A C++ type such as "uint32", "list" or "map", or the name of an enum."""
    default: object
    """Under PopTorch."""
    is_hashed: bool
    """Whether PopART's hash of the session options covers it."""


_TABLE: dict[str, tuple[str, object, bool]] = {
    "accumulateOuterFragmentSettings.excludedVirtualGraphs": ("list", [], True),
    "accumulateOuterFragmentSettings.schedule": ("AccumulateOuterFragmentSchedule", 1, True),
    "accumulationAndReplicationReductionType": ("ReductionType", 1, True),
    "accumulationFactor": ("int64", 1, True),
    "aliasZeroCopy": ("bool", False, True),
    "autoRecomputation": ("RecomputationType", 0, True),
    "autodiffSettings.stitchStrategy": ("AutodiffStitchStrategy", 1, True),
    "automaticLossScalingSettings.binEdgeLocation": ("double", 0.125, True),
    "automaticLossScalingSettings.enabled": ("bool", False, True),
    "automaticLossScalingSettings.gradientTensorTrackingMethod": ("GradientTensorTrackingMethod", 0, True),
    "automaticLossScalingSettings.thresholdUpperCountProportion": ("double", 1e-07, True),
    "automaticLossScalingSettings.updatePeriod": ("int32", 1, True),
    "batchSerializationSettings.batchSchedule": ("BatchSerializationBatchSchedule", 1, True),
    "batchSerializationSettings.concatOnExecutionPhaseChange": ("bool", True, True),
    "batchSerializationSettings.concatOnPipelineStageChange": ("bool", True, True),
    "batchSerializationSettings.concatOnVirtualGraphChange": ("bool", True, True),
    "batchSerializationSettings.factor": ("int32", 0, True),
    "batchSerializationSettings.method": ("BatchSerializationMethod", 0, True),
    "batchSerializationSettings.transformContext": ("BatchSerializationTransformContext", 0, True),
    "cachePath": ("string", "session_cache", False),
    "compilationProgressTotal": ("int32", 100, False),
    "compileEngine": ("bool", True, False),
    "constantWeights": ("bool", False, False),
    "convolutionOptions": ("map", {}, True),
    "customCodeletCompileFlags": ("string", "", False),
    "customCodelets": ("list", [], False),
    "decomposeGradSum": ("bool", False, True),
    "defaultBufferingDepth": ("uint32", 1, False),
    "defaultPrefetchBufferingDepth": ("uint32", None, False),
    "delayVarUpdates": ("bool", True, True),
    "disableGradAccumulationTensorStreams": ("bool", False, True),
    "disableOptimizerStateTensorStreams": ("bool", False, True),
    "dotChecks": ("list", [], False),
    "dotOpNames": ("bool", False, False),
    "enableDistributedReplicatedGraphs": ("bool", False, False),
    "enableEngineCaching": ("bool", False, False),
    "enableExplicitIR": ("bool", None, True),
    "enableExplicitMainLoops": ("bool", False, False),
    "enableFloatingPointChecks": ("bool", False, True),
    "enableFullyConnectedPass": ("bool", True, True),
    "enableGradientAccumulation": ("bool", False, False),
    "enableInplaceAmbiguityChecking": ("bool", False, False),
    "enableLoadAndOffloadRNGState": ("bool", True, True),
    "enableMergeExchange": ("bool", True, False),
    "enableNonStableSoftmax": ("bool", False, True),
    "enableOutlining": ("bool", True, True),
    "enableOutliningCopyCostPruning": ("bool", True, True),
    "enablePipelining": ("bool", False, True),
    "enablePrefetchDatastreams": ("bool", True, False),
    "enableReplicatedGraphs": ("bool", False, False),
    "enableSerializedMatmuls": ("bool", True, True),
    "enableStableNorm": ("bool", False, True),
    "enableStochasticRounding": ("bool", False, True),
    "enableSupportedDataTypeCasting": ("bool", True, True),
    "engineOptions": ("map", {}, True),
    "ensureFp32LossScaleTensor": ("bool", False, True),
    "executionPhaseSettings.phases": ("int32", 0, True),
    "executionPhaseSettings.stages": ("int32", 2, True),
    "explicitRecomputation": ("bool", False, True),
    "exportPoplarComputationGraph": ("bool", False, False),
    "exportPoplarVertexGraph": ("bool", False, False),
    "finalDotOp": ("int32", 10000, False),
    "firstDotOp": ("int32", 0, False),
    "gclOptions": ("map", {}, True),
    "globalReplicaOffset": ("int64", 0, False),
    "globalReplicationFactor": ("int64", 1, True),
    "groupHostSync": ("bool", False, True),
    "groupNormStridedChannelGrouping": ("bool", False, True),
    "hardwareInstrumentations": ("list", [0], False),
    "instrumentWithHardwareCycleCounter": ("bool", False, False),
    "kahnTieBreaker": ("string", "greedy", True),
    "logDir": ("string", ".", False),
    "looseThresholdAtPeak": ("int64", 8000, True),
    "lstmOptions": ("map", {}, True),
    "matmulOptions": ("map", {}, True),
    "meanAccumulationAndReplicationReductionStrategy": ("MeanReductionStrategy", 1, True),
    "mergeVarUpdate": ("MergeVarUpdateType", 0, True),
    "mergeVarUpdateMemThreshold": ("int64", 1000000, True),
    "numIOTiles": ("int32", 0, True),
    "opxAliasChecking": ("bool", False, False),
    "opxModifyChecking": ("bool", False, False),
    "outlineSequenceBreakCost": ("double", 10000.0, True),
    "outlineThreshold": ("double", 1.0, True),
    "partialsTypeMatMuls": ("string", "", True),
    "patterns": ("map", None, True),
    "rearrangeAnchorsOnHost": ("bool", False, True),
    "rearrangeStreamsOnHost": ("bool", False, False),
    "replicatedCollectivesSettings.mergeAllReduceCollectives": ("bool", False, True),
    "replicatedCollectivesSettings.prepareScheduleForMergingCollectives": ("bool", False, True),
    "reportOptions": ("map", {}, False),
    "saveInitializersToFile": ("string", None, False),
    "scheduleNonWeightUpdateGradientConsumersEarly": ("bool", False, True),
    "separateCallOpPdfs": ("bool", True, False),
    "serializedPoprithmsShiftGraphsDir": ("string", "", False),
    "strictOpVersions": ("bool", True, False),
    "subgraphCopyingStrategy": ("SubgraphCopyingStrategy", 0, True),
    "swapLimitScheduler": ("int64", 1000000000, True),
    "syntheticDataMode": ("SyntheticDataMode", 0, True),
    "timeLimitScheduler": ("double", 1000000000.0, True),
    "transitiveClosureOptimizationThreshold": ("uint64", 100000, False),
    "updatableNamedBuffers": ("list", [], False),
    "useHostCopyOps": ("bool", False, False),
    "virtualGraphMode": ("VirtualGraphMode", 0, True),
}
KEYS = {key: PopartKey(*row) for key, row in _TABLE.items()}

EXPLICIT_IR_FLAGS = ("useHostCopyOps", "enableExplicitMainLoops", "explicitRecomputation")

# Options of PopART itself that PopTorch does not pass on.
NOT_BOUND = """replicatedGraphCount bufferingDepthMap prefetchBufferingDepthMap virtualGraphSplitRatios
enableVariablesCaching replicatedCollectivesSettings.mergeReduceScatterCollectives
replicatedCollectivesSettings.mergeAllGatherCollectives automaticLossScalingSettings.toTrackTensors
executionPhaseSettings.schedule executionPhaseSettings.weightIOSchedule executionPhaseSettings.activationIOSchedule
executionPhaseSettings.optimizerStateIOSchedule executionPhaseSettings.accumulatorIOSchedule
activationTensorLocationSettings weightTensorLocationSettings optimizerStateTensorLocationSettings
accumulatorTensorLocationSettings tensorLocationSettingsOverride experimentalSettings developerSettings
enableEfficientOverlapIOTopoCons createImplicitPipeliningFwdOnlyProgram throwIfLog2ScaleTensorNotInRange
enableConstantFoldingOfMultipleConsumers useLoopCandidateCreator stashAllTensorsInferencePipeline
_enableRngStateManagement"""


def is_not_bound(key: str) -> bool:
    """Say whether a key is one of PopART's session options that PopTorch cannot set."""
    return any(key == name or key.startswith(name + ".") for name in NOT_BOUND.split())
