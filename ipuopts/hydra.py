"""The presets as a Hydra config group, and the optimizer as a node for `instantiate`. Needs the `hydra` extra."""

from __future__ import annotations

from typing import Any, Mapping

from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from ipuopts.config import Config
from ipuopts.config.catalogue import presets
from ipuopts.options import OPTIONS
from ipuopts.options.optimizer import TAKES
from ipuopts.options.schema.maps import Map


def register(group: str = "ipu", optimizer_group: str = "optimizer") -> None:
    """Call before Hydra composes. Then `ipu=resnet50:pod64 ipu.replicas=32 optimizer=from_config` all work."""
    OmegaConf.register_new_resolver(
        "ipuopts.unless", lambda value, other: value if other is None else None, replace=True
    )
    store = ConfigStore.instance()
    # Last to first, so that a model's name alone ends up meaning its first entry.
    named = {
        name: config
        for config in reversed(presets() + presets(bases=True))
        for name in (str(config.name), str(config.name).partition(":")[0])
    }
    for name, config in named.items():
        store.store(group=group, name=name, node=_node(config), provider="ipuopts")
    target = {"_target_": "ipuopts.build_optimizer", "_recursive_": False, "source": f"${{oc.select:{group},null}}"}
    store.store(group=optimizer_group, name="from_config", node={**target, "lr": None}, provider="ipuopts")
    for name in TAKES:
        store.store(
            group=optimizer_group, name=name, node={**target, "optimizer": name, "lr": None}, provider="ipuopts"
        )


def _node(config: Config) -> dict[str, Any]:
    """Every option is a key, so that overriding one needs no `+`. Null takes a value away, so there is no `unset`."""
    given = config.to_dict()
    node: dict[str, Any] = {
        name: {} if isinstance(OPTIONS[name].kind, Map) else None for name in OPTIONS if name != "unset"
    }
    # Whoever picks a preset has chosen its tuning, even the default one, which `to_dict` leaves out.
    node.update(_nested(given), tuning=config.tuning)
    if "gradient_accumulation" in given:
        # Hydra flattens its layers, so accumulation must step back by itself when a global batch is given.
        node["gradient_accumulation"] = f"${{ipuopts.unless:{config.gradient_accumulation},${{.global_batch_size}}}}"
    return node


def _nested(values: Mapping[str, object]) -> dict[str, Any]:
    """To Hydra, a dot always reaches into a map, so `opt.useAutoloader` must be two levels to be overridden."""
    tree: dict[str, Any] = {}
    for key, value in values.items():
        *parents, name = key.split(".")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[name] = _nested(value) if isinstance(value, dict) else value
    return tree
