# What each application fixes in code, whatever its arguments. Extend one to keep those choices under your own
# layout and batch: `extends: app:bert`. The figures are Graphcore's, and were not re-run.
# Source: github.com/graphcore/examples (commit 3cc8f81f), in the folder named above each entry.

# vision/cnns/pytorch. Its fixed choices are what ipuopts calls tuning.
cnns:
  tuning: reference

# nlp/bert/pytorch. Its SQuAD script changes output_mode to all.
bert:
  tuning: none
  output_mode: sum
  auto_stage: auto_increment
  auto_round_ipus: true
  precision: "16.16"
  enable_stochastic_rounding: true
  optimizer_eps: 1.0e-6
  accum_type: float16
  second_order_momentum_accum_type: float32
  popart:
    accumulateOuterFragmentSettings.schedule: OverlapMemoryOptimized
    accumulateOuterFragmentSettings.excludedVirtualGraphs: ["0"]
    disableGradAccumulationTensorStreams: true
    scheduleNonWeightUpdateGradientConsumersEarly: true
    subgraphCopyingStrategy: JustInTime
  engine_options: {opt.useAutoloader: true, target.syncReplicasIndependently: true}
  patterns: {TiedGather: true, TiedGatherAccumulate: true, UpdateInplacePrioritiesForIpu: true}

# nlp/gpt2/pytorch. Its inference script changes execution to sharded.
gpt2:
  tuning: none
  output_mode: sum
  auto_stage: auto_increment
  auto_round_ipus: true
  precision: "16.16"
  enable_stochastic_rounding: true
  optimizer_eps: 1.0e-6
  accum_type: float16
  first_order_momentum_accum_type: float16
  second_order_momentum_accum_type: float32
  popart:
    accumulateOuterFragmentSettings.schedule: OverlapMemoryOptimized
    accumulateOuterFragmentSettings.excludedVirtualGraphs: ["0"]
    decomposeGradSum: true
    disableGradAccumulationTensorStreams: true
    outlineThreshold: 10.0
    saveInitializersToFile: weights.bin
    scheduleNonWeightUpdateGradientConsumersEarly: true
    subgraphCopyingStrategy: JustInTime
  patterns: {TiedGather: true, TiedGatherAccumulate: true, UpdateInplacePrioritiesForIpu: true}

# vision/vit/pytorch
vit:
  tuning: none
  output_mode: all
  auto_round_ipus: true
  popart:
    accumulateOuterFragmentSettings.schedule: OverlapMemoryOptimized
    accumulateOuterFragmentSettings.excludedVirtualGraphs: ["0"]
    disableGradAccumulationTensorStreams: true
    scheduleNonWeightUpdateGradientConsumersEarly: true
    subgraphCopyingStrategy: JustInTime
  engine_options: {opt.useAutoloader: true, target.syncReplicasIndependently: true}

# vision/dino/pytorch
dino:
  tuning: none
  auto_round_ipus: true
  enable_fp_exceptions: true
  available_memory_proportion: 0.15
  seed: 0

# vision/swin/pytorch
swin:
  tuning: none
  auto_round_ipus: true
  enable_stochastic_rounding: true
  buffering_depth: 3
  seed: 0
  model_cache_path: ./cachedir
  popart:
    accumulateOuterFragmentSettings.schedule: OverlapMemoryOptimized
    scheduleNonWeightUpdateGradientConsumersEarly: true
    subgraphCopyingStrategy: JustInTime
  patterns: {TiedGather: true, TiedGatherAccumulate: true, UpdateInplacePrioritiesForIpu: true}

# vision/mae/pytorch, pre-training
mae:
  tuning: none
  mean_reduction_strategy: running
  auto_stage: auto_increment
  auto_round_ipus: true
  available_memory_proportion: 0.15
  merge_collectives: true
  seed: 42
  model_cache_path: ./cachedir
  optimizer: adamw
  betas: [0.9, 0.95]
  popart:
    accumulateOuterFragmentSettings.schedule: OverlapMemoryOptimized

# vision/mae/pytorch, fine-tuning. It also shards the optimizer, which is left to configs that have replicas.
mae-finetune:
  tuning: none
  auto_round_ipus: true
  available_memory_proportion: 0.12
  seed: 42
  model_cache_path: ./cachedir
  optimizer: adamw

# multimodal/CLIP/pytorch
clip:
  tuning: none
  output_mode: final
  broadcast_buffers: false
  auto_round_ipus: true
  precision: "16.16"
  enable_stochastic_rounding: true
  buffering_depth: 4
  popart:
    accumulateOuterFragmentSettings.schedule: OverlapMemoryOptimized
    accumulateOuterFragmentSettings.excludedVirtualGraphs: ["0"]
    autoRecomputation: Pipeline
    decomposeGradSum: true
    disableGradAccumulationTensorStreams: true
    enableGradientAccumulation: true
    outlineThreshold: 10.0
    virtualGraphMode: Manual
  engine_options: {opt.maxComputeSetsPerLoweredCopy: 6, target.syncReplicasIndependently: true}

# speech/conformer/pytorch, training. One key that has no effect is left to conformer:pod4.
conformer:
  tuning: none
  output_mode: final
  auto_stage: auto_increment
  auto_round_ipus: true
  optimizer: adam
  popart:
    disableGradAccumulationTensorStreams: true
    outlineThreshold: 10.0
    scheduleNonWeightUpdateGradientConsumersEarly: true
    timeLimitScheduler: 120.0
  patterns: {TiedGather: true, TiedGatherAccumulate: true, UpdateInplacePrioritiesForIpu: true}

# vision/yolo_v4/pytorch. Its inference sets neither output_mode nor auto_stage.
yolo-v4:
  tuning: none
  output_mode: sum
  auto_stage: auto_increment
  auto_round_ipus: true
