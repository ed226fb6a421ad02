version: 1
replicas: 2
tuning: standard
