"""A small classifier, and the function that `ipuopts check`, `fit` and `compile` take as --model."""

from __future__ import annotations

import torch

import ipuopts

FEATURES, CLASSES = 16, 4


class Classifier(torch.nn.Module):
    """PopTorch compiles the loss with the model, so `forward` returns it when it gets labels."""

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.body = torch.nn.Sequential(torch.nn.Linear(FEATURES, hidden), torch.nn.LayerNorm(hidden), torch.nn.ReLU())
        self.head = torch.nn.Linear(hidden, CLASSES)

    def forward(self, inputs: torch.Tensor, labels: torch.Tensor | None = None) -> object:
        logits = self.head(self.body(inputs))
        return logits if labels is None else (logits, torch.nn.functional.cross_entropy(logits, labels))


def build(config: ipuopts.Config) -> tuple[Classifier, tuple[torch.Tensor, ...]]:
    inputs = torch.zeros(config.micro_batch_size, FEATURES)
    labels = torch.zeros(config.micro_batch_size, dtype=torch.long)
    model = ipuopts.prepare_model(Classifier(config.extra.get("hidden", 64)), config)
    return model, (inputs,) if config.mode == "inference" else (inputs, labels)
