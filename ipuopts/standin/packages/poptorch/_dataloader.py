"""PopTorch's data loader, whose batches are one step of the options.

Under `trace` it reads only the start of a data set with an index (see `sampling`). The asynchronous modes load in this
process, and refuse what PopTorch's worker process would.
"""

from __future__ import annotations

import inspect
import io
import pickle
from typing import Any, Iterable, Iterator, Mapping

import torch

from ipuopts.model.ops.errors import refusal
from ipuopts.model.ops.structure import map_tensors, tensors_in
from ipuopts.offline import Options
from ipuopts.offline.store import require, require_type
from ipuopts.standin import session
from ipuopts.standin.sampling import SampledSteps
from ipuopts.trace.verdict import finding_here
from ipuopts.training.step_loader import StepLoader, concatenated, length_of
from ipuopts.wording import counted

from .enums import DataLoaderMode, SharingStrategy

_RULE = "async-loader-invalid"


class DataLoader(StepLoader):
    """`batch_size` is the micro batch."""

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
        self._mode, self._worker_size = mode, rebatched_worker_size
        self._sampled: SampledSteps | None = None
        shared = (shuffle, num_workers, drop_last, persistent_workers, auto_distributed_partitioning, batch_sampler)
        super().__init__(options, dataset, batch_size, *shared, **kwargs)
        if mode != DataLoaderMode.Sync:
            self._start_worker(async_options or {})

    @property
    def _rebatches(self) -> bool:
        """Whether the worker loads parts of any size, and cuts steps from them."""
        keeps_rest = self._mode == DataLoaderMode.Async and not self._drops_last and self._step != 1
        return (keeps_rest or self._mode == DataLoaderMode.AsyncRebatched) and self._step > 0

    def _batching(self) -> dict[str, Any]:
        if not self._rebatches:
            return super()._batching()
        size = self._worker_size or self._step
        require(
            size <= self._step, f"rebatched_worker_size is {size}, and one step has only {self._step} samples", _RULE
        )
        return {"batch_size": size, "drop_last": False}

    def _start_worker(self, given: Mapping[str, Any]) -> None:
        require("rebatched_size" not in given, "a DataLoader sets rebatched_size itself: take it out of async_options")
        try:
            inspect.signature(AsynchronousDataAccessor).bind(self, **given)
        except TypeError as error:
            raise refusal(_RULE, f"async_options {error}", kind=TypeError) from None
        strategy = given.get("sharing_strategy", SharingStrategy.ForkServer)
        _check_worker(self, strategy, self._step if self._rebatches else None)

    def __len__(self) -> int:
        if self._rebatches and not self._has_own_batches:
            steps, rest = divmod(len(self.dataset), self._step)  # type: ignore[arg-type]
            return int(steps + bool(rest and not self._drops_last))
        return super().__len__()

    def __iter__(self) -> Any:
        steps = self._sampled_steps() if self._is_sampled else self._real_steps()
        return _Epoch(steps if self._mode == DataLoaderMode.Sync else map(_as_the_worker_gives, steps), self)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_sampled": None}  # a reader cannot be copied

    @property
    def _samples(self) -> int | None:
        """The samples of an epoch, where this loader cuts them into steps."""
        is_known = self._step and not (self._has_own_batches or self._is_iterable)
        return length_of(self.sampler) if is_known else None

    @property
    def _is_sampled(self) -> bool:
        return bool(self._samples) and not session.current().computes

    def _sampled_step(self, number: int, size: int) -> Any:
        self._sampled = self._sampled or SampledSteps(self, self._step)
        return self._sampled.batch(number, size)

    def _sampled_steps(self) -> Iterator[Any]:
        whole, rest = divmod(self._samples or 0, self._step)
        if self._drops_last and not whole:
            self._report_short()
            whole = 1  # so that the model is checked in the same run
        yield from _within_budget(self._sampled_step(number, self._step) for number in range(whole))
        if rest and not self._drops_last:  # even an epoch that is cut short ends with it, which the executor refuses
            yield self._sampled_step(whole, rest)

    def _real_steps(self) -> Iterator[Any]:
        steps = super().__iter__()  # now, since it draws the shuffle's seed
        if self._rebatches:
            steps = _rebatched(map(_as_the_worker_gives, steps), self._step, self._drops_last)
        return self._noting_none(_within_budget(steps))

    def _noting_none(self, steps: Iterator[Any]) -> Iterator[Any]:
        is_empty = True
        for step in steps:
            is_empty = False
            yield step
        if is_empty and self._step:
            self._report_short()

    def _report_short(self) -> None:
        session.current().advise(finding_here("dataset-shorter-than-step", *self._shortness()))

    def _shortness(self) -> tuple[str, str]:
        options, samples = self._options, self._samples
        held = "too few samples" if samples is None else counted(samples, "sample")
        if options.Distributed.numProcesses > 1:
            held = f"too few samples for each of {options.Distributed.numProcesses} processes"
        message = (
            f"the data set has {held}, and one step takes {self._step}, so the loader yields nothing; a step is the "
            f"micro batch x {options.device_iterations} device iterations x {options.Training.gradient_accumulation} "
            f"accumulation x {counted(options.replication_factor // options.input_group_size, 'replica')}"
        )
        return message, "use more data, or lower one of those factors"


