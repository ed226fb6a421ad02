version: 2
replicas: 2
tuning: none
