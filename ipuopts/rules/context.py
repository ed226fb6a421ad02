"""What a check knows beyond the config itself."""

from __future__ import annotations

from typing import Mapping, NamedTuple

from ipuopts.config.launch import ALONE, Launch
from ipuopts.sdk.settings import DEFAULTS, POPART_DEFAULTS, Settings
from ipuopts.values import FrozenMap


class CheckContext(NamedTuple):
    """Where a check happens. The defaults describe a lone process with new options and a clean environment."""

    base: Settings = Settings()
    """What the options hold before the config is applied to them."""
    environment: Mapping[str, str] = FrozenMap()
    """The SDK's environment variables that are set."""
    launch: Launch = ALONE
    installed_sdk: str | None = None
    """The release of the PopTorch that the options are built on, such as "3.4"."""
    by_hand: bool = False
    """Whether `base` is what is being checked, and the config only adds facts about it."""
    assumes_poprun: bool = False
    """Whether a job that is too large for one process is taken to be launched by PopRun."""
    wants_notes: bool = True
    """False for a build whose notes would go to a logger that is off."""

    def holds_untyped_values(self) -> bool:
        """A config's values are typed as they are read. Those that the options already hold are not."""
        return self.by_hand or self.base.poptorch != DEFAULTS or self.base.popart != POPART_DEFAULTS


# A check of the config alone, which may run on any machine and under any launcher.
STATIC = CheckContext(assumes_poprun=True)
