# CLIP with ViT-B/32 on Conceptual Captions. The figures are Graphcore's, and were not re-run.
# Source: github.com/graphcore/examples (commit 3cc8f81f), multimodal/CLIP/pytorch/configs.yml

vit-b32:
  extends: app:clip
  micro_batch_size: 46
  gradient_accumulation: 15
  ipus_per_replica: 8  # five for the image encoder, then three for the text encoder
  half_partial: true
  available_memory_proportion: [0.2, 0.1, 0.2, 0.2, 0.6, 0.2, 0.4, 0.3]
  seed: 42
  model_cache_path: ./exe_cache
  optimizer: adamw
  lr: 0.0011
  weight_decay: 0.2
  betas: [0.9, 0.98]
  optimizer_eps: 1.0e-6
  loss_scaling: 1024
  accum_type: float16
  first_order_momentum_accum_type: float32
