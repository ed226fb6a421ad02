"""The arguments of optimum-graphcore's `IPUTrainer`, over the `ipu_config.json` that they name.

{"ipu_config_name": "ipu_config.json", "n_ipu": 16, "per_device_train_batch_size": 2}
"""

from __future__ import annotations

import os
from typing import Any, Mapping

from ipuopts.diagnostics import ERROR, Diagnostic, Origin
from ipuopts.formats import optimum
from ipuopts.formats.optimum import LINK
from ipuopts.options.schema.nodes import is_null, to_python
from ipuopts.sources.files import Sheet, open_linked
from ipuopts.sources.layer import Layer
from ipuopts.sources.native import ARGUMENTS, leave_to_application, read_native
from ipuopts.wording import shown

_DEFAULTS = {"seed": 42, "per_device_eval_batch_size": 1, "learning_rate": 5e-5, "weight_decay": 0.0}
_BETAS = {"adam_beta1": 0.9, "adam_beta2": 0.999}
_TRANSLATED = (LINK, "adam_epsilon", "fp32", "lamb", "lamb_no_bias_correction", *_BETAS)


def recognises(content: Mapping[Any, Any], file_name: str) -> bool:
    is_alike = all(any(key in content for key in keys) for keys in (optimum.CHOOSE_THE_IPUS, optimum.BATCH_SIZES))
    is_trainers = bool(content.get(LINK)) or (
        is_alike and bool(file_name) and not optimum.recognises(content, file_name)
    )
    return is_trainers and optimum.ONLY_IN_NATIVE.isdisjoint(content)


def read(content: Mapping[str, object], origin: Origin, hints: optimum.Hints) -> Layer:
    """Read a trainer's JSON file, or its `IPUTrainingArguments`."""
    name = hints.ipu_config_name or content.get(LINK)
    paths = () if is_null(name) else (str(name), os.path.join(str(name), "ipu_config.json"))
    ipu_config = next(filter(None, (open_linked(path, origin) for path in paths)), None)
    if ipu_config is None:
        layer = read_native(content, origin)
        layer.report(_not_found(name, origin))
        return layer
    arguments = {key: raw for key, raw in content.items() if _reaches_the_config(key, raw, content, origin)}
    defaults = Sheet({**_DEFAULTS, **_optimizer(content)}, optimum.DEFAULTS)
    stated = Sheet({**_stated_for_optimizer(content), **arguments}, origin)
    layer = optimum.read_sheets([ipu_config, defaults, stated], hints)
    layer.extra.update({key: (content[key], origin.at(key)) for key in ["max_grad_norm"] if key in content})
    return layer


def _not_found(name: object, origin: Origin) -> Diagnostic:
    if is_null(name):
        message = f"the trainer's arguments have no {LINK}, so its IPU config went unread"
    else:
        message = f"{LINK} is {shown(name)}, which is no local file or folder, so the IPU config went unread"
    fixes = f"set {LINK} to a local ipu_config.json; nothing is downloaded from the Hub", leave_to_application(LINK)
    return Diagnostic.at(origin.at(name), "source-not-found", ERROR, message, LINK).replace(fixes=fixes)


def _reaches_the_config(key: str, raw: object, content: Mapping[str, object], origin: Origin) -> bool:
    if key in _TRANSLATED or key == "max_grad_norm":  # the trainer does not clip
        return False
    if key == "auto_loss_scaling":  # it can only switch scaling on
        return to_python(raw) is not False
    if key == "gradient_accumulation_steps" and origin.label == ARGUMENTS and "ipu_config_overrides" in content:
        return raw != 1  # IPUTrainingArguments moves a given count into the overrides, and turns none into 1
    return True


def _is_on(content: Mapping[str, object], key: str) -> bool:
    return to_python(content.get(key)) is True


def _optimizer(content: Mapping[str, object]) -> dict[str, object]:
    """Return what the trainer's code chooses for its optimizer and its precision (trainer.py:870)."""
    name = next((key for key in ("lamb_no_bias_correction", "lamb") if _is_on(content, key)), "adamw")
    dtype, precision = ("float32", "32.32") if _is_on(content, "fp32") else ("float16", "16.16")
    return {
        "optimizer": name,
        "optimizer_eps": 1e-8,
        "precision": precision,
        "accum_type": dtype,
        "first_order_momentum_accum_type": dtype,
        "second_order_momentum_accum_type": "float32",
    }


def _stated_for_optimizer(content: Mapping[str, object]) -> dict[str, object]:
    """The trainer gives LAMB no betas."""
    is_lamb = _is_on(content, "lamb") or _is_on(content, "lamb_no_bias_correction")
    betas = None if is_lamb else [content.get(key, default) for key, default in _BETAS.items()]
    return {"optimizer_eps": content.get("adam_epsilon"), "betas": betas}
