# MobileNetV3-Small on ImageNet. The figures are Graphcore's, and were not re-run.
# Source: github.com/graphcore/examples (commit 3cc8f81f), vision/cnns/pytorch/{train,inference}/configs.yml

pod4:
  extends: app:cnns
  tuning: standard
  micro_batch_size: 32
  replicas: 4
  gradient_accumulation: 8
  pipeline_splits: []
  precision: "16.16"
  half_partial: true
  recompute_mode: auto
  exchange_memory_target: cycles
  seed: 42
  optimizer: sgd_combined
  lr: 0.52
  weight_decay: 3.0e-5
  momentum: 0.9
  loss_scaling: 1  # the source file says 128, but the application's parser resets it

single:
  extends: pod4
  replicas: 1
  gradient_accumulation: 32
  enable_stochastic_rounding: true

infer:
  extends: resnet50:infer
  micro_batch_size: 224
  device_iterations: 64
