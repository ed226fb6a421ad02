version: 2
micro_batch_size: 8
replicas: 4
global_batch_size: 100
ignore: [global-batch-mismatch]
tuning: standard
