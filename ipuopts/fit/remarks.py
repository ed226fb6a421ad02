"""What a bound rests on, what it leaves out, and what else deserves a word."""

from __future__ import annotations

from typing import Iterator

from ipuopts.fit.bound import Bound, passed_over
from ipuopts.fit.target import CANNOT_FIT
from ipuopts.wording import listed

# PopART holds a model's initial weights in one protobuf message, which cannot be larger.
_LARGEST_MESSAGE = 2**31
_TO_FILE = "saveInitializersToFile"


def left_out(bound: Bound) -> list[str]:
    """Return what takes memory and is not counted."""
    activations = "activations" if bound.kept == "nothing" else "other activations"
    return [activations, "gradients in flight", "code", "exchange buffers", "module buffers"]


def assumptions(bound: Bound) -> Iterator[str]:
    """Yield what stands in for each fact that is missing, and what was decided between the model and its config."""
    subject, target = bound.subject, bound.target
    config = target.config
    if subject.own_seats is not None:
        yield "the model's own blocks place it, whatever layout the config states"
    elif target.layout.key is None:
        yield "no layout is given, so the whole model is on one IPU"
    elif not bound.is_placed:
        yield "the config does not say where stages start, so this is an even spread, which no split beats"
    if target.stated_chip is None:
        yield "no system or offline target names a chip, so it is a Mk2"
    floats = {tensor.element_bytes for tensor in subject.outline.tensors() if tensor.is_float}
    if config.precision and floats - {2 if config.precision == "16.16" else 4}:
        yield f"precision is {config.precision} but the model has weights of another type, so the narrower counts"
    yield from target.costs.assumptions
    unread = subject.outline.parameters() - sum(load.parameters for load in bound.loads)
    if not subject.is_traced:
        yield "the forward pass uses every parameter, in the order that the model declares them"
    elif unread:
        yield f"the forward pass does not use {unread:,} of the parameters, so PopTorch drops them"
    if bound.kept != "nothing" and config.micro_batch_size not in subject.batch_sizes:
        yield f"activations are those of the example inputs, though micro_batch_size is {config.micro_batch_size}"


def warnings_of(bound: Bound) -> Iterator[str]:
    """Yield what the user should act on, apart from the verdict."""
    subject, target = bound.subject, bound.target
    crowded = [ipu for ipu, load in enumerate(bound.loads) if 2 * load.bytes > target.capacity]
    if crowded and bound.verdict != CANNOT_FIT:
        yield f"the bound is above half of SRAM on IPU {listed(crowded)}, which leaves little for what it leaves out"
    if subject.failure:
        yield f"the model could not be traced, so its declarations stand in and no activations count: {subject.failure}"
    if subject.own_seats is None:
        yield from (f"{found.message}; the bound is without it" for found in passed_over(subject, target))
    strays = bound.split_weights()
    if strays:
        _, parameter, home = strays[0]
        readers = listed([module or "the model" for module, name, _ in strays if name == parameter][:4])
        yield (
            f"{parameter} is on IPU {home} and is read on another by {readers}, which a pipeline refuses; "
            "--suggest keeps tied weights together"
        )
    tensors = [tensor for read in subject.first_reads().values() for tensor in read]
    weights = sum(tensor.elements * target.costs.weight_size(tensor) for tensor in tensors)
    if weights > _LARGEST_MESSAGE and not target.settings.popart.get(_TO_FILE):
        yield (
            f"the weights take {weights / 2**30:.2f} GiB, and PopART cannot load more than 2 from memory; "
            f"set popart.{_TO_FILE}: <tempfile>"
        )
