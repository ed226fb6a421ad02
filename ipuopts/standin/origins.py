"""Offline options that remember which line of the script made each setting."""

from __future__ import annotations

from typing import Any, Dict, Iterable

from ipuopts import building, offline
from ipuopts.config import Config
from ipuopts.diagnostics import Origin
from ipuopts.model.callers import user_place
from ipuopts.offline import statements
from ipuopts.offline.strategies import ExecutionStrategy
from ipuopts.standin.lacking import NotInStandIn

_SET_BY_A_STRATEGY = """execution_mode auto_stage stages phases serial_phases_execution separate_backward_phase
tensors_liveness""".split()


class _NotingDict(Dict[str, Any]):
    """Every setter ends by storing a value under its name, so the caller is noted here."""

    def __init__(self, values: dict[str, Any], origins: dict[str, Origin]) -> None:
        super().__init__(values)
        self._origins = origins

    def __setitem__(self, name: str, value: Any) -> None:
        super().__setitem__(name, value)
        self._origins[name] = user_place()

    def __reduce__(self) -> tuple[Any, ...]:
        return _NotingDict, (dict(self), self._origins)  # a copy is no call of the setters


class Options(offline.Options):
    """The stand-in's `poptorch.Options`."""

    _origins: dict[str, Origin]  # by the setting's name in `toDict()`
    _config: Config | None = None  # the config that one of ipuopts' builders applied

    def __init__(self) -> None:
        super().__init__()
        self._origins = {}
        for group in (self, self._training, self._distributed, self._tensor_locations):
            group._values = _NotingDict(group._values, self._origins)
        self._popart.options = _NotingDict(self._popart.options, self._origins)

    def setExecutionStrategy(self, strategy: ExecutionStrategy) -> Options:
        super().setExecutionStrategy(strategy)
        self._origins.update(dict.fromkeys(_SET_BY_A_STRATEGY, user_place()))
        return self

    def _reset(self) -> None:
        super()._reset()
        self._origins = {}  # POPTORCH_DEFAULT_OPTIONS calls setters before the constructor ends

    def _run_line(self, line: str, place: Origin) -> None:
        before = dict(self._origins)
        try:
            call = statements.from_line(line, self)
            if call is not None:
                statements.run(call, self)
        except Exception as error:
            vars(error)["place"] = place
            raise
        self._origins.update({name: place for name, now in self._origins.items() if now is not before.get(name)})

    def loadFromFile(self, filepath: str) -> Options:
        with open(filepath, encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                self._run_line(line, Origin("file", str(filepath), number))
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # PopTorch has private attributes that these options do without
            raise NotInStandIn(f"poptorch.Options.{name}")
        return super().__getattr__(name)


def _note_config(options: object, config: Config, written: Iterable[str]) -> None:
    """Have findings on what a builder set point at its config, and not at the call."""
    if isinstance(options, Options):
        options._config = config
        names = set(written)
        if not names.isdisjoint(_SET_BY_A_STRATEGY):
            names.update(_SET_BY_A_STRATEGY)
        for name in names:
            options._origins.pop(name, None)


building.listeners.append(_note_config)
