# MobileNetV3-Large on ImageNet. The figures are Graphcore's, and were not re-run.
# Source: github.com/graphcore/examples (commit 3cc8f81f), vision/cnns/pytorch/{train,inference}/configs.yml

pod16:
  extends: mobilenet-v3-small:pod4
  unset: [recompute_mode]
  pipeline_splits: [mb_block/2/seq/0, mb_block/7/seq/0, mb_block/11/seq/0]

pod4:
  extends: pod16
  replicas: 1
  gradient_accumulation: 32
  enable_stochastic_rounding: true

infer:
  extends: resnet50:infer
  micro_batch_size: 64
