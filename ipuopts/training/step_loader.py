"""PopTorch's batches without the SDK, and the padding of a last step."""

from __future__ import annotations

import itertools
from typing import Any, Iterable, Iterator, Sized

import torch
from torch.utils import data

from ipuopts.model.ops import Error
from ipuopts.model.ops.structure import map_tensors, tensors_in
from ipuopts.offline.store import require


class StepLoader(data.DataLoader):  # type: ignore[type-arg]
    """Gives the batches of `poptorch.DataLoader` in its synchronous mode. `batch_size` is the micro batch."""

    def __init__(
        self,
        options: Any,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        num_workers: int = 0,
        drop_last: bool = True,
        persistent_workers: bool | None = None,
        auto_distributed_partitioning: bool = True,
        batch_sampler: Iterable[Any] | None = None,
        **kwargs: Any,
    ) -> None:
        self._options, self._drops_last, self._has_own_batches = options, drop_last, batch_sampler is not None
        self._is_iterable = isinstance(dataset, data.IterableDataset)
        if self._has_own_batches and (batch_size != 1 or shuffle):
            raise Error("a batch_sampler makes the batches, so it is mutually exclusive with batch_size and shuffle")
        inputs = options.replication_factor // options.input_group_size
        self._micro_batches = options.device_iterations * options.Training.gradient_accumulation * inputs
        batch_size = getattr(batch_sampler, "batch_size", batch_size)
        self._step: int = (batch_size or 0) * self._micro_batches  # 0 where the data set makes its own batches
        if auto_distributed_partitioning and options.Distributed.numProcesses > 1:
            dataset, shuffle = self._share_of(dataset, bool(shuffle)), False
        if not self._has_own_batches:
            kwargs.update(self._batching(), shuffle=shuffle)
        persists = num_workers > 0 if persistent_workers is None else persistent_workers
        super().__init__(
            dataset, batch_sampler=batch_sampler, num_workers=num_workers, persistent_workers=persists, **kwargs
        )

    @property
    def combinedBatchSize(self) -> int | None:
        """The samples of one step."""
        return self._step or None

    @property
    def options(self) -> Any:
        return self._options

    def terminate(self) -> None:
        """There is no asynchronous process to end."""

    def __iter__(self) -> Any:
        if isinstance(self.dataset, _Share):
            self.dataset.start_epoch()
        batches = super().__iter__()
        return self._joined(batches) if self._has_own_batches and self._micro_batches > 1 else batches

    def _batching(self) -> dict[str, Any]:
        return {"batch_size": self.combinedBatchSize, "drop_last": self._drops_last}

    def _share_of(self, dataset: Any, shuffle: bool) -> _Share:
        advice = "pass auto_distributed_partitioning=False"
        if self._has_own_batches:
            raise Error(f"a batch_sampler cannot be shared among processes: {advice}")
        require(not self._is_iterable, f"an IterableDataset cannot be shared among processes: {advice}")
        require(self._step, f"batch_size=None not allowed for data that processes share: {advice}")
        message = "processes that share a shuffled data set need the same seed: call Options.randomSeed"
        require(not shuffle or self._options.exists("random_seed"), message, "distributed-shuffle-needs-seed")
        rank, processes = self._options.Distributed.processId, self._options.Distributed.numProcesses
        seed = self._options.random_seed if shuffle else None
        return _Share(dataset, rank, processes, self._step if self._drops_last else None, seed)

    def _joined(self, micro_batches: Iterator[Any]) -> Iterator[Any]:
        """Join a batch sampler's micro batches into steps."""
        while group := list(itertools.islice(micro_batches, self._micro_batches)):
            if len(group) == self._micro_batches or not self._drops_last:
                yield concatenated(group)


def concatenated(batches: list[Any]) -> Any:
    """Return one batch with the samples of several."""
    columns = zip(*map(tensors_in, batches))
    return map_tensors(batches[0], lambda _: torch.cat(next(columns)))


