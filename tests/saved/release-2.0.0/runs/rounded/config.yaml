version: 2
micro_batch_size: 8
replicas: 4
global_batch_size: 100
ignore: [global-batch-mismatch]
run_dir: runs/rounded
tuning: standard
application_keys:
  epochs: 1
# For parse_args: {"parsed": [["run_dir: runs/rounded\n", "run_dir: runs/rounded\n"]], "defaults": ["  epochs: 1\n"]}
