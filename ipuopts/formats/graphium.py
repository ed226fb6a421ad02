"""graphium's configs, read as `load_yaml_config`, `load_accelerator` and `load_ipu_options` read them.

constants: {name: toy, seed: 11}
accelerator:
  ipu_config: [deviceIterations(3)]             # calls for training
  ipu_inference_config: [replicationFactor(1)]  # calls on a copy of the training options
  config_override:                              # merged into the top level
    trainer: {trainer: {accumulate_grad_batches: 6, precision: 16-true}}
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any, Iterator, Mapping, NamedTuple

from ipuopts.diagnostics import ERROR, NOTE, ConfigError, Diagnostic, Origin
from ipuopts.options.schema.nodes import is_null, to_python
from ipuopts.options.tuning import is_for_training
from ipuopts.sources.files import open_linked
from ipuopts.sources.layer import SECTION, Layer
from ipuopts.sources.native import read_native
from ipuopts.wording import shown

if TYPE_CHECKING:
    from ipuopts.formats.replay import Replay

_ACCUMULATION = "gradient_accumulation"
_HALF = "16-true"  # of Lightning's precisions, the one for which graphium uses float16
# Options that graphium hands to its data loaders and its optimizer.
_PATHS = {
    "micro_batch_size": "datamodule.args.batch_size_training",
    SECTION + "micro_batch_size": "datamodule.args.batch_size_inference",
    "lr": "predictor.optim_kwargs.lr",
    "weight_decay": "predictor.optim_kwargs.weight_decay",
    "betas": "predictor.optim_kwargs.betas",
    "optimizer_eps": "predictor.optim_kwargs.eps",
    "loss_scaling": "predictor.optim_kwargs.loss_scaling",
    "max_grad_norm": "predictor.optim_kwargs.max_grad_norm",
}
_REFERENCE = re.compile(r"\$\{([\w.]+)\}")
_MOST_REFERENCES = 8


class _Given(NamedTuple):
    """A value, and where it stands."""

    raw: object
    origin: Origin


class _Merged(NamedTuple):
    """Maps that are merged at every depth. Later ones win."""

    parts: tuple[_Given, ...]

    def find(self, *paths: str) -> _Given | None:
        """Return the value at the first of these dotted paths that has one, with `${other.path}` filled in."""
        found = next(filter(None, map(self._as_written, paths)), None)
        return found and self.resolved(found)

    def resolved(self, given: _Given) -> _Given:
        for _ in range(_MOST_REFERENCES):
            text = given.raw if isinstance(given.raw, str) else ""
            reference = _REFERENCE.search(text)
            target = self._as_written(reference[1]) if reference else None
            if reference is None or target is None:
                break
            if reference[0] == text:
                given = target
            else:
                given = _Given(text.replace(reference[0], str(target.raw), 1), given.origin)
        return given

    def _as_written(self, path: str) -> _Given | None:
        parts = self.parts
        for key in path.split("."):
            parts = tuple(_children(parts, key))
        return parts[-1] if parts and not is_null(parts[-1].raw) else None


def _children(parts: tuple[_Given, ...], key: str) -> list[_Given]:
    children: list[_Given] = []
    for raw, origin in parts:
        if not isinstance(raw, Mapping):
            children.clear()  # a plain value replaces the maps before it
        elif key in raw:
            children.append(_Given(raw[key], origin.at(raw[key])))
    return children


def recognises(content: Mapping[Any, Any], file_name: str) -> bool:
    constants, accelerator = content.get("constants"), content.get("accelerator")
    if isinstance(constants, Mapping) and isinstance(constants.get("config_override"), str):
        return True
    if isinstance(accelerator, Mapping) and accelerator.get("type") == "ipu" and "config_override" in accelerator:
        return True
    return any(
        isinstance(part, Mapping) and isinstance(part.get("ipu_config"), list) for part in (content, accelerator)
    )


def read(content: Mapping[str, object], origin: Origin) -> Layer:
    """Read a whole config, or the file of one accelerator from graphium's Hydra folder."""
    layer = Layer()
    config = _with_overrides(_with_base(_Merged((_Given(content, origin),)), layer), layer)
    from ipuopts.formats.replay import Replay

    replay = Replay.start(origin)
    _run_calls(replay, config, "ipu_config")
    _run_loader_calls(replay, config)
    layer.put_all(replay.layer())
    layer.put_all(_inference_section(replay, config))
    layer.put_all(_outside_the_options(config))

    accumulation = config.find("trainer.trainer.accumulate_grad_batches")
    if accumulation and layer.origins.get(_ACCUMULATION) == accumulation.origin:
        layer.origins[_ACCUMULATION] = accumulation.origin.replace(spelling="accumulate_grad_batches")
    if not config.find("trainer.trainer"):
        layer.stated_elsewhere.add(_ACCUMULATION)  # Hydra adds the trainer from another file
    kind = config.find("accelerator.type", "type")
    if kind and kind.raw != "ipu":
        message = f"the accelerator's type is {shown(kind.raw)}, so graphium does not use these IPU options"
        layer.report(Diagnostic.at(kind.origin, "no-ipu-options", NOTE, message))
    return layer


def _with_base(config: _Merged, layer: Layer) -> _Merged:
    """Put the config over the file that `constants.config_override` names."""
    name = config.find("constants.config_override")
    if name is None:
        return config
    base = open_linked(str(name.raw), name.origin)
    if base is None:
        message = f"there is no file {shown(name.raw)} in this folder, above it, or in the current folder"
        raise ConfigError.at(name.origin, "source-not-found", message, "constants.config_override")
    layer.report(*base.problems)
    return _Merged((_Given(base.content, base.origin), *config.parts))


