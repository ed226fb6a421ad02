"""Train a small classifier from one config: on IPUs, or without the SDK, on a stand-in for them.

python examples/train.py --config examples/config.yaml --run-dir runs/first
python examples/train.py --config runs/first/config.yaml
mpirun -n 2 python examples/train.py --config examples/config.yaml
"""

from __future__ import annotations

import argparse
import itertools
from pathlib import Path

import ipuopts


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--config", default=str(Path(__file__).with_name("config.yaml")))
    parser.add_argument("--steps", type=int, default=40, help="calls of the model")
    parser.add_argument("--hidden", type=int, default=64, help="the width of the hidden layer")
    return ipuopts.parse_args(parser)


def main() -> None:
    args = parse_args()
    if not args.dry_run:
        args.seed = ipuopts.set_seed(args.seed)  # before setup, so that a drawn seed is saved
    config = ipuopts.setup(args)

    ipuopts.use_stand_in()  # it does nothing where the SDK is installed
    import poptorch
    import torch
    from model import CLASSES, FEATURES, Classifier

    with torch.random.fork_rng(devices=[]):  # every rank starts from the same weights and task
        torch.manual_seed(config.seed)
        model = ipuopts.prepare_model(Classifier(args.hidden), config)
        features = torch.randn(4096, FEATURES)
        data = torch.utils.data.TensorDataset(features, (features @ torch.randn(FEATURES, CLASSES)).argmax(dim=1))
    optimizer = ipuopts.build_optimizer(model, config)
    rate = optimizer.defaults["lr"]
    training = poptorch.trainingModel(model, ipuopts.build_train_options(config), optimizer)
    loader = ipuopts.build_dataloader(data, config, shuffle=True)
    if config.compile_only:
        training.compile(*next(iter(loader)))
        return
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    for step, batch in enumerate(itertools.islice(batches, args.steps), 1):
        for group in optimizer.param_groups:
            group["lr"] = rate * (1 - (step - 1) / args.steps)
        training.setOptimizer(optimizer)  # only this takes the new rate to the IPU
        _, loss = training(*batch)
        if step == 1 or step % 10 == 0:
            print(f"step {step}: loss {loss.float().mean():.6f}")


if __name__ == "__main__":
    main()
