# BERT-Large pre-training and SQuAD. The figures are Graphcore's, and were not re-run.
# Source: github.com/graphcore/examples (commit 3cc8f81f), nlp/bert/pytorch/configs_{pretraining,squad}.yml
# An entry's leading number is its sequence length; SQuAD's is 384.

128-pod16:
  extends: bert-base:128-pod16
  micro_batch_size: 8
  gradient_accumulation: 2048
  layers_per_ipu: [3, 7, 7, 7]
  available_memory_proportion: [0.15, 0.25, 0.25, 0.25]
  optimizer: lamb
  loss_scaling: 4096

128-pod4:
  extends: 128-pod16
  replicas: 1
  gradient_accumulation: 8192
  ignore: [sharding-without-replicas]  # published with sharding on, which does nothing for one replica

128-pod64:
  extends: 128-pod16
  replicas: 16
  gradient_accumulation: 512
  available_memory_proportion: [0.14, 0.19, 0.19, 0.19]
  loss_scaling: 32768

128-pod16-als:
  extends: 128-pod16
  auto_loss_scaling: true
  available_memory_proportion: [0.13, 0.2, 0.2, 0.2]
  loss_scaling: 1

512-pod16:
  extends: 128-pod16
  micro_batch_size: 2
  available_memory_proportion: [0.1, 0.15, 0.15, 0.15]
  lr: 0.002828
  loss_scaling: 8192

512-pod4:
  extends: 512-pod16
  replicas: 1
  gradient_accumulation: 8192
  ignore: [sharding-without-replicas]  # published with sharding on, which does nothing for one replica

512-pod64:
  extends: 512-pod16
  replicas: 16
  gradient_accumulation: 512
  available_memory_proportion: [0.13, 0.19, 0.19, 0.19]
  loss_scaling: 16384

squad:
  extends: bert-base:squad
  micro_batch_size: 4
  replicas: 2
  gradient_accumulation: 32
  layers_per_ipu: [2, 3, 3, 3, 3, 3, 3, 4]
  checkpoint_modules: [encoder.layer.*, "!encoder.layer.23"]
  available_memory_proportion: [0.08, 0.25, 0.32, 0.32, 0.36, 0.38, 0.4, 0.32]
  lr: 5.0e-5

squad-infer:
  extends: bert-base:squad-infer
  layers_per_ipu: [12, 12]
  checkpoint_modules: [encoder.layer.*, "!encoder.layer.23"]
