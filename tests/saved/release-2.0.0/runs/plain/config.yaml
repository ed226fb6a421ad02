version: 2
gradient_accumulation: 4
replicas: 2
seed: 3
run_dir: runs/plain
tuning: standard
application_keys:
  epochs: 9
# For parse_args: {"parsed": [["run_dir: runs/plain\n", "run_dir: runs/plain\n"]], "defaults": []}
