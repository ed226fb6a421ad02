# GPT-2 Large at sequence length 1024, or 512 where named. The figures are Graphcore's, and were not re-run.
# Source: github.com/graphcore/examples (commit 3cc8f81f), nlp/gpt2/pytorch/benchmarks.yml
# The position embedding is on IPU 1, so where IPU 0 has layers, the stages begin 0, 1, 0.

pod16:
  extends: gpt2-small:pod16
  replicas: 1
  gradient_accumulation: 8192
  layers_per_ipu: [0, 2, 2, 2, 2, 2, 2, 2, 2, 3, 3, 3, 3, 3, 3, 2]
  stage_ipus: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 0]
  available_memory_proportion: [0.15, 0.15, 0.2, 0.2, 0.2, 0.15, 0.15, 0.2, 0.2, 0.15, 0.15, 0.2, 0.2, 0.15, 0.15, 0.2]
  enable_optimizer_rts: false

512-pod16:
  extends: gpt2-medium:pod16
  layers_per_ipu: [1, 5, 5, 5, 5, 5, 5, 5]
  stage_ipus: [0, 1, 0, 1, 2, 3, 4, 5, 6, 7, 0]
  available_memory_proportion: [0.15, 0.12, 0.15, 0.15, 0.15, 0.15, 0.15, 0.15]

512-pod64:
  extends: 512-pod16
  replicas: 8
  gradient_accumulation: 1024

infer:
  extends: gpt2-small:infer
  replicas: 2
  layers_per_ipu: [1, 5, 5, 5, 5, 5, 5, 5]
  stage_ipus: [0, 1, 0, 1, 2, 3, 4, 5, 6, 7, 0]
