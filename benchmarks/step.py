"""Measure what a step costs under `ipuopts run`, within one run. It needs torch. Exits 1 if a limit is passed.

python benchmarks/step.py [ROUNDS]
"""

from __future__ import annotations

import copy
import functools
import os
import platform
import resource
import statistics
import subprocess
import sys
import time
from typing import Any, Callable

import torch
from torch import nn

import ipuopts

ACCUMULATION, REPLICAS = 4, 2
WIDTH, TOKENS = 256, 64


class Encoder(nn.Module):
    """It asks for its device, as Hugging Face models do, so the stand-in watches each of its calls of torch."""

    micro_batch = 4

    def __init__(self) -> None:
        super().__init__()
        self.words, self.positions = nn.Embedding(1000, WIDTH), nn.Embedding(TOKENS, WIDTH)
        self.layers = nn.Sequential(*[nn.TransformerEncoderLayer(WIDTH, 4, 1024, batch_first=True) for _ in range(4)])
        self.head = nn.Linear(WIDTH, 10)

    def forward(self, tokens: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        x = self.words(tokens) + self.positions(torch.arange(TOKENS, device=tokens.device))
        return nn.functional.cross_entropy(self.head(self.layers(x)[:, 0]), labels)

    def inputs(self, count: int) -> torch.Tensor:
        return torch.randint(1000, (count, TOKENS))


class ConvNet(nn.Module):
    """A small model, of the size that tutorials train on MNIST. Any fixed cost of a micro batch shows here."""

    micro_batch = 16

    def __init__(self) -> None:
        super().__init__()
        blocks = [(nn.Conv2d(a, b, 3), nn.BatchNorm2d(b), nn.ReLU(), nn.MaxPool2d(2)) for a, b in ((1, 32), (32, 64))]
        self.layers = nn.Sequential(*blocks[0], *blocks[1], nn.Flatten(), nn.Linear(1600, 10))

    def forward(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(self.layers(images), labels)

    def inputs(self, count: int) -> torch.Tensor:
        return torch.randn(count, 1, 28, 28)


def step_of(model: Any, micro_batches: int) -> tuple[torch.Tensor, torch.Tensor]:
    count = model.micro_batch * micro_batches
    return model.inputs(count), torch.randint(10, (count,))


def executor_of(model: nn.Module, iterations: int, accumulation: int, replicas: int) -> Any:
    import poptorch

    options = poptorch.Options().deviceIterations(iterations).replicationFactor(replicas)
    options.Training.gradientAccumulation(accumulation)
    return poptorch.trainingModel(model, options, poptorch.optim.AdamW(model.parameters(), lr=1e-4))


def plain_step(model: Any, optimizer: torch.optim.Optimizer, inputs: torch.Tensor, labels: torch.Tensor) -> None:
    for micro_batch in zip(inputs.split(model.micro_batch), labels.split(model.micro_batch)):
        (model(*micro_batch) / (ACCUMULATION * REPLICAS)).backward()
    optimizer.step()
    optimizer.zero_grad()


def seconds(action: Callable[[], object]) -> float:
    start = time.process_time()
    action()
    return time.process_time() - start


def cost(model: nn.Module, rounds: int) -> tuple[float, str]:
    """Return the median ratio of neighbouring steps. The first round compiles."""
    step, twin = step_of(model, ACCUMULATION * REPLICAS), copy.deepcopy(model)
    ours = functools.partial(executor_of(model, 1, ACCUMULATION, REPLICAS), *step)
    plain = functools.partial(plain_step, twin, torch.optim.AdamW(twin.parameters(), lr=1e-4), *step)
    pairs = [(seconds(ours), seconds(plain)) for _ in range(rounds + 1)][1:]
    times = " / ".join(f"{statistics.median(column) * 1e3:.0f}" for column in zip(*pairs))
    return statistics.median(first / second for first, second in pairs), f"{times} ms"


def peak_mib(iterations: int, accumulation: int) -> float:
    """Return the peak memory of a process that takes one such step, less its inputs."""
    # With a fixed threshold, the C library gives freed tensors back, and the peak is that of the live ones.
    environment = {**os.environ, "MALLOC_MMAP_THRESHOLD_": "65536"}
    command = [sys.executable, __file__, "peak", str(iterations), str(accumulation)]
    return float(subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout)


def report_peak(iterations: int, accumulation: int) -> None:
    model = Encoder()
    step = step_of(model, iterations * accumulation)
    executor_of(model, iterations, accumulation, 1)(*step)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 2**10)
    print((peak - sum(tensor.numel() * tensor.element_size() for tensor in step)) / 2**20)


def main() -> int:
    torch.set_num_threads(1)
    ipuopts.use_stand_in(force=True)
    if sys.argv[1:2] == ["peak"]:
        report_peak(int(sys.argv[2]), int(sys.argv[3]))
        return 0
    rounds = int(sys.argv[1]) if sys.argv[1:] else 9
    print(f"Python {platform.python_version()}, torch {torch.__version__} on {platform.machine()}, one thread")
    # A process starts with its parent's peak, so these come while that is low.
    base, accumulated, iterated = peak_mib(2, 2), peak_mib(2, 32), peak_mib(32, 2)
    rows = [
        ("MiB more with accumulation 32 than 2", accumulated - base, f"{accumulated:.0f} - {base:.0f} MiB", 10.0),
        ("MiB more with 32 device iterations than 2", iterated - base, f"{iterated:.0f} - {base:.0f} MiB", 10.0),
        ("step of a transformer / plain torch", *cost(Encoder(), rounds), 1.15),
        ("step of a small CNN / plain torch", *cost(ConvNet(), 3 * rounds), 1.15),
    ]
    for name, figure, detail, limit in rows:
        print(f"{name:46}{figure:7.2f}  {'within' if figure <= limit else 'OVER':6} {limit:<5} {detail}")
    return any(figure > limit for _, figure, _, limit in rows)


if __name__ == "__main__":
    sys.exit(main())
