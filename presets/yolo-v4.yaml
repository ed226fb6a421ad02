# YOLOv4-P5 on COCO. The figures are Graphcore's, and were not re-run.
# Source: github.com/graphcore/examples (commit 3cc8f81f), vision/yolo_v4/pytorch/configs/*-yolov4p5.yaml

pod16:
  extends: app:yolo-v4
  micro_batch_size: 1
  device_iterations: 4
  replicas: 4
  gradient_accumulation: 16
  pipeline_splits:
    - backbone.cspdark2.csp.res_modules.1
    - backbone.cspdark4.csp.bottleneck_conv1
    - neck.cspUp2.bneck_csp.res_modules.0.conv1
  precision: "16.16"  # published as mixed, which here keeps only the three heads in float32
  half_partial: true
  enable_stochastic_rounding: true
  model_cache_path: ./exec_cache
  optimizer: sgd_combined
  lr: 0.01
  weight_decay: 0.000125  # 5e-4 for every 64 samples that one replica accumulates
  momentum: 0.937
  loss_scaling: 4096
  velocity_scaling: 1

infer:
  extends: app:yolo-v4
  mode: inference
  unset: [output_mode, auto_stage]
  micro_batch_size: 1
  pipeline_splits: []
  precision: "16.16"
  half_partial: true
  model_cache_path: ./exec_cache
