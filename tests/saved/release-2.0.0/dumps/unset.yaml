version: 2
replicas: 2
unset: [output_mode, merge_collectives]
tuning: standard
