"""PopTorch's data loader, whose batches are one step of the options.

Of a data set with an index, it reads only the start (see `sampling`). Any other data set is read as torch reads it.
"""

from __future__ import annotations

import itertools
from typing import Any, Iterable, Iterator, Mapping

import torch
from torch.utils import data

from ipuopts.model.ops import Error
from ipuopts.model.ops.structure import map_tensors, tensors_in
from ipuopts.offline import Options
from ipuopts.offline.store import require, require_type
from ipuopts.standin import session
from ipuopts.standin.sampling import SampledSteps
from ipuopts.standin.steps import micro_batches_in
from ipuopts.trace.verdict import finding_here
from ipuopts.wording import counted

from .enums import DataLoaderMode, SharingStrategy


class DataLoader(data.DataLoader):  # type: ignore[type-arg]
    """`batch_size` is the micro batch. The asynchronous modes are accepted, and load as the synchronous one does."""

    def __init__(
        self,
        options: Options,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        num_workers: int = 0,
        drop_last: bool = True,
        persistent_workers: bool | None = None,
        auto_distributed_partitioning: bool = True,
        mode: DataLoaderMode = DataLoaderMode.Sync,
        async_options: Mapping[str, Any] | None = None,
        rebatched_worker_size: int | None = None,
        batch_sampler: Iterable[Any] | None = None,
        **kwargs: Any,
    ) -> None:
        require_type(options, Options, "options")
        options._freeze()
        self._options, self._drops_last = options, drop_last
        self._has_own_batches = batch_sampler is not None
        self._is_iterable = isinstance(dataset, data.IterableDataset)
        if auto_distributed_partitioning and options.Distributed.numProcesses > 1:
            dataset = self._share_of(dataset, shuffle)
        if batch_sampler is None:
            self._step = None if batch_size is None else batch_size * micro_batches_in(options)
            kwargs.update(batch_size=self._step, shuffle=shuffle, drop_last=drop_last)
        elif batch_size != 1 or shuffle:
            raise Error("a batch_sampler makes the batches, so it cannot go with batch_size or shuffle")
        else:
            self._step = getattr(batch_sampler, "batch_size", 1) * micro_batches_in(options)
        if mode == DataLoaderMode.AsyncRebatched or (mode == DataLoaderMode.Async and not drop_last):
            message = f"rebatched_worker_size is {rebatched_worker_size}, and one step has only {self._step} samples"
            require(not self._step or (rebatched_worker_size or 0) <= self._step, message)
            if self._is_iterable:  # the workers' parts are joined, so none of them has to fill a step alone
                num_workers = min(num_workers, 1)
        persists = num_workers > 0 if persistent_workers is None else persistent_workers
        super().__init__(
            dataset, batch_sampler=batch_sampler, num_workers=num_workers, persistent_workers=persists, **kwargs
        )
        self._sampled: SampledSteps | None = None
        if self._is_sampled and self._step and drop_last and self._samples < self._step:
            self._report_short(counted(self._samples, "sample"))

    @property
    def combinedBatchSize(self) -> int | None:
        """The samples of one step."""
        return self._step

    @property
    def options(self) -> Options:
        return self._options

    def terminate(self) -> None:
        """There is no asynchronous process to end."""

    def __len__(self) -> int:
        # A data set that is too short has been reported. One step of it lets the model be checked in the same run.
        return super().__len__() or int(self._is_sampled and self._samples > 0)

    def __iter__(self) -> Any:
        return self._sampled_steps() if self._is_sampled else self._real_steps()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_sampled": None}  # a reader cannot be copied

    @property
    def _is_sampled(self) -> bool:
        has_batches = self._step is not None and not self._has_own_batches
        return has_batches and not self._is_iterable and hasattr(self.sampler, "__len__")

    @property
    def _samples(self) -> int:
        return len(self.sampler)  # type: ignore[arg-type]

    def _share_of(self, dataset: Any, shuffle: bool | None) -> data.Subset[Any]:
        """Return this process's part of the data set."""
        advice = "pass auto_distributed_partitioning=False"
        require(not self._is_iterable, f"an IterableDataset cannot be shared among processes: {advice}")
        require(not self._has_own_batches, f"a batch_sampler cannot be shared among processes: {advice}")
        message = "processes that share a shuffled data set need the same seed: call Options.randomSeed"
        require(not shuffle or self._options.exists("random_seed"), message, "distributed-shuffle-needs-seed")
        rank, processes = self._options.Distributed.processId, self._options.Distributed.numProcesses
        usable = len(dataset) - len(dataset) % processes if self._drops_last else len(dataset)
        return data.Subset(dataset, range(rank, usable, processes))

    def _sampled_steps(self) -> Iterator[Any]:
        assert self._step is not None
        steps = self._sampled = self._sampled or SampledSteps(self, self._step)
        left_over = 0 if self._drops_last else self._samples % self._step
        whole = len(self) - bool(left_over)
        yield from _within_budget(steps.batch(number, self._step) for number in range(whole))
        if left_over:  # even an epoch that is cut short ends with it, since the executor refuses its shape
            yield steps.batch(whole, left_over)

    def _real_steps(self) -> Iterator[Any]:
        steps = self._joined(super().__iter__()) if self._has_own_batches else super().__iter__()
        is_empty = True
        for step in _within_budget(steps):
            is_empty = False
            yield step
        if is_empty and self._step is not None:
            self._report_short("too few samples")

    def _joined(self, micro_batches: Iterator[Any]) -> Iterator[Any]:
        """Join a batch sampler's micro batches into steps."""
        count = micro_batches_in(self._options)
        while group := list(itertools.islice(micro_batches, count)):
            if len(group) == count or not self._drops_last:
                yield _concatenated(group)

    def _report_short(self, held: str) -> None:
        options = self._options
        if options.Distributed.numProcesses > 1:
            held += f" for each of {options.Distributed.numProcesses} processes"
        message = (
            f"the data set has {held}, and one step takes {self._step}, so the loader yields nothing; a step is the "
            f"micro batch x {options.device_iterations} device iterations x {options.Training.gradient_accumulation} "
            f"accumulation x {counted(options.replication_factor // options.input_group_size, 'replica')}"
        )
        fix = "use more data, or lower one of those factors"
        session.current().advise(finding_here("dataset-shorter-than-step", message, fix))


