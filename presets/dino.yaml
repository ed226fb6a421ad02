# DINO pre-training of ViT-Base and ViT-Small. The figures are Graphcore's, and were not re-run.
# Source: github.com/graphcore/examples (commit 3cc8f81f), vision/dino/pytorch/configs.yml

base-pod16:
  extends: app:dino
  micro_batch_size: 2
  replicas: 2
  gradient_accumulation: 64
  output_mode: all
  layers_per_ipu: [1, 2, 2, 2, 2, 2, 1, 0]
  # As traced: the student twice, the teacher's moving average, then the teacher. So accumulation is at least 61.
  stage_ipus: [0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3, 4, 5, 6, 7]
  ignore: [revisit-needs-auto-increment]  # each pass opens the same blocks again, and Graphcore runs it so
  precision: "16.16"
  half_partial: true
  enable_stochastic_rounding: true
  enable_optimizer_rts: true
  optimizer_location: {min_elements_for_sharding: 8}
  model_cache_path: ./cachedir
  optimizer: adamw
  lr: 0.0005
  weight_decay: 0.04  # the start of a schedule
  betas: [0.9, 0.999]
  optimizer_eps: 1.0e-5
  loss_scaling: 128

small-pod16:
  extends: base-pod16
  unset: [half_partial, enable_stochastic_rounding, loss_scaling]  # the application uses none of them in float32
  replicas: 4
  gradient_accumulation: 128
  layers_per_ipu: [4, 4, 4, 0]
  stage_ipus: [0, 1, 2, 0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3]
  precision: "32.32"
  optimizer_location: {min_elements_for_sharding: 4}
  lr: 0.002
