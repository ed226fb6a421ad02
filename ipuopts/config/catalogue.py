"""The shipped presets, with the figures that tell them apart."""

from __future__ import annotations

from typing import Any

from ipuopts.config import Config
from ipuopts.config.documents import shipped
from ipuopts.config.loading import Loader
from ipuopts.sources.presets import APPLICATION_BASES, preset_files


def presets(bases: bool = False) -> list[Config]:
    """Return the presets of models, or else the applications' bases that they extend."""
    loader = Loader()
    documents = [shipped(name) for name in preset_files() if (name == APPLICATION_BASES) == bases]
    return [loader.entry(document, entry).config for document in documents for entry in document.entries]


def figures(config: Config) -> dict[str, Any]:
    return {
        "name": config.name,
        "mode": config.modes[0],
        "ipus": config.replicas * config.ipus_per_replica,
        "replicas": config.replicas,
        "micro_batch_size": config.micro_batch_size,
        "global_batch_size": config.global_batch_size,
        "precision": config.precision,
        "optimizer": config.optimizer,
    }
