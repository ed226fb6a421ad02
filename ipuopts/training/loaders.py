"""`build_dataloader`: a loader whose batches are one step of a config's options."""

from __future__ import annotations

from types import ModuleType
from typing import Any, Iterator, Literal, NamedTuple

from ipuopts import offline
from ipuopts.building import Build, prepare_build
from ipuopts.config import Config
from ipuopts.config.internal import require_read, start_of
from ipuopts.config.launch import works_alone
from ipuopts.config.loading import Loader
from ipuopts.diagnostics import ERROR, INFERENCE, TRAIN, WARNING, ConfigError, Diagnostic, Origin, errors_in, mode_named
from ipuopts.fixes import set_key
from ipuopts.reporting import report
from ipuopts.rules.run import reported
from ipuopts.training import seeding
from ipuopts.wording import counted, listed

LoaderMode = Literal["sync", "async", "async_rebatched"]
_LOADER_MODES = {"sync": "Sync", "async": "Async", "async_rebatched": "AsyncRebatched"}
_FACTOR_KEYS = ("micro_batch_size", "device_iterations", "gradient_accumulation", "replicas")
_ASYNCHRONOUS = ("async_options", "rebatched_worker_size")
_DROPS = "evaluation-drops-samples"
_PAD = "pass pad_last=True, and loop `for batch, is_real in loader`"


class _Step(NamedTuple):
    """The factors of one call of the model, in one process."""

    micro_batch: int
    iterations: int
    accumulation: int
    replicas: int
    """Replicas that share their inputs count as one."""

    def place_in(self, config: Config) -> Origin:
        """Return the line of the largest factor that the config's file gives, or else the config's start."""
        by_size = sorted(zip(_FACTOR_KEYS, self), key=lambda item: -item[1])
        origins = (config.origin(key) for key, factor in by_size if factor > 1)
        start = start_of(config)
        return next((origin for origin in origins if origin.file and origin.file == start.file), start)

    @property
    def samples(self) -> int:
        return self.micro_batch * self.iterations * self.accumulation * self.replicas

    def __str__(self) -> str:
        return " x ".join(f"{key} {factor}" for key, factor in zip(_FACTOR_KEYS, self) if factor > 1) or "one sample"


def build_dataloader(
    dataset: Any,
    source: Any,
    mode: str = TRAIN,
    *,
    loader_mode: LoaderMode = "sync",
    pad_last: bool = False,
    **loader_arguments: Any,
) -> Any:
    """Return a `poptorch.DataLoader` for one mode of a config, or without the SDK, a torch loader with its batches.

    `loader_arguments` are PopTorch's, such as `shuffle`, `num_workers` and `drop_last`. `loader_mode` stands for its
    `mode`. Under a launcher, each process gets its own share. Raises `ConfigError` if the data does not fill one step,
    or if inference would leave samples out.

    With `pad_last`, the last step is filled up with repeats, and the loader yields `(batch, is_real)`, where
    `is_real` has a bool for each sample of the batch.
    """
    from torch.utils import data

    from ipuopts.training.step_loader import PaddedLoader, PaddedOrder, StepLoader, length_of

    _check_arguments(mode, loader_mode, pad_last, loader_arguments)
    checked_mode = mode_named(mode)
    config = Loader({}, checked_mode).load(source)
    require_read(config, ["micro_batch_size"])
    build = prepare_build(config, checked_mode)
    report(errors_in(build.diagnostics))  # the warnings are for whoever builds the model's options
    options, config, arguments = build.apply(keep_host_rng=True), build.config, dict(loader_arguments)
    step = _Step(
        config.micro_batch_size,
        options.device_iterations,
        options.Training.gradient_accumulation,
        options.replication_factor // options.input_group_size,
    )
    is_stream = isinstance(dataset, data.IterableDataset)
    rank, processes = 0, 1
    if arguments.get("auto_distributed_partitioning", True):
        rank, processes = options.Distributed.processId, options.Distributed.numProcesses
        _check_sharing(is_stream, build, arguments)
    if is_stream and (pad_last or checked_mode == INFERENCE):  # where it ends is not known, and each worker ends apart
        arguments.setdefault("drop_last", _DROPS in config.ignore and not pad_last)
    samples = length_of(dataset if arguments.get("sampler") is None else arguments["sampler"])
    if samples is not None and (samples == 0 or not pad_last):
        report(reported(_shortfalls(samples, step, processes, build, loader_arguments.get("drop_last")), config.ignore))
    order = None
    if pad_last and not is_stream:
        given = arguments.get("sampler")
        order = PaddedOrder(range(len(dataset)) if given is None else given, step.samples, rank, processes)
        arguments.update(sampler=order, drop_last=True, auto_distributed_partitioning=False)
    if build.module is offline:
        kept = {name: value for name, value in arguments.items() if name not in _ASYNCHRONOUS}
        loader = StepLoader(options, dataset, step.micro_batch, **kept)
    else:
        loader = _poptorch_loader(build.module, options, dataset, step, loader_mode, arguments)
    return PaddedLoader(loader, step.samples, order) if pad_last else loader


