"""The names that the SDK's string maps take. Source: graphcore/poplibs and graphcore/popart."""

from __future__ import annotations

BOOLEAN = ("true", "false")
PARTIALS = ("half", "float")

# Each key's values: a tuple of spellings, or "proportion", "integer" or "text".
MATMUL: dict[str, tuple[str, ...] | str] = {
    "partialsType": PARTIALS,
    "fullyConnectedPass": ("NONE", "INFERENCE_FWD", "TRAINING_FWD", "TRAINING_BWD", "TRAINING_WU"),
    "availableMemoryProportion": "proportion",
    "planConstraints": "text",
    "inputRHSIsPreArranged": BOOLEAN,
    "use128BitConvUnitLoad": BOOLEAN,
    "enableMultiStageReduce": BOOLEAN,
    "enableFastReduce": BOOLEAN,
    "remapOutputTensor": BOOLEAN,
    "gatherOutput": BOOLEAN,
    "disableSRForAMPVertices": BOOLEAN,
}
LSTM: dict[str, tuple[str, ...] | str] = {
    "partialsType": PARTIALS,
    "weightAccumulatorsType": PARTIALS,
    "recomputationMode": ("none", "cellAndTanh", "full"),
    "availableMemoryProportion": "proportion",
    "numShards": "integer",
    "rnnStepsPerWU": "integer",
    "inferenceOnly": BOOLEAN,
    "preCalcWeights": BOOLEAN,
    "rnnCodeReuse": BOOLEAN,
    "disableWUPartialInterleaving": BOOLEAN,
}
CONVOLUTION = ("partialsType", "availableMemoryProportion", "enableConvDithering")
GCL = ("useSynclessCollectives", "maxBytesPerTile")

# Poplar is closed source, so this is only what Graphcore's public code uses.
ENGINE = """autoReport.all autoReport.directory autoReport.outputGraphProfile autoReport.outputExecutionProfile
autoReport.outputDebugInfo autoReport.executionProfileProgramRunCount debug.allowOutOfMemory
debug.instrument debug.instrumentCompute debug.instrumentControlFlow
debug.instrumentExternalExchange debug.retainDebugInformation debug.floatPointOpException
exchange.enablePrefetch exchange.streamBufferOverlap opt.internalExchangeOptimisationTarget
opt.useAutoloader opt.enableInlining opt.maxComputeSetsPerLoweredCopy profiler.format
profiler.includeFlopEstimates profiler.includeCycleEstimates profiler.programs.filter
profiler.blocks.filter profiler.blocks.implicitFlush streamCallbacks.maxLookahead
streamCallbacks.multiThreadMode streamCallbacks.numWorkerThreads target.deterministicWorkers
target.extendedMemory target.syncReplicasIndependently opt.enableMultiAccessCopies""".split()
ENGINE_VALUES = {
    "target.deterministicWorkers": ("true", "false", "portable"),
    "opt.internalExchangeOptimisationTarget": ("cycles", "balanced", "memory"),
}

MANDATORY_PATTERNS = """
AbsGradOp AllReduceToIdentity Atan2Arg0GradOp Atan2Arg1GradOp ConvDataGrad ConvFlipWeightsGradOp
ConvTranspose CosGradOp CoshOp DivArg0GradOp DivArg1GradOp ExpGradOp Expm1GradOp FmodArg0GradOp
Log1pGradOp LogGradOp LoopScanOut MatMulLhsGradOp MatMulOp MatMulRhsGradOp MulArgGradOp
PowArg0GradOp PowArg1GradOp RandomNormalLikeOpPattern RandomUniformLikeOpPattern ReciprocalGradOp
ScanToLoop SinGradOp SqrtGradOp SubtractArg1GradOp ZerosLikeOpPattern""".split()
OPTIONAL_PATTERNS = """
ConvFlipWeightsDoubleFlip DecomposeBinaryConstScalar ExpandCast InitAccumulate LambSerialisedWeight
NegativeOneScale NlllWithSoftmaxGradDirect OpToIdentity PackedDataBlock PadSum PostNRepl PreUniRepl
RemoveUnnecessaryLossGradCast SoftmaxGradDirect SplitGradOpToConcat SplitOp SumToAdd
TransposeToIdentityOrReshapePattern UpsampleToResize LSTMOp Slice2SliceSubsample SplitGather
TiedGather TiedGatherAccumulate InPlace UpdateInplacePrioritiesForIpu""".split()
