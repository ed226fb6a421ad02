version: 2
replicas: 2
tuning: standard
application_keys:
  accum_steps: 4