def _poptorch_loader(
    poptorch: ModuleType, options: Any, dataset: Any, step: _Step, loader_mode: str, arguments: dict[str, Any]
) -> Any:
    mode = getattr(poptorch.DataLoaderMode, _LOADER_MODES[loader_mode])
    return poptorch.DataLoader(options, dataset, step.micro_batch, mode=mode, **arguments)


def _check_arguments(mode: object, loader_mode: str, pad_last: bool, arguments: dict[str, Any]) -> None:
    if type(mode).__name__ == "DataLoaderMode":
        raise TypeError("mode is 'train' or 'inference'; PopTorch's DataLoaderMode is given as loader_mode='async'")
    if loader_mode not in _LOADER_MODES:
        raise ValueError(f"loader_mode must be {listed(_LOADER_MODES, 'or')}, not {loader_mode!r}")
    for name in ("batch_size", "batch_sampler"):
        if name in arguments:
            raise TypeError(f"build_dataloader takes no {name}: its batches follow from the config's micro_batch_size")
    if pad_last and arguments.get("drop_last"):
        raise ValueError("the last step is either padded or dropped: give only one of pad_last and drop_last")
    if pad_last and (arguments.get("shuffle") or arguments.get("in_order") is False):
        raise ValueError("pad_last needs the steps in order: give it neither shuffle nor in_order=False")


def _check_sharing(is_stream: bool, build: Build, arguments: dict[str, Any]) -> None:
    """Refuse whatever would give two ranks the same samples."""
    config, is_own_order = build.config, is_stream or arguments.get("sampler") is not None
    if build.options.Distributed.numProcesses == 1:
        ranks = seeding.torch_rank()[1]
        if ranks > 1 and not is_own_order and not works_alone(config, build.mode):
            raise ValueError(
                f"torch.distributed has {ranks} ranks, but no launcher names them, so each would load all the data: "
                "set WORLD_SIZE and RANK in each process, or pass auto_distributed_partitioning=False"
            )
        return
    if is_own_order:
        raise ValueError(
            "an IterableDataset or a sampler cannot be shared out among processes: "
            "give each rank its own part, and pass auto_distributed_partitioning=False"
        )
    seeding.require_seeded_for(build.launch)
    if arguments.get("shuffle") and not build.options.exists("random_seed"):
        message = "processes that share a shuffled data set must all shuffle it alike, and the config has no seed"
        raise ConfigError.at(start_of(config), "distributed-shuffle-needs-seed", message, "seed", set_key("seed", 0))


def _shortfalls(
    samples: int, step: _Step, processes: int, build: Build, drop_last: bool | None
) -> Iterator[Diagnostic]:
    """`drop_last` is None if the caller did not say."""
    needed, factors, place = step.samples * processes, str(step), step.place_in(build.config)
    if processes > 1:
        factors += f" x {processes} processes"
    is_dropping, is_inference = drop_last is not False and samples % needed, build.mode == INFERENCE
    if samples == 0 or (is_dropping and samples < needed):
        message = f"the data set has {counted(samples, 'sample')}, and one step takes {needed} ({factors})"
        fix = _PAD if samples and is_inference else "use more data, or lower one of those factors"
        raise ConfigError.at(place, "dataset-shorter-than-step", message, fix=fix)
    if is_dropping and is_inference:
        message = (
            f"evaluation leaves out {samples % needed} of {samples} samples, and sees "
            f"{samples - samples % needed}, because one step takes {needed} ({factors})"
        )
        fix = f"{_PAD}; or choose a step that divides {samples}"
        yield Diagnostic.at(place, _DROPS, WARNING if drop_last else ERROR, message, fix=fix)
