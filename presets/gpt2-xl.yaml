# GPT-2 XL at sequence length 1024. The figures are Graphcore's, and were not re-run.
# Source: github.com/graphcore/examples (commit 3cc8f81f), nlp/gpt2/pytorch/benchmarks.yml

infer:
  extends: gpt2-large:infer
  layers_per_ipu: [1, 6, 6, 7, 7, 7, 7, 7]
