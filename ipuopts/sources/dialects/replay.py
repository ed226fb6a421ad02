"""Replay setter calls on offline options, and note which line gave each value."""

from __future__ import annotations

import warnings
from typing import Any, Callable

from ipuopts.diagnostics import ERROR, WARNING, ConfigError, Diagnostic, Origin
from ipuopts.offline import Options, OutputMode, statements
from ipuopts.sdk.calls import Call
from ipuopts.sdk.settings import LOCATIONS, NEVER_CONNECT, Settings
from ipuopts.sources.layer import Layer
from ipuopts.sources.native import read_native
from ipuopts.sources.recovered import recover
from ipuopts.wording import listed

MOST_CALLS = 500
_CLOBBERED = {
    "convolutionOptions": "conv-options-clobbered",
    "engineOptions": "engine-options-clobbered",
    "patterns": "patterns-clobbered",
    "available_memory_proportion": "memory-proportion-replaced",
    **dict.fromkeys(LOCATIONS, "location-snapshot"),
}
_FIXES = {"removed-setter": "delete the line"}
# A default that is written out still overrides what a config extends.
_EXPLICIT = {
    "deviceIterations": ("device_iterations", 1),
    "replicationFactor": ("replicas", 1),
    "Training.gradientAccumulation": ("gradient_accumulation", 1),
}


class _Inert(Options):
    """Reading a file must neither seed torch nor depend on the environment."""

    def randomSeed(self, random_seed: int) -> Options:
        return self._with(random_seed=random_seed)


class Replay:
    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.options = _Inert._without_environment()
        self.values: dict[str, Any] = {}
        self.origins: dict[str, Origin] = {}
        self.problems: list[Diagnostic] = []
        self._count = 0

    def line(self, text: str, origin: Origin) -> None:
        self.step(lambda: statements.from_line(text, self.options), origin)

    def step(self, parse: Callable[[], Call | None], origin: Origin) -> None:
        self._count += 1
        if self._count > MOST_CALLS:
            raise ConfigError.at(origin, "input-too-large", f"the file holds more than {MOST_CALLS} calls")
        before = self.options.clone()
        try:
            call = parse()
            if call is None:
                return
            if call.path == "Distributed.setEnvVarNames":
                self.values["distributed_env_vars"] = [*call.args, *call.kwargs.values()]
                self.origins["distributed_env_vars"] = origin
                return
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                statements.run(call, self.options)
            self.options.clone().outputMode(OutputMode.All).toDict()
            self._record(call, Settings.of(before), origin)
        except Exception as error:  # a setter given a value of the wrong shape can raise anything
            self.options = before
            rule = getattr(error, "rule", "invalid-value")
            self.problems.append(Diagnostic.at(origin, rule, ERROR, str(error)[:400], fix=_FIXES.get(rule, "")))
            return
        for warning in caught:
            self._warn(origin, "deprecated-setter", str(warning.message), "delete the line")

    def _warn(self, origin: Origin, rule: str, message: str, fix: str) -> None:
        self.problems.append(Diagnostic.at(origin, rule, WARNING, message, fix=fix))

    def _record(self, call: Call, before: Settings, origin: Origin) -> None:
        after = Settings.of(self.options)
        values = recover(after)
        for path, (key, default) in _EXPLICIT.items():
            if path == call.path or key in self.values:
                values.setdefault(key, default)
        if "distributed_env_vars" in self.values:
            values["distributed_env_vars"] = self.values["distributed_env_vars"]
        self.origins.update({key: origin for key, value in values.items() if self.values.get(key) != value})
        self.values = values
        for setting, rule in _CLOBBERED.items():
            old, new = ({**held.poptorch, **held.popart}.get(setting) for held in (before, after))
            lost = [key for key in old if key not in new] if isinstance(old, dict) and isinstance(new, dict) else []
            if lost:
                message = f"{call.path} replaces all of {setting}, so {listed(lost[:8])} from an earlier line is lost"
                self._warn(origin, rule, message, "set all of its keys in one call")
        if (
            "ipu_version" in after.poptorch
            and after.poptorch["connection_type"] < before.poptorch["connection_type"] == NEVER_CONNECT
        ):
            message = "connectionType undoes useOfflineIpuTarget, so real IPUs are taken"
            self._warn(origin, "offline-undone", message, "delete one of the two lines")
        if (
            call.path == "enableSyntheticData"
            and call.args
            and not isinstance(call.args[0], bool)
            and call.args[0] != 2
        ):
            message = "enableSyntheticData takes a bool: any value but 0 means random normal data"
            self._warn(origin, "synthetic-data-is-a-bool", message, "pass True or False")

    def layer(self, keys: Callable[[str], bool] = lambda key: True, prefix: str = "") -> Layer:
        layer = Layer()
        layer.put("tuning", "none", self.origin)
        for key, value in self.values.items():
            if keys(key):
                layer.put_all(read_native({prefix + key: value}, self.origins.get(key, self.origin)))
        layer.report(*self.problems)
        return layer
