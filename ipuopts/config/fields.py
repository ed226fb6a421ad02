"""The type of each option on `Config`, for type checkers. Written by tools/generate.py."""

from __future__ import annotations

from typing import Any, Mapping

from ipuopts.diagnostics import Mode


class ConfigFields:
    __slots__ = ()

    micro_batch_size: int
    device_iterations: int
    replicas: int
    output_mode: str | None
    output_return_period: int | None
    reduction_type: str
    mean_reduction_strategy: str
    input_group_size: int
    input_group_type: str
    broadcast_buffers: bool
    updatable_named_buffers: tuple[str, ...]
    anchored_tensors: Mapping[str, Any]
    pipeline_splits: tuple[str, ...]
    layers_per_ipu: tuple[int | str, ...]
    leftover_layers: str
    stage_ipus: tuple[int, ...]
    layer_modules: tuple[str, ...]
    pinned_modules: Mapping[str, Any]
    checkpoint_modules: tuple[str, ...]
    execution: str
    auto_stage: str
    execution_stages: tuple[Mapping[str, Any], ...]
    execution_phases: tuple[tuple[Mapping[str, Any], ...], ...]
    separate_backward_phase: bool
    tensors_liveness: str
    half_partial: bool
    enable_stochastic_rounding: bool
    enable_fp_exceptions: bool
    auto_loss_scaling: bool
    disable_stable_batchnorm: bool
    enable_fast_groupnorm: bool
    convolution_dithering: bool
    available_memory_proportion: tuple[float, ...] | Mapping[str, float]
    recompute_mode: str
    offload_optimizer: bool
    enable_optimizer_rts: bool
    exchange_memory_target: str | None
    num_io_tiles: int
    buffering_depth: int
    merge_collectives: bool | None
    save_optimizer_state: bool | None
    activation_location: Mapping[str, Any]
    weight_location: Mapping[str, Any]
    optimizer_location: Mapping[str, Any]
    accumulator_location: Mapping[str, Any]
    compile_only: bool
    offline_target_ipu_version: int
    auto_round_ipus: bool
    use_ipu_model: bool
    ipu_id: int | None
    seed: int | None
    connection_type: str
    sync_pattern: str
    distributed_processes: int | None
    distributed_process_id: int | None
    distributed_env_vars: tuple[str, ...]
    model_cache_path: str | bool | None
    data: str | None
    profile_dir: str
    log_cycle_count: bool
    compiler_log_dir: str
    max_repeat_logs: int | str
    compiled_model_name: str | None
    compilation_progress_bar: bool
    relax_optimizer_checks: bool
    module_namescope: bool
    source_location_excludes: tuple[str, ...] | None
    popart: Mapping[str, Any]
    engine_options: Mapping[str, Any]
    convolution_options: Mapping[str, Any]
    matmul_options: Mapping[str, Any]
    patterns: Mapping[str, Any]
    patterns_level: str
    optimizer: str | None
    lr: float | None
    weight_decay: float | None
    decay_biases_and_norms: bool
    momentum: float | None
    nesterov: bool | None
    betas: tuple[float, ...] | None
    optimizer_eps: float | None
    bias_correction: bool | None
    rmsprop_decay: float | None
    loss_scaling: float | None
    velocity_scaling: float | None
    max_grad_norm: float | None
    max_weight_norm: float | None
    accum_type: str | None
    velocity_accum_type: str | None
    first_order_momentum_accum_type: str | None
    second_order_momentum_accum_type: str | None
    precision: str | None
    overlap_io: bool | None
    system: str | None
    sdk: str | None
    cudnn_deterministic: bool | None
    cudnn_benchmark: bool | None
    allow_tf32: bool | None
    extends: tuple[str, ...] | None
    unset: tuple[str, ...]
    mode: Mode | None
    inference: Mapping[str, Any]
    tuning: str
    dialect: str | None
    ignore: tuple[str, ...]
    run_dir: str | None
    version: int | None
    application_keys: Mapping[str, Any]
    key_map: Mapping[str, Any]
