"""Find out before a compile, and without writing anything, whether its executable can be cached."""

from __future__ import annotations

import os

from ipuopts.config import Config
from ipuopts.diagnostics import WARNING, Diagnostic
from ipuopts.options.schema.plan import Plan
from ipuopts.rules.run import is_ignored
from ipuopts.wording import shown

_RULE = "cache-not-writable"


def unwritable_cache(config: Config, plan: Plan) -> list[Diagnostic]:
    """Return a warning if the config names a cache folder that this process can neither write to nor make."""
    key, folder = plan.popart_written.get("cachePath"), plan.settings.popart.get("cachePath")
    if not key or not folder or not plan.settings.popart.get("enableEngineCaching") or is_ignored(_RULE, config):
        return []
    obstacle = _obstacle(folder)
    if obstacle is None:
        return []
    message = f"{key}: {shown(folder)} cannot be written, since {obstacle}; a new executable cannot be cached"
    found = Diagnostic.at(config.origin(key), _RULE, WARNING, message, key, "name a folder that can be written")
    return [found.replace(config=config.name)]


def _obstacle(folder: str) -> str | None:
    nearest = os.path.normpath(folder)
    while not os.path.lexists(nearest) and nearest != os.curdir:
        nearest = os.path.dirname(nearest) or os.curdir
    if not os.path.isdir(nearest):
        return f"{shown(nearest)} is not a folder"
    if not os.access(nearest, os.W_OK | os.X_OK):
        return f"the folder {shown(nearest)} is read-only for this user"
    return None
