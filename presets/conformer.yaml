# Conformer for speech recognition. The figures are Graphcore's, and were not re-run.
# Source: github.com/graphcore/examples (commit 3cc8f81f), speech/conformer/pytorch/configs/train.yaml

pod4:
  extends: app:conformer
  micro_batch_size: 4
  gradient_accumulation: 72
  pipeline_splits: [encoder.encoders.2, encoder.encoders.6, encoder.encoders.11]
  precision: "16.16"
  half_partial: true
  enable_stochastic_rounding: true
  available_memory_proportion: 0.3
  seed: 1234
  lr: 0.002
  loss_scaling: 1024
  max_grad_norm: 5
  accum_type: float16
  popart:
    accumulateOuterFragmentSettings.excludedVirtualGraphs: ["0"]
  ignore: [excluded-graphs-no-effect]  # the application excludes graph 0, but sets no overlapped schedule
