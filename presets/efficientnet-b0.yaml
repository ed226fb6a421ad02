# EfficientNet-B0 on ImageNet, with group norm and group size 16. The figures are Graphcore's, and were not re-run.
# Source: github.com/graphcore/examples (commit 3cc8f81f), vision/cnns/pytorch/{train,inference}/configs.yml

pod16:
  extends: app:cnns
  tuning: standard
  micro_batch_size: 20
  replicas: 8
  gradient_accumulation: 5
  pipeline_splits: [blocks/3/0/conv_pw]
  precision: "16.16"
  half_partial: true
  enable_fast_groupnorm: true
  available_memory_proportion: 0.15
  exchange_memory_target: balanced
  seed: 0
  optimizer: rmsprop_tf
  lr: 0.05
  weight_decay: 1.0e-5
  momentum: 0.9
  rmsprop_decay: 0.953125
  optimizer_eps: 0.001
  loss_scaling: 128

infer:
  extends: resnet50:infer
  micro_batch_size: 106
  enable_fast_groupnorm: true
