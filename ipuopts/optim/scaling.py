"""Automatic loss scaling: a factor on the optimizer's loss scale that keeps float16 gradients in range."""

from __future__ import annotations

from typing import Collection

import torch
from torch import Tensor

_LARGEST_SCALE = 2.0**15  # the last power of two that float16 holds


class AutomaticScale:
    """As in PopART, the factor halves after gradients that pass `edge` of float16's range, and else doubles.

    PopART also watches the gradients of activations, and saturates. Here they show only once they overflow, so that
    update is dropped, and the factor stays below the one that caused it.
    """

    def __init__(self, edge: float) -> None:
        self._edge = edge * torch.finfo(torch.float16).max
        self._factor = torch.tensor(1.0, device="cpu")
        self.ceiling = torch.tensor(_LARGEST_SCALE, device="cpu")  # of the whole scale

    @property
    def factor(self) -> float:
        return float(self._factor)

    @property
    def state(self) -> dict[str, Tensor]:
        """Its part of a checkpoint, by PopART's name."""
        return {"lossScaleUpdateFactor": self._factor}

    def unscale(self, gradients: Collection[Tensor], loss_scaling: float) -> bool:
        """Take the factor out of the gradients, and choose the next. Returns whether they can be used."""
        largest = torch.stack([gradient.abs().max().float() for gradient in gradients]).max()
        factor = self.factor
        if not largest.isfinite():
            self.ceiling.fill_(factor * loss_scaling / 2)
        if not largest <= self._edge:
            self._factor.fill_(factor / 2)
        elif 2 * factor * loss_scaling <= self.ceiling:
            self._factor.fill_(factor * 2)
        for gradient in gradients:
            gradient /= factor
        return bool(largest.isfinite())
