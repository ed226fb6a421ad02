# MAE pre-training and fine-tuning of ViT-Base. The figures are Graphcore's, and were not re-run.
# Source: github.com/graphcore/examples (commit 3cc8f81f), vision/mae/pytorch/configs.yml

pod16:
  extends: app:mae
  micro_batch_size: 6
  replicas: 4
  gradient_accumulation: 172
  layers_per_ipu: [3, 3, 3, 3, 2, 2, 2, 2]
  stage_ipus: [0, 1, 2, 3, 0, 1, 2, 3]  # the encoder, then the decoder
  precision: "16.16"
  half_partial: true
  enable_stochastic_rounding: true
  enable_optimizer_rts: true
  optimizer_location: {min_elements_for_sharding: 4}
  lr: 0.00241875  # 1.5e-4 for every 256 samples of the global batch
  weight_decay: 0.05
  loss_scaling: 8388608
  accum_type: float16

pod64:
  extends: pod16
  unset: [enable_optimizer_rts, optimizer_location]
  replicas: 16
  gradient_accumulation: 43

finetune:
  extends: app:mae-finetune
  micro_batch_size: 8
  replicas: 4
  gradient_accumulation: 256
  layers_per_ipu: [3, 3, 3, 3]
  precision: "16.16"
  half_partial: true
  enable_stochastic_rounding: true
  enable_optimizer_rts: true
  optimizer_location: {min_elements_for_sharding: 4}
  lr: 0.016  # 5e-4 for every 256 samples of the global batch; the application lowers it layer by layer
  weight_decay: 0.05
  loss_scaling: 1024
