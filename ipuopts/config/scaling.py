"""Move a config to another number of IPUs at the same global batch."""

from __future__ import annotations

from typing import Any, NamedTuple

from ipuopts.config import Config
from ipuopts.diagnostics import TRAIN, ConfigError, Origin
from ipuopts.options.pipeline import layout_of
from ipuopts.sdk.hardware import SYSTEMS, rounded_up
from ipuopts.wording import counted


class Choice(NamedTuple):
    micro_batch_size: int
    gradient_accumulation: int
    replicas: int

    @property
    def global_batch_size(self) -> int:
        return self.micro_batch_size * self.gradient_accumulation * self.replicas


class Scaling:
    """`choices` keep the micro batch, nearest first. `smaller_micro_batch` keeps the global batch in their place."""

    def __init__(self, source: Config, mode: str, ipus: int) -> None:
        self.source, self.mode, self.ipus = source, mode, ipus
        config = self.config = source.for_mode(mode)
        layout = layout_of(config.given)
        self.knows_layout = layout.key is not None
        each = rounded_up(layout.ipus)
        if ipus != rounded_up(ipus) or ipus < each:
            is_small = ipus < each
            cause = f"one replica needs {each}" if is_small else "systems come in powers of two"
            rule, fix = (
                "system-too-small" if is_small else "ipus-not-power-of-two",
                f"--ipus {max(each, rounded_up(ipus))}",
            )
            raise ConfigError.at(
                Origin("override"), rule, f"{counted(ipus, 'IPU')} will not do: {cause}", "replicas", fix
            )
        replicas, micro, batch = ipus // each, config.micro_batch_size, config.global_batch_size
        self.least = 2 * layout.stages - 1 if config.execution == "pipelined" and mode == TRAIN else 1
        below = batch // (micro * replicas)
        accumulations = {max(self.least, below), max(self.least, below + 1)} if mode == TRAIN else {1}
        self.choices = sorted(
            (Choice(micro, accumulation, replicas) for accumulation in accumulations),
            key=lambda choice: (abs(choice.global_batch_size - batch), choice),
        )
        self.is_exact = mode != TRAIN or self.choices[0].global_batch_size == batch
        smaller = (Choice(size, batch // (size * replicas), replicas) for size in range(min(micro - 1, 4096), 0, -1))
        exact = (c for c in smaller if c.global_batch_size == batch and c.gradient_accumulation >= self.least)
        self.smaller_micro_batch = next(exact, None)

    def describe(self, choice: Choice) -> str:
        drift = choice.global_batch_size / self.config.global_batch_size - 1
        change = f"{abs(drift):.2%} {'larger' if drift > 0 else 'smaller'}" if drift else "the same"
        return (
            f"replicas {choice.replicas} x accumulation {choice.gradient_accumulation} x micro batch "
            f"{choice.micro_batch_size} = global batch {choice.global_batch_size} ({change})"
        )

    def overrides(self) -> dict[str, Any]:
        """Return what turns the config into the nearest choice."""
        choice = self.choices[0]
        changes: dict[str, Any] = {"replicas": choice.replicas, "unset": []}
        if (
            self.mode == TRAIN
            and "gradient_accumulation" not in self.config.given
            and "global_batch_size" in self.config.given
        ):
            changes["global_batch_size"] = choice.global_batch_size
        elif self.mode == TRAIN:
            changes["gradient_accumulation"] = choice.gradient_accumulation
        if self.config.system not in (None, "c600"):
            changes.update({"system": f"pod{self.ipus}"} if f"pod{self.ipus}" in SYSTEMS else {"unset": ["system"]})
        return changes

    def reminders(self) -> list[str]:
        config = self.config
        reminders = [] if self.knows_layout else ["the config gives no layout, so one IPU a replica is assumed"]
        if self.mode != TRAIN or self.choices[0].replicas == config.replicas:
            return reminders
        if not self.is_exact:
            reminders.append("the global batch changes, so the learning rate and its schedule may need retuning")
        if config.enable_optimizer_rts:
            reminders.append("optimizer state is sharded over the replicas, so memory use changes with their number")
        reminders.append(
            "the loss scale and the memory proportions may need retuning, as in Graphcore's own pod configs"
        )
        return reminders
