# ResNet-50 on ImageNet. The figures are Graphcore's, and were not re-run.
# Source: github.com/graphcore/examples (commit 3cc8f81f), vision/cnns/pytorch/{train,inference}/configs.yml

pod16:
  extends: app:cnns
  tuning: standard
  micro_batch_size: 18
  replicas: 16
  gradient_accumulation: 57
  pipeline_splits: []
  precision: "16.16"
  half_partial: true
  enable_stochastic_rounding: true
  disable_stable_batchnorm: true
  available_memory_proportion: 0.16
  recompute_mode: manual  # the model must place its own checkpoints
  exchange_memory_target: memory
  seed: 42
  optimizer: sgd_combined
  lr: 2.0
  weight_decay: 0.0001
  momentum: 0.9
  loss_scaling: 128

pod4:
  extends: pod16
  replicas: 4
  gradient_accumulation: 228

pod64:
  extends: pod16
  replicas: 64
  gradient_accumulation: 14

infer:
  extends: app:cnns
  tuning: standard
  mode: inference
  micro_batch_size: 90
  device_iterations: 128
  pipeline_splits: []
  precision: "16.16"
  half_partial: true
  exchange_memory_target: cycles
