version: 1
micro_batch_size: 4
device_iterations: 2
gradient_accumulation: 16
replicas: 2
layers_per_ipu: [0, auto, auto, auto]
stage_ipus: [0, 1, 2, 3, 0]
layer_modules: [encoder.layer.*]
pinned_modules:
  lm_head: 0
checkpoint_modules: [encoder.layer.*, '!encoder.layer.11']
half_partial: true
seed: 7
optimizer: adamw
lr: 0.001
precision: "16.16"
inference:
  micro_batch_size: 8
tuning: standard
run_dir: run
application_keys:
  key_map:
    gradient_accumulation: schedule.accum
  partials_type: half
  schedule:
    accum: 16
    steps: [30, 60]
  ipu:
    replicas: 2
    micro_batch_size: 4
    device_iterations: 2
  epochs: 3
