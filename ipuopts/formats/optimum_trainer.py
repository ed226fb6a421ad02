"""The arguments of optimum-graphcore's `IPUTrainer`, over the `ipu_config.json` that they name.

{"ipu_config_name": "ipu_config.json", "n_ipu": 16, "per_device_train_batch_size": 2}
"""

from __future__ import annotations

import os
from typing import Mapping

from ipuopts.diagnostics import WARNING, Diagnostic, Origin
from ipuopts.formats.linked_files import find_linked, open_linked
from ipuopts.formats.optimum import DEFAULTS, read_overrides, read_sheets
from ipuopts.options.schema.nodes import is_null, to_python
from ipuopts.sources.layer import Layer
from ipuopts.sources.native import ARGUMENTS, read_native
from ipuopts.sources.tree import Sheet
from ipuopts.sources.unread import as_unread
from ipuopts.wording import shown

__all__ = ["read", "read_overrides"]

_NAME = "ipu_config_name"
_DEFAULT_ARGUMENTS = {"seed": 42, "per_device_eval_batch_size": 1}
_DEFAULT_BETAS = {"adam_beta1": 0.9, "adam_beta2": 0.999}
_OPTIMIZER_KEYS = ("adam_epsilon", "fp32", "lamb", "lamb_no_bias_correction", *_DEFAULT_BETAS)


def read(content: Mapping[str, object], origin: Origin, hints: Mapping[str, object]) -> Layer:
    """Read a trainer's JSON file, or its `IPUTrainingArguments`."""
    name = hints.get(_NAME) or content.get(_NAME)
    path = None if is_null(name) else _find_ipu_config(str(name), origin)
    if path is None:
        layer = read_native(content, origin)
        problem = _not_found(name, origin)
        layer.report(problem if origin.label == ARGUMENTS else as_unread(problem))
        return layer

    arguments = {key: raw for key, raw in content.items() if _reaches_the_config(key, raw, content, origin)}
    sheets = [Sheet(_DEFAULT_ARGUMENTS, DEFAULTS), Sheet({**_optimizer(content), **arguments}, origin)]
    layer = read_sheets([open_linked(path), *sheets], hints)
    layer.extra = {key: entry for key, entry in layer.extra.items() if entry[1] != DEFAULTS}
    layer.extra.update({str(key): (raw, origin.at(key)) for key, raw in content.items() if key not in arguments})
    layer.also_read.update(key for key in (_NAME, *_OPTIMIZER_KEYS) if key in content)
    return layer


def _find_ipu_config(name: str, origin: Origin) -> str | None:
    return find_linked(name, origin) or find_linked(os.path.join(name, "ipu_config.json"), origin)


def _not_found(name: object, origin: Origin) -> Diagnostic:
    if is_null(name):
        message = f"the trainer's arguments have no {_NAME}, so its IPU config went unread"
    else:
        message = f"{_NAME} is {shown(name)}, which is no local file or folder, so the IPU config went unread"
    fix = f"set {_NAME} to a local ipu_config.json; nothing is downloaded from the Hub"
    return Diagnostic.at(origin.at(name), "source-not-found", WARNING, message, _NAME, fix)


def _reaches_the_config(key: str, raw: object, content: Mapping[str, object], origin: Origin) -> bool:
    if key == "max_grad_norm":  # the trainer does not clip
        return False
    if key == "auto_loss_scaling":  # it can only switch scaling on
        return to_python(raw) is not False
    if key == "gradient_accumulation_steps" and origin.label == ARGUMENTS and "ipu_config_overrides" in content:
        return raw != 1  # IPUTrainingArguments moves a given count into the overrides, and turns none into 1
    return True


def _optimizer(content: Mapping[str, object]) -> dict[str, object]:
    """Return the trainer's choice of optimizer and precision under ipuopts' keys."""

    def is_on(key: str) -> bool:
        return to_python(content.get(key)) is True

    keys: dict[str, object] = {"optimizer_eps": content.get("adam_epsilon"), "precision": "16.16"}
    if is_on("fp32"):
        keys["precision"] = "32.32"
    if is_on("lamb_no_bias_correction"):
        keys["optimizer"] = "lamb_no_bias_correction"
    elif is_on("lamb"):
        keys["optimizer"] = "lamb"
    else:
        keys["optimizer"] = "adamw"
        keys["betas"] = [content.get(key, default) for key, default in _DEFAULT_BETAS.items()]
    return keys
