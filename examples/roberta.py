"""Train a Hugging Face RoBERTa classifier as a pipeline on four IPUs, validate it, and resume from a checkpoint.

python examples/roberta.py --checkpoint roberta.pt --epochs 1
python examples/roberta.py --checkpoint roberta.pt
ipuopts trace --compiles 2 examples/roberta.py
ipuopts fit examples/roberta.yaml --model examples/roberta.py:build --suggest

The stages, the precision and the batches are all in roberta.yaml. Without PopTorch it runs on the CPU.
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any, Callable

import torch
import transformers

import ipuopts

try:
    import poptorch
except ModuleNotFoundError:
    poptorch = None

SEQUENCE = 16


class Classifier(torch.nn.Module):
    """PopTorch compiles the loss with the model, so `forward` returns it when it gets labels, and else the scores."""

    def __init__(self, config: ipuopts.Config) -> None:
        super().__init__()
        self.model = transformers.RobertaForSequenceClassification(
            transformers.RobertaConfig(**config.extra["roberta"])
        )

    def forward(self, tokens: torch.Tensor, labels: torch.Tensor | None = None) -> torch.Tensor:
        return self.model(input_ids=tokens, labels=labels, return_dict=False)[0]


def sentences(count: int, vocabulary: int) -> torch.utils.data.TensorDataset:
    """Stands in for a tokenized data set. The two classes prefer opposite ends of the vocabulary."""
    labels = torch.randint(2, (count,))
    return torch.utils.data.TensorDataset(
        torch.randint(3, vocabulary * 2 // 3, (count, SEQUENCE)) + labels[:, None] * (vocabulary // 3), labels
    )


def build(config: ipuopts.Config) -> tuple[Classifier, tuple[torch.Tensor, ...]]:
    """For `--model`: the placed model, and one micro batch."""
    model = ipuopts.prepare_model(Classifier(config), config)
    tokens, labels = sentences(config.micro_batch_size, model.model.config.vocab_size).tensors
    return model, (tokens,) if config.mode == "inference" else (tokens, labels)


def on_the_cpu(model: Classifier, optimizer: torch.optim.Optimizer) -> Callable[..., torch.Tensor]:
    """Do what a `poptorch.trainingModel` does in one call."""

    def step(*batch: torch.Tensor) -> torch.Tensor:
        optimizer.zero_grad()
        loss = model(*batch)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def train(model: Classifier, data: Any, config: ipuopts.Config, epochs: int, checkpoint: Path | None) -> None:
    optimizer, done = ipuopts.build_optimizer(model, config), 0
    if checkpoint and checkpoint.exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        done = saved["epoch"]
        print(f"resuming after epoch {done}")
    if poptorch:
        step = poptorch.trainingModel(model.train(), ipuopts.build_train_options(config), optimizer)
    else:
        step = on_the_cpu(model.train(), optimizer)
    loader = ipuopts.build_dataloader(data, config, shuffle=True)
    for epoch in range(done + 1, epochs + 1):
        torch.manual_seed(config.seed + epoch)  # so that a resumed run shuffles as an unbroken one does
        losses = [step(*batch).mean().item() for batch in loader]
        print(f"epoch {epoch}: loss {sum(losses) / len(losses):.6f}")
        if checkpoint:
            unfinished = checkpoint.with_suffix(".part")
            torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": epoch}, unfinished)
            unfinished.replace(checkpoint)
    if poptorch:
        step.destroy()  # copies the weights back, and frees the IPUs for validation


@torch.no_grad()
def validate(model: Classifier, data: Any, config: ipuopts.Config) -> None:
    predict = model.eval()
    if poptorch:
        predict = poptorch.inferenceModel(model, ipuopts.build_inference_options(config))
    loader = ipuopts.build_dataloader(data, config, "inference")
    hits = torch.cat([predict(tokens).argmax(dim=1) == labels for tokens, labels in loader])
    print(f"validation: {hits.sum().item()} of {len(hits)} right")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--config", default=str(Path(__file__).with_suffix(".yaml")))
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--checkpoint", type=Path, help="saved after each epoch, and resumed from if it exists")
    args = ipuopts.parse_args(parser)
    config = ipuopts.setup(args)
    if not poptorch:
        print("PopTorch is not installed: running on the CPU, in float32")
        config = ipuopts.load(config, precision="32.32")

    torch.manual_seed(config.seed)
    model = ipuopts.prepare_model(Classifier(config), config)
    vocabulary = model.model.config.vocab_size
    training_data, validation_data = sentences(512, vocabulary), sentences(128, vocabulary)
    train(model, training_data, config, args.epochs, args.checkpoint)
    validate(model, validation_data, config)


if __name__ == "__main__":
    main()
