"""Move a config to another number of IPUs at the same global batch."""

from __future__ import annotations

from typing import Any, Mapping, NamedTuple

from ipuopts.config import Config
from ipuopts.config.loading import Loader
from ipuopts.diagnostics import TRAIN, ConfigError, Mode, Origin
from ipuopts.options.names import canonical_key
from ipuopts.options.pipeline import layout_of
from ipuopts.sdk.hardware import SYSTEMS, rounded_up
from ipuopts.sdk.layout import least_accumulation
from ipuopts.sources.text import ReadBytes
from ipuopts.wording import counted

_LARGEST_MICRO_BATCH_TRIED = 4096


class Choice(NamedTuple):
    """One way to make up a global batch."""

    micro_batch_size: int
    gradient_accumulation: int
    replicas: int

    @property
    def global_batch_size(self) -> int:
        return self.micro_batch_size * self.gradient_accumulation * self.replicas


class Scaling(NamedTuple):
    """The ways to run one mode of a config on another number of IPUs."""

    config: Config
    """The config as that mode uses it."""
    ipus: int
    least_accumulation: int
    choices: list[Choice]
    """Those that keep the micro batch, nearest to the global batch first."""

    @property
    def training(self) -> bool:
        return self.config.mode == TRAIN

    @property
    def is_exact(self) -> bool:
        """Whether the nearest choice keeps the global batch. Inference has none to keep."""
        return not self.training or self.choices[0].global_batch_size == self.config.global_batch_size

    @property
    def smaller_micro_batch(self) -> Choice | None:
        """The choice with the largest smaller micro batch that keeps the global batch, if there is one."""
        batch, replicas = self.config.global_batch_size, self.choices[0].replicas
        for size in range(min(self.config.micro_batch_size - 1, _LARGEST_MICRO_BATCH_TRIED), 0, -1):
            choice = Choice(size, batch // (size * replicas), replicas)
            if choice.global_batch_size == batch and choice.gradient_accumulation >= self.least_accumulation:
                return choice
        return None

    def refusal(self) -> str:
        """Say that no choice keeps the global batch."""
        message = f"a global batch of {self.config.global_batch_size} cannot be kept on {self.ipus} IPUs"
        if self.least_accumulation > 1:
            message += f", where the pipeline needs accumulation of at least {self.least_accumulation}"
        return message

    def describe(self, choice: Choice) -> str:
        drift = choice.global_batch_size / self.config.global_batch_size - 1
        direction = "larger" if drift > 0 else "smaller"
        change = f"{abs(drift):.2%} {direction}" if drift else "the same"
        return (
            f"replicas {choice.replicas} x accumulation {choice.gradient_accumulation} x micro batch "
            f"{choice.micro_batch_size} = global batch {choice.global_batch_size} ({change})"
        )

    def overrides(self) -> dict[str, Any]:
        """Return what turns the config into the nearest choice."""
        choice = self.choices[0]
        changes: dict[str, Any] = {"replicas": choice.replicas, "unset": []}
        if (
            self.training
            and "gradient_accumulation" not in self.config.given
            and "global_batch_size" in self.config.given
        ):
            changes["global_batch_size"] = choice.global_batch_size
        elif self.training:
            changes["gradient_accumulation"] = choice.gradient_accumulation
        if self.config.system not in (None, "c600"):
            changes.update({"system": f"pod{self.ipus}"} if f"pod{self.ipus}" in SYSTEMS else {"unset": ["system"]})
        return changes

    def reminders(self) -> list[str]:
        config = self.config
        reminders = []
        if layout_of(config.given).key is None:
            reminders.append("the config gives no layout, so one IPU a replica is assumed")
        if not self.training or self.choices[0].replicas == config.replicas:
            return reminders
        if not self.is_exact:
            reminders.append("the global batch changes, so the learning rate and its schedule may need retuning")
        if config.enable_optimizer_rts:
            reminders.append("optimizer state is sharded over the replicas, so memory use changes with their number")
        reminders.append(
            "the loss scale and the memory proportions may need retuning, as in Graphcore's own pod configs"
        )
        return reminders


def scaling_to(source: Config, mode: Mode, ipus: int) -> Scaling:
    """Work out the choices. Raises `ConfigError` if no replica count fills that many IPUs."""
    config = source.for_mode(mode)
    layout = layout_of(config.given)
    replicas, micro, batch = (
        _replicas_on(ipus, rounded_up(layout.ipus)),
        config.micro_batch_size,
        config.global_batch_size,
    )
    least = least_accumulation(layout.stages) if config.execution == "pipelined" and mode == TRAIN else 1
    below = batch // (micro * replicas)
    accumulations = {max(least, below), max(least, below + 1)} if mode == TRAIN else {1}
    choices = [Choice(micro, accumulation, replicas) for accumulation in accumulations]
    choices.sort(key=lambda choice: (abs(choice.global_batch_size - batch), choice))
    return Scaling(config, ipus, least, choices)


def scaled_config(
    scaling: Scaling,
    config: Config,
    source: object,
    overrides: Mapping[str, Any],
    mode: Mode | None,
    read_bytes: ReadBytes,
) -> Config:
    """Return the nearest choice as a config. `config` is what `source` gave under `overrides`, for `mode`."""
    changes = scaling.overrides()
    # The source is read again, since a dialect's values can depend on the replicas.
    others = {key: value for key, value in overrides.items() if canonical_key(key) != "replicas"}
    reread = Loader({**others, "replicas": changes["replicas"]}, mode, read_bytes).load(source)
    if scaling.training:
        changes["inference.replicas"] = config.inference.get("replicas")
    return Loader(changes).load(reread)


def _replicas_on(ipus: int, ipus_per_replica: int) -> int:
    if ipus < ipus_per_replica:
        rule, cause = "system-too-small", f"one replica needs {ipus_per_replica}"
    elif ipus != rounded_up(ipus):
        rule, cause = "ipus-not-power-of-two", "systems come in powers of two"
    else:
        return ipus // ipus_per_replica
    fix = f"--ipus {max(ipus_per_replica, rounded_up(ipus))}"
    raise ConfigError.at(Origin("override"), rule, f"{counted(ipus, 'IPU')} will not do: {cause}", "replicas", fix)