def _with_overrides(config: _Merged, layer: Layer) -> _Merged:
    """Add `accelerator.config_override`. Despite its name, it may only add keys."""
    accelerators = tuple(_children(config.parts, "accelerator")) or config.parts
    overrides = tuple(part for part in _children(accelerators, "config_override") if isinstance(part.raw, Mapping))
    layer.report(*_conflicts(config.parts, overrides, ""))
    return _Merged((*config.parts, *overrides))


def _conflicts(config: tuple[_Given, ...], overrides: tuple[_Given, ...], path: str) -> Iterator[Diagnostic]:
    if not config or not overrides:
        return
    old, new = config[-1], overrides[-1]
    if isinstance(old.raw, Mapping) and isinstance(new.raw, Mapping):
        keys = {key: None for part in overrides if isinstance(part.raw, Mapping) for key in part.raw}
        for key in keys:
            inner = f"{path}.{key}" if path else str(key)
            yield from _conflicts(tuple(_children(config, key)), tuple(_children(overrides, key)), inner)
    elif to_python(old.raw) != to_python(new.raw):
        message = (
            f"{path} is {shown(new.raw)} under config_override and {shown(old.raw)} at {old.origin}, "
            "and graphium refuses a key that has two values"
        )
        yield Diagnostic.at(new.origin, "conflicting-spellings", ERROR, message, path, "remove one of them")


def _run_calls(replay: Replay, config: _Merged, key: str) -> None:
    calls = config.find(key, f"accelerator.{key}")
    if calls is None:
        return
    if not isinstance(calls.raw, list):
        message = f"{key} must be a list of setter calls, not {shown(calls.raw)}"
        raise ConfigError.at(calls.origin, "invalid-value", message, key)
    for item in calls.raw:
        call = config.resolved(_Given(item, calls.origin.at(item)))
        replay.run_line(call.raw if isinstance(call.raw, str) else shown(call.raw), call.origin)


def _run_loader_calls(replay: Replay, config: _Merged) -> None:
    """Make the calls that graphium adds after the config's own."""
    replay.run_line("outputMode(poptorch.OutputMode.All)", replay.origin)
    seed = config.find("constants.seed")
    if seed:
        replay.run_setter("randomSeed", to_python(seed.raw), seed.origin)
    name = config.find("constants.name")
    if name:
        replay.run_setter("modelName", f"{name.raw}_train", name.origin)
    accumulation = config.find("trainer.trainer.accumulate_grad_batches")
    if accumulation:
        _accumulate(replay, accumulation)
    precision = config.find("trainer.trainer.precision")
    if precision and precision.raw == _HALF:
        replay.run_line("Precision.setPartialsType(torch.half)", precision.origin)


def _accumulate(replay: Replay, batches: _Given) -> None:
    stated = read_native({"accumulate_grad_batches": batches.raw}, batches.origin)
    if stated.problems:
        replay.problems.extend(stated.problems)
        return
    by_call, count = replay.values.get(_ACCUMULATION, 1), stated.values[_ACCUMULATION]
    if by_call in (1, count):
        replay.run_setter("Training.gradientAccumulation", count, batches.origin)
        return
    message = (
        f"accumulate_grad_batches is {shown(count)}, but gradientAccumulation({by_call}) is called at "
        f"{replay.origins[_ACCUMULATION]}, and graphium refuses inconsistent gradient accumulation"
    )
    fix = "remove one of them"
    replay.problems.append(Diagnostic.at(batches.origin, "conflicting-spellings", ERROR, message, _ACCUMULATION, fix))


def _inference_section(replay: Replay, config: _Merged) -> Layer:
    """graphium's inference options are a copy of the training ones, from which only the accumulation is dropped."""
    training = dict(replay.values)
    replay.run_line("Training.gradientAccumulation(1)", replay.origin)
    _run_calls(replay, config, "ipu_inference_config")
    if _split(config):
        replay.values.setdefault("device_iterations", 1)  # stated, so that it is not raised to the stage count
    inference = replay.values
    keys = [
        key
        for key, value in inference.items()
        if value != training.get(key) or is_for_training(key, inference) or key == "device_iterations"
    ]
    if inference[_ACCUMULATION] == 1:
        keys.remove(_ACCUMULATION)
    section = replay.layer(keys, SECTION)
    cleared = tuple(key for key in training if key not in inference)
    if cleared:
        section.put(SECTION + "unset", cleared, replay.origin)
    return section


def _split(config: _Merged) -> _Given | None:
    return config.find(*(f"{at}accelerator_kwargs.gnn_layers_per_ipu" for at in ("", "accelerator.", "architecture.")))


def _outside_the_options(config: _Merged) -> Layer:
    """Read what graphium gives its model, its data loaders and its optimizer."""
    found = {option: config.find(path) for option, path in _PATHS.items()}
    found["layers_per_ipu"] = _split(config)
    optimizer = config.find("predictor.optim_kwargs")
    if optimizer:
        found["optimizer"] = _Given("adam", optimizer.origin)
    precision = config.find("trainer.trainer.precision")
    if precision and precision.raw == _HALF:
        found["precision"] = _Given("16.16", precision.origin)
    layer = Layer()
    for option, given in found.items():
        if given:
            layer.put_all(read_native({option: given.raw}, given.origin))
    return layer
