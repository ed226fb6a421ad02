# BERT-Base pre-training and SQuAD. The figures are Graphcore's, and were not re-run.
# Source: github.com/graphcore/examples (commit 3cc8f81f), nlp/bert/pytorch/configs_{pretraining,squad}.yml
# An entry's leading number is its sequence length; SQuAD's is 384.

128-pod16:
  extends: app:bert
  micro_batch_size: 32
  replicas: 4
  gradient_accumulation: 512
  layers_per_ipu: [0, 4, 4, 4]
  stage_ipus: [0, 1, 2, 3, 0]  # the heads share IPU 0 with the embeddings
  layer_modules: [encoder.layer.*]
  checkpoint_modules: [encoder.layer.*]
  half_partial: true
  available_memory_proportion: 0.25
  offload_optimizer: true
  enable_optimizer_rts: true
  seed: 5
  optimizer: lamb_no_bias_correction
  lr: 0.006
  weight_decay: 0.01
  loss_scaling: 16384
  first_order_momentum_accum_type: float32

128-pod4:
  extends: 128-pod16
  replicas: 1
  gradient_accumulation: 2048
  ignore: [sharding-without-replicas]  # published with sharding on, which does nothing for one replica

512-pod16:
  extends: 128-pod16
  micro_batch_size: 8
  lr: 0.002828
  loss_scaling: 128

squad:
  extends: app:bert
  micro_batch_size: 1
  device_iterations: 2
  replicas: 4
  gradient_accumulation: 8
  output_mode: all
  layers_per_ipu: [0, 4, 4, 4]
  layer_modules: [encoder.layer.*]
  checkpoint_modules: [encoder.layer.*, "!encoder.layer.11"]
  half_partial: true
  available_memory_proportion: 0.25
  enable_optimizer_rts: true
  seed: 1984
  model_cache_path: ./exe_cache
  optimizer: adamw  # the application also passes bias_correction=False, which the SDK ignores
  lr: 6.0e-5
  weight_decay: 0.01
  loss_scaling: 64
  first_order_momentum_accum_type: float16

# Validation as run_squad.py sets it up: the training options, on two IPUs a replica.
squad-infer:
  extends: squad
  mode: inference
  unset: [gradient_accumulation, optimizer, lr, weight_decay, loss_scaling]
  micro_batch_size: 20
  device_iterations: 4
  replicas: 8
  layers_per_ipu: [6, 6]
