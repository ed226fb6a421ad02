version: 2
micro_batch_size: 18
gradient_accumulation: 57
replicas: 16
pipeline_splits: []
half_partial: true
enable_stochastic_rounding: true
disable_stable_batchnorm: true
available_memory_proportion: [0.16]
recompute_mode: manual
exchange_memory_target: memory
seed: 42
optimizer: sgd_combined
lr: 2.0
weight_decay: 0.0001
momentum: 0.9
loss_scaling: 128.0
precision: "16.16"
run_dir: runs/resnet50
tuning: standard
application_keys:
  epochs: 1
# For parse_args: {"parsed": [["run_dir: runs/resnet50\n", "run_dir: runs/resnet50\n"]], "defaults": ["  epochs: 1\n"]}
