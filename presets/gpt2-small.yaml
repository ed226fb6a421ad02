# GPT-2 Small at sequence length 1024. The figures are Graphcore's, and were not re-run.
# Source: github.com/graphcore/examples (commit 3cc8f81f), nlp/gpt2/pytorch/benchmarks.yml
# The position embedding is on IPU 1, so where IPU 0 has layers, the stages begin 0, 1, 0.

pod16:
  extends: app:gpt2
  micro_batch_size: 1
  device_iterations: 8
  replicas: 4
  gradient_accumulation: 2048
  layers_per_ipu: [0, 4, 4, 4]
  stage_ipus: [0, 1, 2, 3, 0]  # the head shares IPU 0 with the token embedding
  layer_modules: [h.*]
  pinned_modules: {wpe: 1, lm_head: 0}
  checkpoint_modules: [h.*]
  half_partial: true
  available_memory_proportion: 0.15
  offload_optimizer: true
  enable_optimizer_rts: true
  seed: 1234
  optimizer: adamw  # the application also passes bias_correction=False, which the SDK ignores
  lr: 0.00015
  weight_decay: 0
  loss_scaling: 50000

pod64:
  extends: pod16
  replicas: 16
  gradient_accumulation: 512

infer:
  extends: app:gpt2
  mode: inference
  micro_batch_size: 1
  replicas: 8
  layers_per_ipu: [2, 10]
  stage_ipus: [0, 1, 0, 1, 0]
  layer_modules: [h.*]
  pinned_modules: {wpe: 1, lm_head: 0}
  execution: sharded
  half_partial: true
  available_memory_proportion: 0.2
  offload_optimizer: true  # the application builds inference options as it does training ones
  seed: 1234
