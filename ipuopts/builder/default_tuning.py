"""The default tuning changes what a script gets back. Whoever did not choose it is told, once."""

from __future__ import annotations

from ipuopts.builder.reporting import warn
from ipuopts.config import Config
from ipuopts.diagnostics import TUNING
from ipuopts.wording import listed

_EFFECTS = {
    "save_optimizer_state": "checkpoints will lack the optimizer's state, such as momentum",
    "output_mode": "each step will return its outputs summed over all its batches",
}
has_warned = False  # once in a process is enough, wherever the call comes from


def warn_of_default_tuning(config: Config) -> None:
    """`config` is one mode's, and does not state `tuning`."""
    global has_warned
    effects = [effect for key, effect in _EFFECTS.items() if config.origin(key) == TUNING]
    if effects and not has_warned:
        has_warned = True
        warn(
            f"the config does not state its tuning, so it follows Graphcore's CNN application: {listed(effects)}. "
            "Add tuning: standard to keep PopTorch's own behaviour there, or tuning: reference to keep this one"
        )
