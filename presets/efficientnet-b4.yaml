# EfficientNet-B4 on ImageNet, with group norm and group size 16. The figures are Graphcore's, and were not re-run.
# Source: github.com/graphcore/examples (commit 3cc8f81f), vision/cnns/pytorch/{train,inference}/configs.yml

pod16:
  extends: efficientnet-b0:pod16
  micro_batch_size: 4
  device_iterations: 4
  gradient_accumulation: 64
  pipeline_splits: [blocks/3/0/bn2]
  enable_stochastic_rounding: true
  available_memory_proportion: 0.1
  enable_optimizer_rts: true
  exchange_memory_target: memory
  lr: 0.1

pod64:
  extends: pod16
  replicas: 32
  gradient_accumulation: 16

# Group size 1, that is, depthwise convolutions.
g1-pod16:
  extends: pod16
  replicas: 4
  gradient_accumulation: 48
  pipeline_splits: [blocks/1/1/conv_pw, blocks/3/0/conv_pw, blocks/4/5/conv_pw]
  lr: 0.0483

infer:
  extends: efficientnet-b0:infer
  micro_batch_size: 26