class _Share(data.Dataset):  # type: ignore[type-arg]
    """What PopTorch gives one process: a run of the data set, or of one shuffle of it.

    With `step`, every process gets the same number of whole steps. With `seed`, each epoch has a new shuffle.
    """

    def __init__(self, dataset: Any, rank: int, processes: int, step: int | None, seed: int | None) -> None:
        self._dataset, samples = dataset, len(dataset)
        length, longer = divmod(samples, processes) if step is None else (samples // (step * processes) * step, 0)
        start = rank * length + min(rank, longer)
        self._run = range(start, start + length + (rank < longer))
        self._shift = samples % length if step and length else 0
        self._epochs = 0
        self._random_state = None if seed is None else torch.Generator().manual_seed(seed).get_state()
        # Workers that persist must see each epoch's shuffle.
        self._shuffled = None if seed is None else torch.tensor(self._run).share_memory_()  # type: ignore[no-untyped-call]

    def start_epoch(self) -> None:
        if self._shuffled is None or self._random_state is None:
            return
        generator = torch.Generator()
        generator.set_state(self._random_state)
        order = torch.randperm(len(self._dataset), generator=generator)
        self._random_state, self._epochs = generator.get_state(), self._epochs + 1
        shift = self._shift * (self._epochs % 2)  # in every other epoch, the start is left out and not the end
        self._shuffled.copy_(order[self._run.start + shift : self._run.stop + shift])

    def __len__(self) -> int:
        return len(self._run)

    def __getitem__(self, index: int) -> Any:
        return self._dataset[self._run[index] if self._shuffled is None else int(self._shuffled[index])]


class PaddedOrder:
    """A sampler of one process's share of an order, padded with repeats to as many whole steps as every process has."""

    def __init__(self, order: Any, step: int, rank: int, processes: int) -> None:
        self._order, self._step, self._rank, self._processes = order, step, rank, processes

    @property
    def real(self) -> int:
        """How many indices come before the repeats."""
        return len(range(self._rank, len(self._order), self._processes))

    def __len__(self) -> int:
        return -(-len(self._order) // (self._step * self._processes)) * self._step

    def __iter__(self) -> Iterator[Any]:
        indices = list(self._order)
        yield from indices[self._rank :: self._processes]
        yield from itertools.islice(itertools.cycle(indices), len(self) - self.real)


class PaddedLoader:
    """Yields `(batch, is_real)`: a whole step, and a bool for each of its samples, which is False for padding."""

    def __init__(self, loader: Any, step: int, order: PaddedOrder | None) -> None:
        self.loader, self._step, self._order = loader, step, order

    def __len__(self) -> int:
        return len(self.loader) if self._order is None else len(self._order) // self._step

    def __iter__(self) -> Iterator[tuple[Any, torch.Tensor]]:
        positions = torch.arange(self._step)
        for number, batch in enumerate(self.loader):
            if self._order is not None:
                yield batch, positions < self._order.real - number * self._step
            else:  # a stream has no index to repeat, so its tensors are filled up
                yield map_tensors(batch, self._filled), positions < self._samples_in(batch)

    def _filled(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor if len(tensor) == self._step else tensor[torch.arange(self._step) % len(tensor)]

    @staticmethod
    def _samples_in(batch: object) -> int:
        sizes = {len(tensor) if tensor.dim() else 0 for tensor in tensors_in(batch)}
        if len(sizes) != 1:
            raise ValueError(
                "to pad a stream, its batches must be tuples or dicts of tensors with a row for each sample"
            )
        return sizes.pop()

    def __getattr__(self, name: str) -> Any:
        if name == "loader":  # a copy is made without `__init__`
            raise AttributeError(name)
        return getattr(self.loader, name)


def length_of(source: object) -> int | None:
    """Return the length of a data set or a sampler, if it tells it."""
    try:
        return len(source) if isinstance(source, Sized) else None
    except (TypeError, NotImplementedError):  # a wrapper around a stream may have a `__len__` that refuses
        return None
