# What each application fixes in code, whatever its arguments. Extend one to keep those choices under your own
# layout and batch: `extends: app:bert`. The figures are Graphcore's, and were not re-run.
# Its key_map reads the application's own file: `ipuopts check configs.yml --set extends=app:dino`.
# The applications hold a run to no global batch that they are given, so a base rounds one down. A preset does not.
# Source: github.com/graphcore/examples (commit 3cc8f81f), in the folder named above each entry.

# vision/cnns/pytorch. Its fixed choices are `tuning: reference`.
cnns:
  tuning: reference
  ignore: [global-batch-mismatch]
  key_map: {derive: cnns}

# nlp/bert/pytorch. Its SQuAD script changes output_mode to all.
bert:
  tuning: none
  ignore: [global-batch-mismatch]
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
  key_map: {derive: bert}

# nlp/gpt2/pytorch. Its inference script changes execution to sharded.
gpt2:
  tuning: none
  ignore: [global-batch-mismatch]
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
  ignore: [global-batch-mismatch]
  output_mode: all
  auto_round_ipus: true
  popart:
    accumulateOuterFragmentSettings.schedule: OverlapMemoryOptimized
    accumulateOuterFragmentSettings.excludedVirtualGraphs: ["0"]
    disableGradAccumulationTensorStreams: true
    scheduleNonWeightUpdateGradientConsumersEarly: true
    subgraphCopyingStrategy: JustInTime
  engine_options: {opt.useAutoloader: true, target.syncReplicasIndependently: true}
  key_map: {derive: vit, max_weight_norm: max_norm}

# vision/dino/pytorch
dino:
  tuning: none
  ignore: [global-batch-mismatch]
  auto_round_ipus: true
  enable_fp_exceptions: true
  available_memory_proportion: 0.15
  seed: 0
  key_map: {derive: dino, layers_per_ipu: pipeline, optimizer_eps: eps}

# vision/swin/pytorch
swin:
  tuning: none
  ignore: [global-batch-mismatch]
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
  key_map:
    derive: swin
    micro_batch_size: DATA.BATCH_SIZE
    replicas: IPU.NUM_LOCALREPLICA
    gradient_accumulation: IPU.GRADIENT_ACCUMULATION_STEPS
    device_iterations: IPU.DEVICE_ITERATIONS
    layers_per_ipu: IPU.LAYERS_PER_IPU
    available_memory_proportion: IPU.AMP
    optimizer: TRAIN.OPTIMIZER.NAME
    weight_decay: TRAIN.WEIGHT_DECAY
    loss_scaling: TRAIN.LOSS_SCALING

# vision/mae/pytorch, pre-training
mae:
  tuning: none
  ignore: [global-batch-mismatch]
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
  key_map: {derive: mae, layers_per_ipu: pipeline, ipus_per_replica: ipus}

# vision/mae/pytorch, fine-tuning. It also shards the optimizer, which is left to configs that have replicas.
mae-finetune:
  tuning: none
  ignore: [global-batch-mismatch]
  auto_round_ipus: true
  available_memory_proportion: 0.12
  seed: 42
  model_cache_path: ./cachedir
  optimizer: adamw
  key_map: {derive: mae, layers_per_ipu: pipeline, ipus_per_replica: ipus}

# multimodal/CLIP/pytorch
clip:
  tuning: none
  ignore: [global-batch-mismatch]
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
  key_map: {derive: clip, optimizer_eps: eps}

# speech/conformer/pytorch, training. One key that has no effect is left to conformer:pod4.
conformer:
  tuning: none
  ignore: [global-batch-mismatch]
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
  key_map:
    derive: conformer
    micro_batch_size: train_iterator.batch_size
    inference.micro_batch_size: val_iterator.batch_size
    seed: trainer.random_seed
    lr: optimizer.lr
    loss_scaling: optimizer.loss_scaling
    max_grad_norm: optimizer.max_grad_norm

# vision/yolo_v4/pytorch. Its inference sets neither output_mode nor auto_stage.
yolo-v4:
  tuning: none
  ignore: [global-batch-mismatch]
  output_mode: sum
  auto_stage: auto_increment
  auto_round_ipus: true
  key_map:
    derive: yolo-v4
    micro_batch_size: model.micro_batch_size
    pipeline_splits: model.pipeline_splits
    precision: model.precision
    enable_stochastic_rounding: training.stochastic_rounding
    auto_loss_scaling: training.auto_loss_scaling
    model_cache_path: training.exec_cache_path
    lr: training.initial_lr
    loss_scaling: training.loss_scaling

# multimodal/mini_dalle/pytorch
mini-dalle:
  tuning: none
  ignore: [global-batch-mismatch]
  output_mode: final
  auto_stage: auto_increment
  auto_round_ipus: true
  relax_optimizer_checks: true
  popart: {disableGradAccumulationTensorStreams: true, outlineThreshold: 10.0}
  engine_options: {opt.useAutoloader: true, target.syncReplicasIndependently: true}
  key_map: {derive: mini-dalle}

# multimodal/frozen_in_time/pytorch
frozen-in-time:
  tuning: none
  ignore: [global-batch-mismatch]
  output_mode: final
  offload_optimizer: true
  popart:
    accumulateOuterFragmentSettings.schedule: OverlapMemoryOptimized
    autoRecomputation: Pipeline
    enableGradientAccumulation: true
  engine_options: {opt.maxComputeSetsPerLoweredCopy: 4, target.syncReplicasIndependently: true}
  key_map:
    derive: frozen-in-time
    micro_batch_size: data_loader.training.batch_size
    inference.micro_batch_size: data_loader.inference.batch_size
    gradient_accumulation: IPU_options.training.gradientAccumulation
    auto_round_ipus: IPU_options.autoRoundNumIPUs
    precision: arch.precision
    optimizer: optimizer.type
    lr: optimizer.args.lr
    betas: optimizer.args.betas
    weight_decay: optimizer.args.weight_decay
    loss_scaling: optimizer.args.loss_scaling

# gnn/nbfnet/pytorch_geometric. Its data set makes the batches.
nbfnet:
  tuning: none
  ignore: [global-batch-mismatch]
  auto_round_ipus: true
  optimizer: adamw
  key_map:
    derive: nbfnet
    replicas: execution.replicas
    device_iterations: execution.device_iterations
    gradient_accumulation: execution.gradient_accumulation
    precision: execution.dtype
    lr: execution.lr
    loss_scaling: execution.loss_scale

# hydronet/bench.py of github.com/graphcore-research/hydronet-gnn (commit a89c2e4), training
hydronet:
  tuning: none
  ignore: [global-batch-mismatch]
  key_map:
    derive: hydronet
    micro_batch_size: combined_batch.model_batch_size
    device_iterations: combined_batch.device_iterations
    replicas: combined_batch.replication_factor
    gradient_accumulation: combined_batch.gradient_accumulation
