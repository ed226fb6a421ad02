"""The batches of a data set with an index, of which only the start is read.

A trace needs shapes, and one step can be gigabytes. So the first steps are real while they are cheap, which shows
batches that differ in shape, and each later one repeats the last of those. A step that is too large for that is made
of copies of the first sample.
"""

from __future__ import annotations

import itertools
import time
from typing import Any, Iterator, Mapping

import torch
from torch.utils import data

from ipuopts.model.ops.structure import map_tensors, tensors_in
from ipuopts.standin.steps import repeated

# Reading ends at the first of these limits.
_MOST_SAMPLES = 512
_MOST_BYTES = 2**25
_MOST_SECONDS = 3.0


class SampledSteps:
    """Serves the steps of a loader's epoch. `step` is their size in samples."""

    def __init__(self, loader: data.DataLoader[Any], step: int) -> None:
        self._loader, self._step = loader, step
        self._samples: list[Any] = []
        self._batches: dict[tuple[int, int], Any] = {}  # by first sample and size
        self._unread: Iterator[Any] | None = self._read()

    def batch(self, number: int, size: int) -> Any:
        """Return one step, or with a smaller `size`, the short batch that ends an epoch."""
        start = number * self._step
        if self._unread is not None:
            self._samples += itertools.islice(self._unread, max(0, start + size - len(self._samples)))
        if start + size > len(self._samples):
            self._unread = None
            start = max(0, len(self._samples) // self._step - 1) * self._step
        if (start, size) not in self._batches:
            self._batches[start, size] = self._collated(start, size)
        # The script may change the containers that it is given, or a tensor's shape.
        return map_tensors(self._batches[start, size], torch.Tensor.detach)

    def _collated(self, start: int, size: int) -> Any:
        collate, samples = self._loader.collate_fn, self._samples[start : start + size]
        if len(samples) < size and collate is data.default_collate:
            return _widened(collate(samples[:1]), size)
        # The user's function may mix, pack, pad or change the samples.
        return collate([map_tensors(samples[index % len(samples)], torch.Tensor.detach) for index in range(size)])

    def _read(self) -> Iterator[Any]:
        held, seconds, since = 0, 0.0, time.monotonic()
        for sample in self._in_order():
            size = sum(tensor.numel() * tensor.element_size() for tensor in tensors_in(sample))
            held, seconds = held + size, seconds + time.monotonic() - since
            yield sample
            is_step_too_large = self._step > _MOST_SAMPLES or self._step * size > _MOST_BYTES
            if is_step_too_large or held > _MOST_BYTES or seconds > _MOST_SECONDS:
                return
            since = time.monotonic()

    def _in_order(self) -> Iterator[Any]:
        """Torch's own shuffle is left out, so that each trace of a script finds the same."""
        loader = self._loader
        is_shuffled = type(loader.sampler) is data.RandomSampler
        order = range(len(loader.dataset)) if is_shuffled else loader.sampler  # type: ignore[arg-type]
        indices = list(itertools.islice(order, _MOST_SAMPLES))
        if not (loader.num_workers and loader.worker_init_fn):
            return (loader.dataset[index] for index in indices)
        # That function may open what the data set reads. The copies free the shared memory that samples arrive in.
        in_a_worker = data.DataLoader(
            loader.dataset, None, sampler=indices, num_workers=1, collate_fn=_copy, worker_init_fn=loader.worker_init_fn
        )
        return map(_copy, in_a_worker)


def _copy(sample: Any) -> Any:
    return map_tensors(sample, torch.clone)


def _widened(batch: Any, size: int) -> Any:
    """Return what torch's own collation would make of `size` samples, given what it made of one."""
    if isinstance(batch, torch.Tensor):
        return repeated(batch, size)
    if isinstance(batch, Mapping):
        return type(batch)({key: _widened(item, size) for key, item in batch.items()})  # type: ignore[call-arg]
    if len(batch) == 1 and isinstance(batch[0], (str, bytes)):
        return batch * size
    items = [_widened(item, size) for item in batch]
    return type(batch)(*items) if hasattr(batch, "_fields") else type(batch)(items)
