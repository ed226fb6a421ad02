"""What releases 1.0.0 and 1.1.0 saved, in format version 1, still gives the options that it gave then.

Wherever a default has changed since, a migration writes the old choice into the config.
"""

from __future__ import annotations

from typing import Any, Mapping

from ipuopts.diagnostics import INFERENCE, TRAIN, Origin
from ipuopts.options import tuning
from ipuopts.options.batch import accumulation
from ipuopts.sources.layer import SECTION, Layer, covers

_SAVED = Origin("format version 1")
# The keys that each release did not yet read, so that a script of its time had its own use for them.
_NEW_SINCE_1_1 = ("leftover_layers",)
_NEW_SINCE_1_0 = (
    *_NEW_SINCE_1_1,
    *"""anchor_mode checkpoint_modules enable_profile grad_accum grad_accum_steps gradient_accumulation_factor key_map
    layer_modules partials_type pinned_modules recompute_checkpoint_every_layer""".split(),
)


def migrate_file(layer: Layer) -> None:
    """Bring a source's own layer up to date, if it was saved in version 1.

    Every saved config states its tuning, which tells it from an application's file with a `version` of its own.
    """
    if layer.values.get("version") == 1 and "tuning" in layer.values:
        if (layer.origins["tuning"].text or "").lower() in ("default", "true"):
            layer.put("tuning", "reference", layer.origins["tuning"].replace(text=None))
        migrate(layer)


def migrate(layer: Layer) -> None:
    """Bring a layer of version 1 up to date, in place."""
    layer.application_keys.update(key for key, (_, at) in layer.extra.items() if at.spelling == "application_keys")
    if "tuning" not in layer.values:
        layer.put("tuning", "reference", _SAVED)
    if layer.values["tuning"] == "standard":
        _keep_standard_tuning(layer)
    if _misses_global_batch(layer.values) and "global-batch-mismatch" not in layer.values.get("ignore", ()):
        layer.extend("ignore", ("global-batch-mismatch",), _SAVED)


def keep_as_the_scripts(layer: Layer, attributes: Mapping[str, Any], is_first_release: bool) -> None:
    """Keep the `attributes` of pickled arguments what they were: no fault, and no option that came later."""
    layer.application_keys.update(attributes)
    for name in _NEW_SINCE_1_0 if is_first_release else _NEW_SINCE_1_1:
        if name in attributes:
            layer.extra[name] = (attributes[name], Origin("arguments"))


def _keep_standard_tuning(layer: Layer) -> None:
    """It was `reference` less two keys: it sharded whatever had IO tiles, and inference had no stable norm."""
    values = dict(layer.values)
    kept = _no_longer_tuned(values, training=True) if values.get("mode") != INFERENCE else {}
    for key, value in kept.items():
        layer.put(key, value, _SAVED)
    if values.get("mode") == TRAIN:
        return
    section = {key[len(SECTION) :]: value for key, value in values.items() if key.startswith(SECTION)}
    cleared = section.get("unset", ())
    inherited = {key: value for key, value in values.items() if key not in cleared}
    inference = {**inherited, **section, "unset": (*values.get("unset", ()), *cleared)}
    for key, value in _no_longer_tuned(inference, training=False).items():
        layer.put(SECTION + key, value, _SAVED)
    gained = [] if "mode" in values else [*tuning.STABLE_NORM]
    if "execution" in kept and not inference.get("num_io_tiles"):
        gained.append("execution")
    unwanted = tuple(key for key in gained if key not in inference and key not in cleared)
    if unwanted:
        layer.extend(SECTION + "unset", unwanted, _SAVED)


def _no_longer_tuned(values: Mapping[str, Any], training: bool) -> dict[str, Any]:
    then, now = tuning.tuned({**values, "tuning": "reference"}, training), tuning.tuned(values, training)
    decided = (*values, *values.get("unset", ()), *now, *tuning.REFERENCE_ONLY)
    return {key: value for key, value in then.items() if not any(covers(name, key) for name in decided)}


def _misses_global_batch(values: Mapping[str, Any]) -> bool:
    real = values.get("micro_batch_size", 1) * accumulation(values) * values.get("replicas", 1)
    return bool(values.get("global_batch_size", real) != real)
