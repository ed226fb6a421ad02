# GPT-2 Medium at sequence length 1024. The figures are Graphcore's, and were not re-run.
# Source: github.com/graphcore/examples (commit 3cc8f81f), nlp/gpt2/pytorch/benchmarks.yml
# The position embedding is on IPU 1, so where IPU 0 has layers, the stages begin 0, 1, 0.

pod16:
  extends: gpt2-small:pod16
  replicas: 2
  gradient_accumulation: 4096
  layers_per_ipu: [0, 3, 3, 3, 3, 4, 4, 4]
  stage_ipus: [0, 1, 2, 3, 4, 5, 6, 7, 0]
  available_memory_proportion: [0.3, 0.15, 0.15, 0.15, 0.15, 0.15, 0.15, 0.15]

pod64:
  extends: pod16
  replicas: 8
  gradient_accumulation: 1024

infer:
  extends: gpt2-small:infer
  replicas: 4
  layers_per_ipu: [1, 7, 8, 8]
  stage_ipus: [0, 1, 0, 1, 2, 3, 0]
