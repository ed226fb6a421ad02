# Swin Transformer on ImageNet at 224 pixels. The figures are Graphcore's, and were not re-run.
# Source: github.com/graphcore/examples (commit 3cc8f81f), vision/swin/pytorch/configs/configs.yaml

tiny:
  extends: app:swin
  micro_batch_size: 4
  replicas: 4
  gradient_accumulation: 64
  layers_per_ipu: [2, 3, 5, 2]
  layer_modules: [layers.*.blocks.*]
  precision: "32.32"
  available_memory_proportion: 0.12
  optimizer: adamw
  lr: 0.001
  weight_decay: 0.05
  betas: [0.9, 0.999]
  optimizer_eps: 1.0e-8
  loss_scaling: 1024
  max_grad_norm: 5
  accum_type: float32
  first_order_momentum_accum_type: float16
  second_order_momentum_accum_type: float32

base:
  extends: tiny
  replicas: 2
  gradient_accumulation: 128
  layers_per_ipu: [2, 2, 3, 3, 5, 5, 2, 2]

# Fine-tuning from ImageNet-22k.
large:
  extends: base
  micro_batch_size: 6
  gradient_accumulation: 683
  mean_reduction_strategy: running
  layers_per_ipu: [2, 3, 4, 4, 4, 4, 2, 1]
  precision: "16.16"
  half_partial: true
  lr: 3.2015625e-4  # 4e-5 for every 1024 samples of the global batch
  weight_decay: 1.0e-8
  accum_type: float16
