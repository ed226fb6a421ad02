micro_batch_size: 8
global_batch_size: 64
device_iterations: 2
pipeline_splits: [head]
precision: "32.32"
optimizer: adamw
lr: 1e-2
model_cache_path: exe_cache

# The script's own keys
steps: 40
hidden: 64