class AsynchronousDataAccessor:
    """Serves what it wraps, in this process. Of its arguments, only `rebatched_size` changes what it yields."""

    def __init__(
        self,
        dataset: Any,
        buffer_size: int = 3,
        miss_sleep_time_in_ms: float = 0.1,
        load_indefinitely: bool = True,
        early_preload: bool = False,
        sharing_strategy: SharingStrategy = SharingStrategy.ForkServer,
        rebatched_size: int | None = None,
    ) -> None:
        self._dataset, self.rebatched_size = dataset, rebatched_size
        self._items: Iterator[Any] = iter(())

    def terminate(self) -> None:
        """There is no asynchronous process to end."""

    def __len__(self) -> int:
        if self.rebatched_size:
            return int(len(self._dataset) * self._dataset.batch_size // self.rebatched_size)
        return len(self._dataset)

    def __iter__(self) -> AsynchronousDataAccessor:
        size = self.rebatched_size
        self._items = _within_budget(_rebatched(self._dataset, size) if size else self._dataset)
        return self

    def __next__(self) -> Any:
        return next(self._items)


def _within_budget(steps: Iterable[Any]) -> Iterator[Any]:
    for step in steps:
        yield step
        if session.current().ends_epochs_early:
            return


def _rebatched(batches: Iterable[Any], size: int) -> Iterator[Any]:
    """Yield the same samples in batches of another size. What is left over is dropped."""
    held: list[Any] = []
    for batch in batches:
        held.append(batch)
        while sum(len(tensors_in(part)[0]) for part in held) >= size:
            joined = _concatenated(held)
            held = [map_tensors(joined, lambda tensor: tensor[size:])]
            yield map_tensors(joined, lambda tensor: tensor[:size])


def _concatenated(batches: list[Any]) -> Any:
    columns = zip(*map(tensors_in, batches))
    return map_tensors(batches[0], lambda _: torch.cat(next(columns)))
