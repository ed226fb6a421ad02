pod16:
  micro_batch_size: 18
  pipeline_splits: []
  replicas: 16
  gradient_accumulation: 57
  half_partial: true
  recompute_mode: manual
  available_memory_proportion: 0.16
