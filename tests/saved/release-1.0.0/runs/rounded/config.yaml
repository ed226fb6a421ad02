version: 1
micro_batch_size: 8
replicas: 4
global_batch_size: 100
run_dir: runs/rounded
tuning: reference
application_keys:
  epochs: 1
