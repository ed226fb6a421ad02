version: 2
model_cache_path: cache
optimizer: sgd
lr: 0.1
momentum: 0.9
precision: "16.32"
tuning: standard
