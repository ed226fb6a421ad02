# ViT-B/16 fine-tuning, and pre-training on ImageNet. The figures are Graphcore's, and were not re-run.
# Source: github.com/graphcore/examples (commit 3cc8f81f), vision/vit/pytorch/configs.yml

imagenet:
  extends: app:vit
  micro_batch_size: 17
  device_iterations: 8
  replicas: 4
  gradient_accumulation: 30
  layers_per_ipu: [3, 3, 3, 3]
  checkpoint_modules: [<layers>]  # encoder.layer.*, which transformers 5 calls layers.*
  precision: "16.16"
  half_partial: true
  enable_stochastic_rounding: true
  available_memory_proportion: 0.3
  enable_optimizer_rts: true
  buffering_depth: 2
  seed: 42
  optimizer: sgd
  lr: 0.08
  weight_decay: 1.0e-5
  momentum: 0.9
  loss_scaling: 0.25
  accum_type: float16
  velocity_accum_type: float16

cifar10:
  extends: imagenet
  device_iterations: 1
  gradient_accumulation: 128
  lr: 0.03
  weight_decay: 0
  loss_scaling: 1

# The application's model also makes checkpoints of its own, inside layers 1, 4, 7 and 10.
pretrain:
  extends: cifar10
  unset: [momentum, velocity_accum_type]
  micro_batch_size: 8
  reduction_type: sum
  optimizer: adam
  lr: 0.001
  weight_decay: 0.004
  loss_scaling: 128
  first_order_momentum_accum_type: float32
  second_order_momentum_accum_type: float32

pretrain-lamb:
  extends: pretrain
  gradient_accumulation: 2048
  optimizer: lamb
  lr: 0.006
  weight_decay: 0.01
  betas: [0.9, 0.999]
  optimizer_eps: 1.0e-6
  loss_scaling: 1024
  max_weight_norm: 65535
  accum_type: float32
