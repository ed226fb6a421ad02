"""What Graphcore's applications compute from their configs, which the paths of a `key_map` cannot say.

`key_map: {derive: dino}` chooses one. The bases in `presets/app.yaml` do so, and name each application's source.
Nothing is derived from a config that lacks the application's own keys, so a base serves ipuopts' keys as well.
"""

from __future__ import annotations

from enum import Enum
from typing import Callable, Mapping

from ipuopts.diagnostics import ConfigError, Origin
from ipuopts.formats.application_config import APPLICATION, ApplicationConfig
from ipuopts.options import OPTIONS
from ipuopts.options.schema.kinds import Choice, Float, Int, List, Text
from ipuopts.options.schema.structures import IPU
from ipuopts.sources.key_maps import KeyMap, typos_of
from ipuopts.sources.layer import SECTION, Layer
from ipuopts.sources.native import read_native
from ipuopts.sources.presets import APPLICATION_BASES, preset_entries
from ipuopts.wording import counted, shown

_HALF = {"precision": "16.16", "half_partial": True, "enable_stochastic_rounding": True}
_SHARDED_FROM = "optimizer_location.min_elements_for_sharding"
_PRECISION = OPTIONS["precision"].kind
_MODEL_SIZE = ("hidden_size", "num_hidden_layers")


def derive(key_map: KeyMap, content: Mapping[str, object], origin: Origin, stated: Layer) -> ApplicationConfig:
    """Compute the options that the key map's application computes from a config, given those that it states."""
    config = ApplicationConfig(content, origin, stated)
    if _changes_another_config(config):
        return config  # the application's defaults would hide that config's values
    try:
        _APPLICATIONS[str(key_map.derive)](config)
    except ConfigError as error:
        config.layer.report(*error.diagnostics)
    if _is_applications_file(config):
        typos = list(typos_of(dict.fromkeys([*key_map.option_paths, *config.used]), content, origin))
        config.layer.report(*typos)
        config.application_keys += [str(typo.key) for typo in typos]
    return config


def _changes_another_config(config: ApplicationConfig) -> bool:
    parents = config.stated.values.get("extends", ())
    return config.origin.label == "override" or not all(name.startswith(APPLICATION_BASES + ":") for name in parents)


def _is_applications_file(config: ApplicationConfig) -> bool:
    """Say whether a config is from a file that was written for the application, and not for ipuopts."""
    return config.origin.file is not None and "extends" not in config.content


def _is_for_its_parser(config: ApplicationConfig, *own_keys: str) -> bool:
    """Say whether a flat config is one that the application's parser completes with its defaults."""
    return _is_applications_file(config) and config.has(*own_keys)


def _cnns(config: ApplicationConfig) -> None:
    if _is_for_its_parser(config, "norm_type", "eight_bit_io", "normalization_location"):
        config.compute({"exchange_memory_target": "cycles", "precision": "16.16"})


def _bert(config: ApplicationConfig) -> None:
    if _is_for_its_parser(config, *_MODEL_SIZE):
        config.compute({"offload_optimizer": True})
        if config.raw("dataset") == "squad" or config.has("squad_v2", "squad_do_training", "squad_do_validation"):
            config.compute({"output_mode": "all"})


def _vit(config: ApplicationConfig) -> None:
    if _is_for_its_parser(config, *_MODEL_SIZE):
        config.compute({**_HALF, "offload_optimizer": True})


def _clip(config: ApplicationConfig) -> None:
    if config.has("beta1") and config.has("beta2"):
        config.compute({"betas": [config.read(key, Float()) for key in ("beta1", "beta2")]}, "beta1")


def _mini_dalle(config: ApplicationConfig) -> None:
    if _is_for_its_parser(config, *_MODEL_SIZE):
        config.compute({"seed": 42, "available_memory_proportion": 0.6, "ipus_per_replica": 1})
    if config.is_on("fp16"):
        config.compute({"precision": "16.16"}, "fp16")


def _dino(config: ApplicationConfig) -> None:
    if not config.has("pipeline"):
        return
    config.compute({"batch_size": 4, "ga": 16, "output_mode": "all", "optimizer": "adamw"})
    config.compute({"rts": True, "executable_cache_dir": "./cachedir"})
    if config.value("enable_optimizer_rts") and config.value("layers_per_ipu"):
        config.compute({_SHARDED_FROM: len(config.value("layers_per_ipu"))})

    written = config.raw("precision")
    if written is not None:
        name = written.value if isinstance(written, Enum) else written  # its script converts the argument
        config.force({"precision": config.parse(name, _PRECISION, "precision")}, "precision")
    config.compute({"precision": "32.32"})
    if config.value("precision") == "32.32":
        config.drop(["loss_scaling"])
    else:
        is_half = config.value("precision") == "16.16"
        config.compute(_HALF if is_half else {"enable_stochastic_rounding": True}, "precision")


