"""Train a Hugging Face RoBERTa classifier as a pipeline on four IPUs, validate it, and resume from a checkpoint.

python examples/roberta.py --checkpoint roberta.pt --epochs 1
python examples/roberta.py --checkpoint roberta.pt
ipuopts trace --compiles 2 examples/roberta.py
ipuopts fit examples/roberta.yaml --model examples/roberta.py:build --suggest

The stages, the precision and the batches are all in roberta.yaml. Without the SDK, the same code runs on a stand-in.
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import torch
import transformers

import ipuopts

SEQUENCE = 16
PADDING = 1
WARM_UP = 8  # steps


class Classifier(torch.nn.Module):
    """PopTorch compiles the loss with the model, so `forward` returns it when it gets labels, and else the scores."""

    def __init__(self, config: ipuopts.Config) -> None:
        super().__init__()
        self.model = transformers.RobertaForSequenceClassification(
            transformers.RobertaConfig(attn_implementation="eager", pad_token_id=PADDING, **config.extra["roberta"])
        )

    def forward(self, tokens: torch.Tensor, labels: torch.Tensor | None = None) -> torch.Tensor:
        # Given no mask, transformers looks at the tokens' values, which a compiled model cannot branch on.
        return self.model(input_ids=tokens, attention_mask=tokens != PADDING, labels=labels, return_dict=False)[0]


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


def train(model: Classifier, data: Any, config: ipuopts.Config, epochs: int, checkpoint: Path | None) -> None:
    import poptorch

    optimizer = ipuopts.build_optimizer(model, config)
    saved = torch.load(checkpoint) if checkpoint and checkpoint.exists() else {"epoch": 0}
    if saved["epoch"]:
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        print(f"resuming after epoch {saved['epoch']}")
    training = poptorch.trainingModel(model.train(), ipuopts.build_train_options(config), optimizer)
    loader = ipuopts.build_dataloader(data, config, shuffle=True)
    if saved["epoch"]:
        training.compile(*next(iter(loader)))
        training.rng_state = saved["random"]  # for dropout
    for epoch in range(saved["epoch"] + 1, epochs + 1):
        torch.manual_seed(config.seed + epoch)  # so that a resumed run shuffles as an unbroken one does
        losses = []
        for step, batch in enumerate(loader, (epoch - 1) * len(loader) + 1):
            for group in optimizer.param_groups:
                group["lr"] = config.lr * min(step / WARM_UP, (WARM_UP / step) ** 0.5)
            training.setOptimizer(optimizer)  # only this takes the new rate to the IPU
            losses.append(training(*batch).float().mean().item())
        print(f"epoch {epoch}: loss {sum(losses) / len(losses):.6f}")
        if checkpoint:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "random": training.rng_state}
            torch.save({**state, "epoch": epoch}, checkpoint.with_suffix(".part"))
            checkpoint.with_suffix(".part").replace(checkpoint)
    training.destroy()  # copies the weights back, and frees the IPUs for validation


def validate(model: Classifier, data: Any, config: ipuopts.Config) -> None:
    import poptorch

    predict = poptorch.inferenceModel(model.eval(), ipuopts.build_inference_options(config))
    loader = ipuopts.build_dataloader(data, config, "inference", pad_last=True)
    hits = torch.cat(
        [(predict(tokens).float().argmax(dim=1) == labels)[is_real] for (tokens, labels), is_real in loader]
    )
    print(f"validation: {hits.sum().item()} of {len(hits)} right")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--config", default=str(Path(__file__).with_suffix(".yaml")))
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--checkpoint", type=Path, help="saved after each epoch, and resumed from if it exists")
    args = ipuopts.parse_args(parser)
    config = ipuopts.setup(args)
    ipuopts.use_stand_in()  # it does nothing where the SDK is installed

    torch.manual_seed(config.seed)
    model = ipuopts.prepare_model(Classifier(config), config)
    vocabulary = model.model.config.vocab_size
    training_data, validation_data = sentences(512, vocabulary), sentences(150, vocabulary)
    train(model, training_data, config, args.epochs, args.checkpoint)
    validate(model, validation_data, config)


if __name__ == "__main__":
    main()
