"""Train a small classifier from one config: with PopTorch on IPUs, and without it on the CPU.

python examples/train.py --config examples/config.yaml --run-dir runs/first
python examples/train.py --config runs/first/config.yaml
mpirun -n 2 python examples/train.py --config examples/config.yaml
"""

from __future__ import annotations

import argparse
import importlib.util
import itertools
from pathlib import Path
from typing import Any, Callable

import ipuopts


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--config", default=str(Path(__file__).with_name("config.yaml")))
    parser.add_argument("--steps", type=int, default=40, help="calls of the model")
    parser.add_argument("--hidden", type=int, default=64, help="the width of the hidden layer")
    return ipuopts.parse_args(parser)


def ipu_step(model: Any, optimizer: Any, config: ipuopts.Config) -> Callable[[Any, Any], float]:
    import poptorch

    training = poptorch.trainingModel(model, ipuopts.build_train_options(config), optimizer)

    def step(inputs: Any, labels: Any) -> float:
        if config.compile_only:
            training.compile(inputs, labels)
            raise SystemExit(0)
        return float(training(inputs, labels)[1].mean())

    return step


def cpu_step(model: Any, optimizer: Any, config: ipuopts.Config) -> Callable[[Any, Any], float]:
    """One update for each device iteration, as on the IPU. Processes do not share their gradients here."""

    def step(inputs: Any, labels: Any) -> float:
        losses = []
        for batch in zip(inputs.chunk(config.device_iterations), labels.chunk(config.device_iterations)):
            optimizer.zero_grad()
            loss = model(*batch)[1]
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return sum(losses) / len(losses)

    return step


def main() -> None:
    args = parse_args()
    if not args.dry_run:
        args.seed = ipuopts.set_seed(args.seed)  # before setup, so that a drawn seed is saved
    config = ipuopts.setup(args)

    import torch
    from model import CLASSES, FEATURES, Classifier

    with torch.random.fork_rng(devices=[]):  # every rank starts from the same weights and task
        torch.manual_seed(config.seed)
        model = ipuopts.prepare_model(Classifier(args.hidden), config)
        features = torch.randn(4096, FEATURES)
        data = torch.utils.data.TensorDataset(features, (features @ torch.randn(FEATURES, CLASSES)).argmax(dim=1))
    has_sdk = importlib.util.find_spec("poptorch") is not None
    if not has_sdk:
        if config.compile_only:
            raise SystemExit("PopTorch is not installed, so nothing can be compiled")
        print("PopTorch is not installed: training on the CPU")
    optimizer = ipuopts.build_optimizer(model, config)
    step = (ipu_step if has_sdk else cpu_step)(model, optimizer, config)
    loader = ipuopts.build_dataloader(data, config, shuffle=True)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    for number, batch in enumerate(itertools.islice(batches, args.steps), 1):
        loss = step(*batch)
        if number == 1 or number % 10 == 0:
            print(f"step {number}: loss {loss:.6f}")


if __name__ == "__main__":
    main()
