"""Replay parsed setter calls on offline options, and note which line gave each value. Nothing is executed."""

from __future__ import annotations

import warnings
from typing import Any, Callable, Iterable, Iterator

from ipuopts.diagnostics import ERROR, WARNING, ConfigError, Diagnostic, Origin
from ipuopts.fixes import Fix, advice
from ipuopts.formats.recovered import recover
from ipuopts.offline import Options, OutputMode, statements
from ipuopts.options import OPTIONS
from ipuopts.sdk.calls import Call
from ipuopts.sdk.settings import LOCATIONS, NEVER_CONNECT, Settings
from ipuopts.sources.layer import Layer
from ipuopts.sources.native import read_native
from ipuopts.wording import listed

MOST_CALLS = 500
_DELETE_THE_LINE = advice("delete the line")
# The maps that a setter replaces whole, each with the rule that reports the keys it loses.
_REPLACED_WHOLE = {
    "convolutionOptions": "conv-options-clobbered",
    "engineOptions": "engine-options-clobbered",
    "patterns": "patterns-clobbered",
    "available_memory_proportion": "memory-proportion-replaced",
    **dict.fromkeys(LOCATIONS, "location-snapshot"),
}
# A default that one of these setters writes out still overrides what a config extends.
_OPTION_OF_SETTER = {
    "deviceIterations": "device_iterations",
    "replicationFactor": "replicas",
    "Training.gradientAccumulation": "gradient_accumulation",
}
_ENV_VARS = "distributed_env_vars"


class _InertOptions(Options):
    """Reading a file must neither seed torch nor depend on the environment."""

    def randomSeed(self, random_seed: int) -> Options:
        return self._with(random_seed=random_seed)


class Replay:
    """The options that the calls so far have made. A call that fails is reported, and changes nothing."""

    def __init__(self, origin: Origin, options: Options) -> None:
        self.origin, self.options = origin, options
        self.values: dict[str, Any] = {}
        """The config values that give `options`, by flat key."""
        self.origins: dict[str, Origin] = {}
        """The call that last changed each value."""
        self.problems: list[Diagnostic] = []
        self._calls = 0

    @classmethod
    def start(cls, origin: Origin) -> Replay:
        """Begin with PopTorch's defaults."""
        return cls(origin, _InertOptions._without_environment())

    def run_line(self, text: str, origin: Origin) -> None:
        """Make the call that `text` spells, as in a call-per-line file."""
        self._run(lambda: statements.from_line(text, self.options), origin)

    def run_setter(self, setter: str, value: object, origin: Origin) -> None:
        """Make the call that an entry of PopTorch's JSON format stands for."""
        self._run(lambda: statements.from_json(setter, value, self.options), origin)

    def layer(self, keys: Iterable[str] | None = None, prefix: str = "") -> Layer:
        """Return the values so far, or only those of `keys`, with `prefix` before each key."""
        layer = Layer()
        layer.put("tuning", "none", self.origin)
        for key in self.values if keys is None else keys:
            layer.put_all(read_native({prefix + key: self.values[key]}, self.origins.get(key, self.origin)))
        layer.report(*self.problems)
        return layer

    def _run(self, parse: Callable[[], Call | None], origin: Origin) -> None:
        self._calls += 1
        if self._calls > MOST_CALLS:
            raise ConfigError.at(origin, "input-too-large", f"the file holds more than {MOST_CALLS} calls")
        before = self.options.clone()
        try:
            call = parse()
            if call is not None:
                self._make(call, Settings.of(before), origin)
        except Exception as error:  # a setter given a value of the wrong shape can raise anything
            self.options = before
            rule = getattr(error, "rule", "invalid-value")
            fix = _DELETE_THE_LINE if rule == "removed-setter" else Fix()
            self.problems.append(Diagnostic.at(origin, rule, ERROR, str(error)[:400], fix=fix))

    def _make(self, call: Call, before: Settings, origin: Origin) -> None:
        if call.path == "Distributed.setEnvVarNames":  # the setter would read the variables at once
            self.values[_ENV_VARS], self.origins[_ENV_VARS] = [*call.args, *call.kwargs.values()], origin
            return
        with warnings.catch_warnings(record=True) as deprecations:
            warnings.simplefilter("always")
            statements.run(call, self.options)
        self.options.clone().outputMode(OutputMode.All).toDict()  # some values are refused only here
        after = Settings.of(self.options)
        self._record(call, after, origin)
        self.problems.extend(_surprises(call, before, after, origin))
        for warning in deprecations:
            message = str(warning.message)
            self.problems.append(Diagnostic.at(origin, "deprecated-setter", WARNING, message, fix=_DELETE_THE_LINE))

    def _record(self, call: Call, after: Settings, origin: Origin) -> None:
        values = recover(after)
        for setter, key in _OPTION_OF_SETTER.items():
            if setter == call.path or key in self.values:
                values.setdefault(key, OPTIONS[key].default)
        if _ENV_VARS in self.values:
            values[_ENV_VARS] = self.values[_ENV_VARS]
        self.origins.update({key: origin for key, value in values.items() if self.values.get(key) != value})
        self.values = values


def _surprises(call: Call, before: Settings, after: Settings, origin: Origin) -> Iterator[Diagnostic]:
    """Warn of a call that PopTorch accepts, but that does something else than it seems to."""
    for setting, rule in _REPLACED_WHOLE.items():
        old, new = ({**held.poptorch, **held.popart}.get(setting) for held in (before, after))
        lost = [key for key in old if key not in new] if isinstance(old, dict) and isinstance(new, dict) else []
        if lost:
            message = f"{call.path} replaces all of {setting}, so {listed(lost[:8])} from an earlier line is lost"
            yield Diagnostic.at(origin, rule, WARNING, message, fix="set all of its keys in one call")

    was_offline, is_offline = (held.poptorch["connection_type"] == NEVER_CONNECT for held in (before, after))
    if "ipu_version" in after.poptorch and was_offline and not is_offline:
        message = "connectionType undoes useOfflineIpuTarget, so real IPUs are taken"
        yield Diagnostic.at(origin, "offline-undone", WARNING, message, fix="delete one of the two lines")

    if call.path == "enableSyntheticData" and call.args and not isinstance(call.args[0], bool) and call.args[0] != 2:
        message = "enableSyntheticData takes a bool: any value but 0 means random normal data"
        yield Diagnostic.at(origin, "synthetic-data-is-a-bool", WARNING, message, fix="pass True or False")