class _Epoch:
    """An iterator that has its loader's length, as torch's has."""

    def __init__(self, steps: Iterator[Any], loader: DataLoader) -> None:
        self._steps, self._loader = steps, loader

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> _Epoch:
        return self

    def __next__(self) -> Any:
        return next(self._steps)


class AsynchronousDataAccessor:
    """Serves what it wraps. Of its arguments, only `rebatched_size` changes what it yields."""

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
        if isinstance(dataset, DataLoader):
            if dataset._mode != DataLoaderMode.Sync:
                raise refusal(
                    _RULE, "this DataLoader already uses an AsynchronousDataAccessor", "use the loader itself"
                )
            is_even = dataset._drops_last or dataset._has_own_batches or dataset._step <= 1
            message = "a DataLoader with drop_last=False can be loaded asynchronously only with a rebatched_size"
            require(is_even or rebatched_size is not None, message, _RULE)
        _check_worker(dataset, sharing_strategy, rebatched_size)
        self._dataset, self.rebatched_size = dataset, rebatched_size
        self._items: Iterator[Any] = iter(())

    def terminate(self) -> None:
        """There is no asynchronous process to end."""

    def __len__(self) -> int:
        if self.rebatched_size:
            return int(len(self._dataset) * self._dataset.batch_size // self.rebatched_size)
        return len(self._dataset)

    def __iter__(self) -> AsynchronousDataAccessor:
        items = map(_as_the_worker_gives, self._dataset)
        self._items = _within_budget(_rebatched(items, self.rebatched_size, True) if self.rebatched_size else items)
        return self

    def __next__(self) -> Any:
        return next(self._items)


def _check_worker(source: Any, strategy: SharingStrategy, rebatched_size: int | None) -> None:
    """Refuse what stops PopTorch's worker at its start, when it is handed the source and reads one batch."""
    message = f"a loader can rebatch only to steps of more than 1 sample, not {rebatched_size}"
    require(rebatched_size is None or rebatched_size > 1, message, _RULE)
    is_loader = isinstance(source, DataLoader)
    if strategy != SharingStrategy.Fork:
        names = ("dataset", "collate_fn", "sampler", "batch_sampler", "worker_init_fn")
        for name in names if is_loader else ["dataset"]:
            _require_picklable(name, getattr(source, name) if is_loader else source)
    if not is_loader or source._samples is None:
        return
    if source._samples < (source._step if source.drop_last else 1):
        raise refusal("dataset-shorter-than-step", *source._shortness())
    if source._is_sampled:
        _as_the_worker_gives(source._sampled_step(0, min(source._step, source._samples)))


class _Trial(pickle.Pickler):
    """Pickles to nowhere. It passes over arrays, which are large, and over what only a starting process can take."""

    def __init__(self) -> None:
        super().__init__(_Nowhere(), protocol=4)

    def persistent_id(self, value: object) -> int | None:
        kind = type(value)
        is_array = isinstance(value, torch.Tensor) or (kind.__name__ == "ndarray" and kind.__module__ == "numpy")
        return 0 if is_array or kind.__module__.startswith("multiprocessing.") else None


class _Nowhere(io.RawIOBase):
    def write(self, data: Any) -> int:
        return len(data)


def _require_picklable(name: str, value: object) -> None:
    try:
        _Trial().dump(value)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        message = f"an asynchronous loader pickles its {name} for another process: {error}"
        fix = "define it at the top level of a module, or set the sharing_strategy to SharingStrategy.Fork"
        raise refusal(_RULE, message, fix, type(error)) from None


def _as_the_worker_gives(batch: Any) -> Any:
    """The worker's shared memory holds only tensors, which come back as one, as a plain dict or as a list."""
    if isinstance(batch, dict):
        batch, items = dict(batch), list(batch.values())
    elif isinstance(batch, (tuple, list)):
        batch = items = list(batch)
    else:  # a tensor, or an object with a parser, of whose tensors the worker has room only for the attributes
        attributes = sum(isinstance(value, torch.Tensor) for value in getattr(batch, "__dict__", {}).values())
        items = tensors_in(batch) if 0 < len(tensors_in(batch)) <= attributes else [batch]
    for item in items:
        if not isinstance(item, torch.Tensor):
            is_text = isinstance(item, (tuple, list)) and all(isinstance(one, str) for one in item)
            message = (
                "an asynchronous loader takes only a tensor, or a flat tuple, list or dict of tensors, "
                f"and this batch has {'text' if is_text else 'a ' + type(item).__name__}"
            )
            raise refusal(_RULE, message, "leave that part out of the samples, or use DataLoaderMode.Sync")
    return batch


def _within_budget(steps: Iterable[Any]) -> Iterator[Any]:
    for step in steps:
        yield step
        if session.current().ends_epochs_early:
            return


def _rebatched(batches: Iterable[Any], size: int, drops_last: bool) -> Iterator[Any]:
    """Yield the same samples in batches of another size."""
    held: list[Any] = []
    count = 0
    for batch in batches:
        held.append(batch)
        count += len(tensors_in(batch)[0])
        while count >= size:
            joined, count = concatenated(held), count - size
            held = [map_tensors(joined, lambda tensor: tensor[size:])] if count else []
            yield map_tensors(joined, lambda tensor: tensor[:size])
    if held and not drops_last:
        yield concatenated(held)
