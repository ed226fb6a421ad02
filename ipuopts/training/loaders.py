"""`build_dataloader`: a loader whose batches are one step of a config's options."""

from __future__ import annotations

from types import ModuleType
from typing import TYPE_CHECKING, Any, Iterator, Literal, NamedTuple, Sized

from ipuopts import offline
from ipuopts.building import prepare_build
from ipuopts.config import Config
from ipuopts.config.internal import start_of
from ipuopts.config.loading import Loader
from ipuopts.diagnostics import (
    ERROR,
    INFERENCE,
    TRAIN,
    WARNING,
    ConfigError,
    Diagnostic,
    Origin,
    errors_in,
    mode_named,
    report,
)
from ipuopts.fixes import set_key
from ipuopts.rules.run import reported
from ipuopts.wording import counted, listed

if TYPE_CHECKING:
    from torch.utils import data

LoaderMode = Literal["sync", "async", "async_rebatched"]
_LOADER_MODES = {"sync": "Sync", "async": "Async", "async_rebatched": "AsyncRebatched"}
_FACTOR_KEYS = ("micro_batch_size", "device_iterations", "gradient_accumulation", "replicas")
_ONLY_FOR_POPTORCH = ("async_options", "rebatched_worker_size", "auto_distributed_partitioning")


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
    dataset: Any, source: Any, mode: str = TRAIN, *, loader_mode: LoaderMode = "sync", **loader_arguments: Any
) -> data.DataLoader[Any]:
    """Return a `poptorch.DataLoader` for one mode of a config, or without the SDK, a torch loader with its batches.

    `loader_arguments` are PopTorch's, such as `shuffle`, `num_workers` and `drop_last`. `loader_mode` stands for its
    `mode`. Under a launcher, each process gets its own share. Raises `ConfigError` if the data does not fill one step,
    and warns if evaluation would leave samples out.
    """
    from torch.utils import data

    _check_arguments(mode, loader_mode, loader_arguments)
    checked_mode = mode_named(mode)
    build = prepare_build(Loader.with_overrides({}, checked_mode).load(source), checked_mode)
    report(errors_in(build.diagnostics))  # the warnings are for whoever builds the model's options
    options = build.apply(keep_host_rng=True)
    held = options.toDict()
    step = _Step(
        build.config.micro_batch_size,
        held["device_iterations"],
        held["gradient_accumulation"],
        held["replication_factor"] // held["input_group_size"],
    )
    is_shared = loader_arguments.get("auto_distributed_partitioning", True)
    processes = options.Distributed.numProcesses if is_shared else 1
    if processes > 1:
        _check_sharing(dataset, build.config, held.get("random_seed"), loader_arguments)
    samples = _samples(dataset, loader_arguments.get("sampler"))
    if samples is not None:
        report(_shortfalls(samples, step, processes, build.config, loader_arguments.get("drop_last", True)))
    if build.module is not offline:
        return _poptorch_loader(build.module, options, dataset, step, loader_mode, loader_arguments)

    arguments = {key: value for key, value in loader_arguments.items() if key not in _ONLY_FOR_POPTORCH}
    arguments.setdefault("drop_last", True)
    if arguments.get("persistent_workers") is None:
        arguments["persistent_workers"] = arguments.get("num_workers", 0) > 0
    if processes > 1:
        seed = held["random_seed"] if arguments.pop("shuffle", False) else None
        whole = step.samples if arguments["drop_last"] else None
        arguments["sampler"] = _Share(len(dataset), options.Distributed.processId, processes, whole, seed)
    return data.DataLoader(dataset, batch_size=step.samples, **arguments)


def _poptorch_loader(
    poptorch: ModuleType, options: Any, dataset: Any, step: _Step, loader_mode: str, arguments: dict[str, Any]
) -> data.DataLoader[Any]:
    mode = getattr(poptorch.DataLoaderMode, _LOADER_MODES[loader_mode])
    loader: data.DataLoader[Any] = poptorch.DataLoader(options, dataset, step.micro_batch, mode=mode, **arguments)
    return loader


