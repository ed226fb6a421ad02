"""The resolved config. Pickles name this module, so `Config` and `_restore` stay in it."""

from __future__ import annotations

import sys
from types import MappingProxyType
from typing import Any, Mapping, NamedTuple

from ipuopts.config.fields import ConfigFields
from ipuopts.config.modes import layer_for_mode
from ipuopts.diagnostics import DEFAULT, LAUNCHER, MODES, Diagnostic, Mode, Origin, mode_named
from ipuopts.options import OPTIONS, tuning
from ipuopts.options.batch import accumulation
from ipuopts.options.meta import FORMAT_VERSION, NATIVE
from ipuopts.options.pipeline import layout_of
from ipuopts.options.schema.maps import Map
from ipuopts.options.schema.nodes import to_python
from ipuopts.options.session import is_profiled, is_synthetic
from ipuopts.sources.layer import Layer, covers
from ipuopts.sources.migrations import migrate
from ipuopts.values import FrozenMap, copied, freeze, is_same, picklable, thaw
from ipuopts.wording import counted, shown

RANK_KEYS = ("distributed_processes", "distributed_process_id")
_SETS_OF_KEYS = ("mapped", "shadowed", "stated_elsewhere", "also_read", "application_keys")  # fields of `Layer`


class Provenance(NamedTuple):
    """What is known of a config's source as a whole."""

    name: str | None = None
    start: Origin = DEFAULT
    """Its entry's first line, or "arguments"."""
    is_base: bool = False
    """Whether other entries of its file build on it, so that it may be incomplete."""
    dialect: str = NATIVE
    """That of the source itself, whatever it extends."""
    extended_at: Origin | None = None
    """The `extends` in a user's file through which it inherits."""


_NO_SOURCE = Provenance()


