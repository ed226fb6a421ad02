version: 2
gradient_accumulation: 4
replicas: 2
seed: 3
tuning: standard
application_keys:
  epochs: 9
