version: 2
gradient_accumulation: 8
layers_per_ipu: [2, 2]
num_io_tiles: 32
tuning: standard