class Config(ConfigFields):
    """An immutable config. Each option is an attribute, with its default where it was not given.

    Two configs are equal when the values given in them are, wherever those came from.
    """

    __slots__ = ("_layer", "_provenance")
    _layer: Layer
    _provenance: Provenance

    def __init__(self, layer: Layer, provenance: Provenance = _NO_SOURCE) -> None:
        object.__setattr__(self, "_layer", layer)
        object.__setattr__(self, "_provenance", provenance)

    def __getattr__(self, name: str) -> Any:
        option = OPTIONS.get(name)
        if option is None:
            raise AttributeError(f"{name} is not an option; the application's own keys are in .extra")
        if isinstance(option.kind, Map):
            return FrozenMap(_nested(self._layer.values, frozen=True).get(name, ()))
        return self._layer.values.get(name, option.default)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"a Config cannot be changed; use ipuopts.load(config, {name}=...) for a new one")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *OPTIONS})

    @property
    def name(self) -> str | None:
        """The source, as in `configs.yml:resnet50`."""
        return self._provenance.name

    @property
    def gradient_accumulation(self) -> int:
        """Micro batches for each weight update, as given or as it follows from the global batch."""
        return accumulation(self._layer.values)

    @property
    def global_batch_size(self) -> int:
        """Samples for each weight update, as they really come out."""
        return self.micro_batch_size * self.gradient_accumulation * self.replicas

    @property
    def samples_per_step(self) -> int:
        """Samples that all processes together feed in one call of the model."""
        return self.global_batch_size * self.device_iterations

    @property
    def local_replicas(self) -> int:
        """The replicas of one process."""
        return max(1, self.replicas // (self.distributed_processes or 1))

    @property
    def ipus_per_replica(self) -> int:
        """The IPUs of one replica, by whichever layout key says so; 1 if none does."""
        return layout_of(self._layer.values).ipus

    @property
    def stages(self) -> int:
        """The stages of one replica, as PopTorch counts them: neighbours on one IPU are one. 1 with no layout."""
        return layout_of(self._layer.values).stages

    @property
    def total_ipus(self) -> int:
        """The IPUs that all replicas use together, before PopTorch rounds up to a power of two."""
        return self.replicas * self.ipus_per_replica

    @property
    def synthetic_data(self) -> bool:
        """Whether the device makes up its inputs, by this key or by `data: synthetic`."""
        return is_synthetic(self._layer.values)

    @property
    def profile(self) -> bool:
        """Whether a profile is written, by this key or by `profile_dir`."""
        return is_profiled(self._layer.values)

    @property
    def modes(self) -> tuple[Mode, ...]:
        """The modes that the config serves."""
        return (self.mode,) if self.mode else MODES

    @property
    def given(self) -> Mapping[str, Any]:
        """The values that were given, by flat key, such as `popart.outlineThreshold`."""
        return MappingProxyType(self._layer.values)

    @property
    def extra(self) -> Mapping[str, Any]:
        """The keys that are no options, and so belong to the application."""
        return FrozenMap({key: to_python(raw) for key, (raw, _) in self._layer.extra.items()})

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """What was noticed while the config was read."""
        return tuple(self._layer.problems)

    def origin(self, key: str) -> Origin:
        """Return where a value came from. Dots reach into maps."""
        layer = self._layer
        if key in layer.origins or key in layer.extra:
            return layer.origins.get(key) or layer.extra[key][1]
        return next((origin for name, origin in layer.origins.items() if covers(key, name)), DEFAULT)

    def to_dict(self) -> dict[str, Any]:
        """Return the options that were given, as plain data that `load` takes."""
        plain: dict[str, Any] = thaw(_nested(self._significant()))
        return plain

    def for_mode(self, mode: str) -> Config:
        """Return the config as one mode uses it: tuning filled in, and for inference, values dropped and raised."""
        return Config(layer_for_mode(self._layer, mode_named(mode)), self._provenance)

    def _significant(self) -> dict[str, Any]:
        """Return the values, less this process's place in a launch, default tuning and spent names in `unset`."""
        values = dict(self._layer.values)
        for key in RANK_KEYS:
            if self._layer.origins.get(key) == LAUNCHER:
                del values[key]
        if values.get("tuning") == OPTIONS["tuning"].default:
            del values["tuning"]
        unset = values.pop("unset", ())
        still = tuple(name for name in unset if any(covers(name, key) for key in tuning.TUNED_KEYS))
        return {**values, "unset": still} if still else values

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Config) or self._significant() != other._significant():
            return False
        mine, theirs = self.extra, other.extra
        keys = {*mine, *theirs} - self._layer.also_read - other._layer.also_read
        return all(key in mine and key in theirs and is_same(mine[key], theirs[key]) for key in keys)

    def __hash__(self) -> int:
        return hash(frozenset(self._significant().items()))

    def __copy__(self) -> Config:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Config:
        layer = self._layer.copy()
        layer.extra = {key: (copied(raw, memo), origin) for key, (raw, origin) in layer.extra.items()}
        return Config(layer, self._provenance)

    def __getstate__(self) -> dict[str, Any]:
        """Configs end up in checkpoints, so a pickle holds only plain data and the name of this class."""
        layer, provenance = self._layer, self._provenance
        return {
            "version": FORMAT_VERSION,
            "values": [(key, thaw(value), layer.origins[key].to_dict()) for key, value in layer.values.items()],
            "extra": [(key, _for_pickle(key, raw), origin.to_dict()) for key, (raw, origin) in layer.extra.items()],
            "diagnostics": [problem.to_dict() for problem in layer.problems],
            **{name: sorted(getattr(layer, name)) for name in _SETS_OF_KEYS},
            "dialects": (provenance.dialect,),
            "extended_at": provenance.extended_at and provenance.extended_at.to_dict(),
            "source": (provenance.name, provenance.start.to_dict(), provenance.is_base),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        layer = Layer()
        for key, value, origin in state["values"]:
            layer.put(key, freeze(value), Origin(**origin))
        layer.extra = {key: (value, Origin(**origin)) for key, value, origin in state["extra"]}
        layer.report(*(Diagnostic(**problem) for problem in state["diagnostics"]))
        # A pickle of an earlier release lacks some of the rest.
        for name in _SETS_OF_KEYS:
            setattr(layer, name, set(state.get(name, ())))
        if "version" not in state:
            migrate(layer)
        name, start, is_base = state["source"]
        dialect = state["dialects"][-1] if state.get("dialects") else NATIVE
        extended_at = Origin(**state["extended_at"]) if state.get("extended_at") else None
        Config.__init__(self, layer, Provenance(name, Origin(**start), is_base, dialect, extended_at))

    def _repr_html_(self) -> str:
        summary = (
            f"global batch {self.global_batch_size}, {counted(self.samples_per_step, 'sample')} a step, "
            f"{counted(self.total_ipus, 'IPU')} = {counted(self.replicas, 'replica')} x "
            f"{counted(self.ipus_per_replica, 'IPU')}"
        )
        from ipuopts.config.notebook import as_html

        return as_html(self.name or "Config", summary, self.given, self.extra, self.origin)

    def __repr__(self) -> str:
        from ipuopts.redaction import without_secrets

        return f"Config({', '.join(f'{key}={value!r}' for key, value in without_secrets(self.to_dict()).items())})"


def _for_pickle(key: str, raw: object) -> object:
    value = to_python(raw)
    kept = picklable(value)
    if kept is not value:
        from ipuopts.reporting import warn

        warn(f"{shown(key)} holds something that cannot be pickled, such as a lambda; only that part's text is saved")
    return kept


def _restore(state: dict[str, Any]) -> Config:
    """Return the config of a `__getstate__`. Pickles of release 1.0 call this by name."""
    config = Config.__new__(Config)
    config.__setstate__(state)
    return config


def allow_in_torch_load(*more: object) -> None:
    """Tell torch that a config, its parts and `more` hold only data. Since 2.6, `torch.load` refuses other classes.

    It does nothing unless the script has imported torch.
    """
    serialization: Any = sys.modules.get("torch.serialization")
    if hasattr(serialization, "get_unsafe_globals_in_checkpoint"):  # new in 2.6, as are entries with a name
        serialization.add_safe_globals([Config, _restore, FrozenMap, Origin, Diagnostic, *more])


def _nested(values: Mapping[str, Any], frozen: bool = False) -> dict[str, Any]:
    """Return flat keys as maps, with the options in the order of their declaration."""
    groups: dict[str, Any] = {}
    for key, value in values.items():
        name, dot, entry = key.partition(".")
        if dot:
            groups.setdefault(name, {})[entry] = value
        else:
            groups[name] = value
    if "inference" in groups:
        section = _nested(groups["inference"]).items()
        groups["inference"] = {key: FrozenMap(v) if frozen and isinstance(v, dict) else v for key, v in section}
    return {name: groups[name] for name in OPTIONS if name in groups}