def _mae(config: ApplicationConfig) -> None:
    """One file holds the entries of two scripts, and only the models for pre-training are named mae_*."""
    if not config.has("pipeline", "blr"):
        return
    if config.is_on("half"):
        config.compute(_HALF, "half")
    else:
        config.compute({"precision": "32.32"})
        config.drop(["loss_scaling", "auto_loss_scaling"])
    config.compute({"ipus_per_replica": 4})
    if config.read("model", Text("a model's name"), "mae_").startswith("mae_"):
        _mae_pretraining(config)
    else:
        _mae_finetuning(config)
    if config.value("enable_optimizer_rts"):
        config.compute({_SHARDED_FROM: config.value("ipus_per_replica")})


def _mae_pretraining(config: ApplicationConfig) -> None:
    _switch_base(config, "mae-finetune", "mae")
    config.compute({"batch_size": 1, "gradient_accumulation_count": 128})
    stages = len(config.value("layers_per_ipu", ()))
    if stages:  # the encoder, and then the decoder on the same IPUs
        config.compute({"stage_ipus": [*range(stages // 2), *range(stages - stages // 2)]}, "pipeline")


def _mae_finetuning(config: ApplicationConfig) -> None:
    _switch_base(config, "mae", "mae-finetune")
    config.compute({"batch_size": 2, "gradient_accumulation_count": 256, "replica": 4})
    fixed = {"layers_per_ipu": (3, 3, 3, 3), "enable_optimizer_rts": True}
    config.force({key: value for key, value in fixed.items() if config.value(key) != value})


def _switch_base(config: ApplicationConfig, wrong_name: str, right_name: str) -> None:
    """Give the values of one base, whichever of the two the config extends."""
    bases = preset_entries(APPLICATION_BASES)
    wrong, right = (
        read_native({key: raw for key, raw in bases[name].items() if key != "key_map"}, APPLICATION).values
        for name in (wrong_name, right_name)
    )
    config.drop([key for key in wrong if key not in right and key not in config.stated.values])
    config.compute({key: value for key, value in right.items() if wrong.get(key) != value})


def _swin(config: ApplicationConfig) -> None:
    if not config.has("IPU.NUM_LOCALREPLICA", "IPU.LAYERS_PER_IPU", "MODEL.SWIN"):
        return
    config.application_keys += ["IPU.IPUS", "IPU.MAPPING_FOR_21K", "DATA", "MODEL", "SEED", "TRAIN"]
    config.compute({"gradient_accumulation": 8, "layers_per_ipu": [3, 4, 3, 2], "available_memory_proportion": 0.12})
    config.compute({"micro_batch_size": 1, "optimizer": "adamw", "loss_scaling": 128})
    _, of_model = config.read("PRECISION", List(Choice("half", "float"), length=2), ("half", "half"))
    if of_model == "half":
        config.force({**_HALF, "mean_reduction_strategy": "running"}, "PRECISION")
    else:
        config.force({"precision": "32.32"}, "PRECISION")
    shards = "TRAIN.OPTIMIZER.RTS"
    if config.is_on(shards):
        config.compute({"merge_collectives": True}, shards)
        if config.value("replicas", 1) != 1:
            config.compute({"enable_optimizer_rts": True, _SHARDED_FROM: 1024}, shards)


def _conformer(config: ApplicationConfig) -> None:
    path = "ipu_options.pipeline"
    starts = config.take(path)
    if starts is None:
        return
    config.application_keys += "optimizer trainer train_dataset val_dataset train_iterator val_iterator".split()
    if not isinstance(starts, list) or not all(isinstance(start, list) and len(start) == 2 for start in starts):
        raise config.refusal(starts, f"{path} must be a list of [module, IPU], not {shown(starts)}", "pipeline_splits")
    modules = [config.parse(name, Text("a module name"), path).replace("__", ".").rstrip(".") for name, _ in starts]
    ipus = [0, *(config.parse(ipu, IPU, path) for _, ipu in starts)]
    config.compute({"pipeline_splits": modules}, path)
    if ipus != list(range(len(ipus))):
        config.compute({"stage_ipus": ipus}, path)

    is_half = config.raw("trainer.dtype") == "FLOAT16"
    config.compute({"precision": "16.16" if is_half else "32.32"}, "trainer.dtype")
    if config.value("replicas", 1) == 1:
        config.force({"enable_optimizer_rts": False})
    config.drop(["num_io_tiles", "synthetic_data"])  # its file has keys for them, which its code never reads
    config.compute({"popart.accumulateOuterFragmentSettings.excludedVirtualGraphs": ["0"]})
    config.compute({"ignore": ["excluded-graphs-no-effect"]})
    config.compute({SECTION + "output_mode": "final", SECTION + "auto_stage": "same_as_ipu"})
    config.drop(["seed", "model_cache_path", "popart", "patterns"], SECTION)


def _yolo(config: ApplicationConfig) -> None:
    if not config.has("system.num_ipus", "model.anchors", "model.mode"):
        return
    config.application_keys += ["system", "model", "training", "inference", "dataset"]
    config.compute({"micro_batch_size": 1, "pipeline_splits": [], "model_cache_path": "./exec_cache"})
    config.compute({"precision": "16.16"})
    if config.read("model.precision", _PRECISION, "16.16") == "16.16":
        config.compute({"half_partial": True}, "model.precision")

    ipus, stages = config.read("system.num_ipus", Int(min=1), 1), len(config.value("pipeline_splits")) + 1
    if ipus < stages:
        message = f"system.num_ipus is {ipus}, but one replica takes {counted(stages, 'IPU')}"
        raise config.refusal(config.raw("system.num_ipus"), message, "replicas")
    config.compute({"replicas": ipus // stages}, "system.num_ipus")

    if config.read("model.mode", Choice("train", "test", "test_inference"), "test") == "train":
        config.compute({"mode": "train"}, "model.mode")
        if config.is_on("model.sharded"):
            config.compute({"execution": "sharded"}, "model.sharded")
    else:
        config.compute({"mode": "inference"}, "model.mode")
        config.drop(["output_mode", "auto_stage", "gradient_accumulation", "enable_stochastic_rounding"])
        config.drop(["auto_loss_scaling"])


def _frozen_in_time(config: ApplicationConfig) -> None:
    path = "IPU_options.pipelined_layers"
    if config.take(path) is None:
        return
    config.application_keys += ["IPU_options.num_IPUs", "arch", "data_loader", "optimizer", "trainer"]
    defaults = {
        "txt_embeddings": [0],
        "txt_transformer": [1, 2],
        "txt_proj": [2],
        "vid_patch_embed": [3],
        "vid_blocks": [4, 5, 6, 7],
        "vid_proj": [7],
    }
    ipus = {ipu for part, default in defaults.items() for ipu in config.read(f"{path}.{part}", List(IPU), default)}
    config.compute({"stage_ipus": sorted(ipus)}, path)
    config.compute({**_HALF, "seed": 0, "enable_fp_exceptions": True, "model_cache_path": "./exps/exe_cache"})
    config.compute({"gradient_accumulation": 15, SECTION + "popart.autoRecomputation": "Pipeline"})
    config.compute({SECTION + "enable_stochastic_rounding": config.value("enable_stochastic_rounding")})
    # Each mode takes its iterations from its own map alone.
    for prefix, mode in (("", "training"), (SECTION, "inference")):
        steps = f"IPU_options.{mode}.batches_per_step"
        config.force({prefix + "device_iterations": config.read(steps, OPTIONS["device_iterations"].kind, 8)}, steps)


def _nbfnet(config: ApplicationConfig) -> None:
    path = "execution.pipeline"
    if not config.has("execution.batch_size_train"):
        return
    config.application_keys += ["execution", "model", "dataset"]
    blocks = config.take(path)
    if not blocks:
        layers = config.read("model.hidden_dims", List(Int()), ())
        blocks = dict.fromkeys(["preprocessing", "prediction", *(f"layer{i}" for i in range(len(layers)))], 0)
    if not isinstance(blocks, Mapping):
        raise config.refusal(blocks, f"{path} must map each block to its IPU, not {shown(blocks)}", "execution_stages")
    stages = [{"blocks": [name], "ipu": config.parse(ipu, IPU, path)} for name, ipu in blocks.items()]
    config.compute({"execution_stages": stages}, path)
    config.compute({SECTION + "device_iterations": len({stage["ipu"] for stage in stages})}, path)
    config.compute({SECTION + "replicas": 1})


def _hydronet(config: ApplicationConfig) -> None:
    if not config.has("combined_batch", "model_params", "use_packing"):
        return
    if not config.has("combined_batch"):
        config.compute({"micro_batch_size": 16, "replicas": 16, "gradient_accumulation": 8})
    config.drop(["seed"])  # it seeds torch alone
    depth = config.read("prefetch_depth", Int(), config.value("buffering_depth", 3))
    if depth:
        config.force({"buffering_depth": depth}, "prefetch_depth")
    if config.value("num_io_tiles"):
        config.compute({"output_mode": "all", "execution": "sharded"}, "num_io_tiles")
    if config.is_on("merge_all_reduce", True):
        schedule = "popart.accumulateOuterFragmentSettings.schedule"
        config.compute({"merge_collectives": True, schedule: "OverlapCycleOptimized"}, "merge_all_reduce")


_APPLICATIONS: Mapping[str, Callable[[ApplicationConfig], None]] = {
    "bert": _bert,
    "clip": _clip,
    "cnns": _cnns,
    "conformer": _conformer,
    "dino": _dino,
    "frozen-in-time": _frozen_in_time,
    "hydronet": _hydronet,
    "mae": _mae,
    "mini-dalle": _mini_dalle,
    "nbfnet": _nbfnet,
    "swin": _swin,
    "vit": _vit,
    "yolo-v4": _yolo,
}
