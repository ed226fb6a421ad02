version: 1
gradient_accumulation: 4
replicas: 2
seed: 3
tuning: reference
application_keys:
  epochs: 9
