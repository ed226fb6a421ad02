version: 1
micro_batch_size: 8
replicas: 4
global_batch_size: 100
tuning: reference
