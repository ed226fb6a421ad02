"""The rules on options. A module's docstring is its topic."""

from __future__ import annotations

# Importing a topic registers its rules, and findings come in this order.
# isort: off
from ipuopts.rules import (  # noqa: F401
    batching,
    host_io,
    forced_flags,
    devices,
    targets,
    distributed,
    environment,
    execution,
    phases,
    maps,
    memory,
    locations,
    numerics,
    optimizer,
    raw_keys,
    recomputation,
    scheduling,
    session,
    reading,
)

# isort: on
