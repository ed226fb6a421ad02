version: 2
micro_batch_size: 32
gradient_accumulation: 512
replicas: 4
output_mode: sum
layers_per_ipu: [0, 4, 4, 4]
stage_ipus: [0, 1, 2, 3, 0]
layer_modules: [encoder.layer.*]
checkpoint_modules: [encoder.layer.*]
auto_stage: auto_increment
half_partial: true
enable_stochastic_rounding: true
available_memory_proportion: [0.25]
offload_optimizer: true
enable_optimizer_rts: true
auto_round_ipus: true
seed: 5
popart:
  accumulateOuterFragmentSettings.schedule: OverlapMemoryOptimized
  accumulateOuterFragmentSettings.excludedVirtualGraphs: [0]
  disableGradAccumulationTensorStreams: true
  scheduleNonWeightUpdateGradientConsumersEarly: true
  subgraphCopyingStrategy: JustInTime
engine_options:
  opt.useAutoloader: "true"
  target.syncReplicasIndependently: "true"
patterns:
  TiedGather: true
  TiedGatherAccumulate: true
  UpdateInplacePrioritiesForIpu: true
optimizer: lamb_no_bias_correction
lr: 0.006
weight_decay: 0.01
optimizer_eps: 1.0e-06
loss_scaling: 16384.0
accum_type: float16
first_order_momentum_accum_type: float32
second_order_momentum_accum_type: float32
precision: "16.16"
tuning: none
