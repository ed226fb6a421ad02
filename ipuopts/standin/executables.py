"""What a compile gives an executor. Under `trace` it returns zeros; `computing` has the one for `run`."""

from __future__ import annotations

from typing import Any, Iterable, Mapping, NamedTuple, Sequence

import torch
from torch import Tensor

from ipuopts.model.ops.structure import map_tensors
from ipuopts.offline import Options
from ipuopts.optim import Updater
from ipuopts.sdk.graph import Trace
from ipuopts.standin.steps import Returned, zeros

# PopART names these tensors by a prefix to the name of their weight.
GRADIENT = "Gradient___"
UPDATED = "UpdatedVar___"


class Compiled(NamedTuple):
    """A model that has passed its checks."""

    model: Any  # the executor's shallow copy of `user_model`
    user_model: Any
    options: Options
    trains: bool
    trace: Trace
    output: Any  # of one micro batch, with meta tensors
    rows: Mapping[str, Sequence[int]]  # for each grouped parameter, the row that each replica sees


class Anchor(NamedTuple):
    """A tensor that the script has asked for by PopART's name."""

    prefix: str
    weight: str
    returned: Returned

    @property
    def long_name(self) -> str:
        return self.prefix + self.weight


class Executable:
    """It has no weights of its own, and its results are zeros of the right shapes."""

    def __init__(self, compiled: Compiled) -> None:
        self.compiled = compiled
        options = compiled.options
        self._seed = options.random_seed if options.exists("random_seed") else torch.initial_seed()
        self._rng_state = [self._seed]
        self.anchors: dict[str, Anchor] = {}
        for short_name, (name, follows_outputs, mode, period) in options.anchored_tensors.items():
            prefix = next(prefix for prefix in (GRADIENT, UPDATED, "") if name.startswith(prefix))
            returned = Returned.of(options) if follows_outputs else Returned.of(options, mode, period)
            self.anchors[short_name] = Anchor(prefix, name[len(prefix) :], returned)

    @property
    def parameters(self) -> Mapping[str, Tensor]:
        """Those that an optimizer updates."""
        return dict(self.compiled.model.named_parameters())

    @property
    def rng_state(self) -> list[int]:
        return self._rng_state

    def set_rng_state(self, state: Sequence[int]) -> None:
        self._rng_state = list(state)

    def host_weights(self) -> Iterable[Tensor]:
        """Return the tensors that `copy_to_host` writes."""
        return ()

    def copy_from_host(self, names: Iterable[str] | None = None) -> None:
        """Take the host's weights, or those named."""

    def copy_to_host(self) -> None:
        """Give the host the trained weights."""

    def run(self, args: Sequence[Any], kwargs: Mapping[str, Any], updater: Updater | None) -> Any:
        """Return the results of one step."""
        returned = Returned.of(self.compiled.options)
        return map_tensors(self.compiled.output, lambda result: zeros(returned.shape(result.shape), result.dtype))

    def anchored(self, short_name: str) -> Tensor:
        """Return an anchor's tensor of the last step. One that is named after no weight is taken to be one number."""
        anchor = self.anchors[short_name]
        weights = (weight for weight in self.compiled.trace.weights if anchor.weight.endswith(weight.name or ""))
        weight = max(weights, key=lambda weight: len(weight.name or ""), default=None)
        if weight is None:
            return zeros(anchor.returned.shape((1,)), torch.float32)
        return zeros(anchor.returned.shape(weight.shape), getattr(torch, weight.dtype))