def _check_arguments(mode: object, loader_mode: str, arguments: dict[str, Any]) -> None:
    if type(mode).__name__ == "DataLoaderMode":
        raise TypeError("mode is 'train' or 'inference'; PopTorch's DataLoaderMode is given as loader_mode='async'")
    if loader_mode not in _LOADER_MODES:
        raise ValueError(f"loader_mode must be {listed(_LOADER_MODES, 'or')}, not {loader_mode!r}")
    for name in ("batch_size", "batch_sampler"):
        if name in arguments:
            raise TypeError(f"build_dataloader takes no {name}: its batches follow from the config's micro_batch_size")


def _check_sharing(dataset: object, config: Config, seed: int | None, arguments: dict[str, Any]) -> None:
    from torch.utils import data

    if isinstance(dataset, data.IterableDataset) or arguments.get("sampler") is not None:
        raise ValueError(
            "an IterableDataset or a sampler cannot be shared out among processes: "
            "give each rank its own part, and pass auto_distributed_partitioning=False"
        )
    if arguments.get("shuffle") and seed is None:
        message = "processes that share a shuffled data set must all shuffle it alike, and the config has no seed"
        raise ConfigError.at(start_of(config), "distributed-shuffle-needs-seed", message, "seed", set_key("seed", 0))


def _samples(dataset: object, sampler: object) -> int | None:
    """Return how many samples an epoch has, if that is known."""
    source = dataset if sampler is None else sampler
    try:
        return len(source) if isinstance(source, Sized) else None
    except (TypeError, NotImplementedError):  # a wrapper around a stream may have a `__len__` that refuses
        return None


def _shortfalls(samples: int, step: _Step, processes: int, config: Config, drops_last: bool) -> Iterator[Diagnostic]:
    needed, factors = step.samples * processes, str(step)
    if processes > 1:
        factors += f" x {processes} processes"
    if samples == 0 or (drops_last and samples < needed):
        message = f"the data set has {counted(samples, 'sample')}, and one step takes {needed} ({factors})"
        fix = "use more data, or lower one of those factors"
        yield Diagnostic.at(step.place_in(config), "dataset-shorter-than-step", ERROR, message, fix=fix)
    elif drops_last and config.mode == INFERENCE and samples % needed:
        message = (
            f"evaluation leaves out {samples % needed} of {samples} samples, and sees "
            f"{samples - samples % needed}, because one step takes {needed} ({factors})"
        )
        fix = f"choose a step that divides {samples}, or pass drop_last=False and pad the last batch"
        found = Diagnostic.at(step.place_in(config), "evaluation-drops-samples", WARNING, message, fix=fix)
        yield from reported([found], config.ignore)


class _Share:
    """A sampler of the indices that PopTorch gives one process: a run of the data set, or of one shuffle of it.

    With `step`, every process gets the same number of whole steps. With `seed`, each epoch has a new shuffle.
    """

    def __init__(self, samples: int, rank: int, processes: int, step: int | None, seed: int | None) -> None:
        import torch

        self._samples, self._rank, self._processes, self._step = samples, rank, processes, step
        self._generator = None if seed is None else torch.Generator().manual_seed(seed)
        self._epochs = 0

    def _run(self) -> range:
        if self._step is not None:
            length = self._samples // (self._step * self._processes) * self._step
            return range(self._rank * length, (self._rank + 1) * length)
        length, longer = divmod(self._samples, self._processes)
        start = self._rank * length + min(self._rank, longer)
        return range(start, start + length + (self._rank < longer))

    def __len__(self) -> int:
        return len(self._run())

    def __iter__(self) -> Iterator[int]:
        import torch

        run = self._run()
        if self._generator is None:
            yield from run
            return
        order = torch.randperm(self._samples, generator=self._generator).tolist()
        self._epochs += 1
        # In every other epoch, PopTorch leaves out the start of the shuffle and not its end.
        shift = self._samples % len(run) if self._step is not None and self._epochs % 2 else 0
        yield from order[run.start + shift : run.stop + shift]
