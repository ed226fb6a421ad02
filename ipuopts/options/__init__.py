"""Every option, collected from the modules that declare them.

A module's docstring is its topic. Its `add_to_plan` writes the settings that need more than `sets=`, and its `recover`
reads them back, taking out of `left` the PopART keys that it has accounted for.
"""

from __future__ import annotations

from ipuopts.options import batch, device, facts, maps, memory, meta, optimizer, pipeline, precision, session
from ipuopts.options.schema.option import Alias, Option

OPTIONS: dict[str, Option] = {}
SPELLINGS: dict[str, tuple[Option, Alias | None]] = {}

for _module in (batch, pipeline, precision, memory, device, session, maps, optimizer, facts, meta):
    for _name, _option in vars(_module).items():
        if isinstance(_option, Option):
            _option.name, _option.topic = _name, _module.__doc__ or _module.__name__
            OPTIONS[_name] = _option
            SPELLINGS[_name] = (_option, None)
            SPELLINGS.update({alias.name: (_option, alias) for alias in _option.aliases})

# Raw maps come last, so that they win over named options, and take what no other module recovers.
PLANNERS = (
    batch.add_to_plan,
    pipeline.add_to_plan,
    precision.add_to_plan,
    memory.add_to_plan,
    device.add_to_plan,
    session.add_to_plan,
    maps.add_to_plan,
)
RECOVERERS = (
    device.recover,
    batch.recover,
    pipeline.recover,
    precision.recover,
    memory.recover,
    session.recover,
    maps.recover,
)


def option_of(key: str) -> Option:
    """Return the option that a stored key, such as `inference.popart.outlineThreshold`, belongs to."""
    head, _, rest = key.partition(".")
    return option_of(rest) if head == "inference" and rest else OPTIONS[head]
