version: 1
micro_batch_size: 8
replicas: 4
global_batch_size: 4096
output_mode: sum
anchored_tensors:
  grad:
    tensor: Gradient___a
layers_per_ipu: [3, 7, 7, 7]
stage_ipus: [0, 1, 2, 3, 0]
auto_stage: auto_increment
half_partial: true
enable_stochastic_rounding: true
available_memory_proportion: [0.15, 0.25, 0.25, 0.25]
offload_optimizer: true
enable_optimizer_rts: true
weight_location:
  min_elements_for_off_chip: 4
auto_round_ipus: true
seed: 5
model_cache_path: exe cache
popart:
  accumulateOuterFragmentSettings.schedule: OverlapMemoryOptimized
  accumulateOuterFragmentSettings.excludedVirtualGraphs: [0]
  disableGradAccumulationTensorStreams: true
  scheduleNonWeightUpdateGradientConsumersEarly: true
  subgraphCopyingStrategy: JustInTime
engine_options:
  opt.useAutoloader: "true"
  target.syncReplicasIndependently: "true"
  opt.enableInlining: "false"
patterns:
  TiedGather: true
  TiedGatherAccumulate: true
  UpdateInplacePrioritiesForIpu: true
optimizer: lamb
lr: 0.006
weight_decay: 0.01
optimizer_eps: 1.0e-06
loss_scaling: 4096.0
accum_type: float16
first_order_momentum_accum_type: float32
second_order_momentum_accum_type: float32
precision: "16.16"
unset: [merge_collectives]
inference:
  micro_batch_size: 20
  execution: sharded
  popart:
    outlineThreshold: 2.0
  unset: [seed]
run_dir: run
tuning: reference
application_keys:
  epochs: 90
  lr_schedule: cosine
  steps: [30, 60]
  replicaz: "1e-4"
