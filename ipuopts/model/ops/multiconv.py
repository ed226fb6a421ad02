"""A scope whose convolutions an IPU runs side by side."""

from __future__ import annotations

import enum
from typing import Callable, Sequence

import torch

from ipuopts.model.ops.errors import refusal
from ipuopts.model.ops.recording import mark


class MultiConvPlanType(enum.IntEnum):
    """Whether the convolutions share the tiles or take turns on them."""

    Parallel, Serial = range(2)


class MultiConv:
    """`with MultiConv():` joins the convolutions inside. Its settings only guide the planner, so they are checked and
    not kept. Each takes one value for all convolutions, or a list with one for each."""

    def availableMemoryProportions(self, value: float | Sequence[float] | None) -> MultiConv:
        """Set the share of temporary memory."""
        return self._checked("availableMemoryProportions", value, "floats", lambda item: isinstance(item, float))

    def partialsTypes(self, value: torch.dtype | Sequence[torch.dtype]) -> MultiConv:
        """Set the type of the partial sums."""
        types = (torch.float32, torch.float16)
        return self._checked("partialsTypes", value, "torch.float or torch.half", types.__contains__, ValueError)

    def enableConvDithering(self, value: bool | Sequence[bool] | None) -> MultiConv:
        """Turn dithering on or off."""
        return self._checked("enableConvDithering", value, "bools", lambda item: isinstance(item, bool), ValueError)

    def planType(self, value: MultiConvPlanType | None) -> MultiConv:
        """Choose between a parallel and a serial plan."""
        return self._checked("planType", value, "a MultiConvPlanType", lambda _: isinstance(value, MultiConvPlanType))

    def perConvReservedTiles(self, value: int) -> MultiConv:
        """Set the tiles that each convolution is sure of."""
        return self._checked("perConvReservedTiles", value, "an int", lambda _: isinstance(value, int))

    def cycleBackOff(self, value: float) -> MultiConv:
        """Set the share of cycles that the planner may give up to save memory."""
        return self._checked("cycleBackOff", value, "a float", lambda _: isinstance(value, float))

    def __enter__(self) -> None:
        mark("begin_multi_conv")

    def __exit__(self, *exception: object) -> None:
        mark("end_multi_conv")

    def _checked(
        self,
        setter: str,
        value: object,
        wanted: str,
        accepts: Callable[[object], bool],
        kind: type[Exception] = AssertionError,
    ) -> MultiConv:
        items = value if isinstance(value, (list, tuple)) else [value]
        if value is not None and not all(map(accepts, items)):
            raise refusal("multiconv-option-invalid", f"MultiConv.{setter} takes {wanted}, not {value!r}", kind=kind)
        return self
