"""What was noticed while a config was read, and what `ignore` makes of it."""

from __future__ import annotations

from typing import Iterator

from ipuopts.config import Config
from ipuopts.config.internal import application_entries, start_of
from ipuopts.diagnostics import ERROR, NOTE, WARNING, Diagnostic
from ipuopts.rules import every_rule
from ipuopts.rules.rule import RULES
from ipuopts.rules.unchecked import NEEDS
from ipuopts.wording import listed, shown, suggestion

_MOST_UNKNOWN_RULES = 20
_MOST_KEYS_LISTED = 200


def is_ignored(rule: str, config: Config) -> bool:
    return rule in config.ignore or "all" in config.ignore


def reading_problems(config: Config) -> Iterator[Diagnostic]:
    """Yield what the readers found, less what `ignore` may silence, and what is wrong with `ignore` itself."""
    for problem in config.diagnostics:
        is_unreadable = problem.severity == ERROR and problem.rule != "unknown-key-typo"
        if is_unreadable or not is_ignored(problem.rule, config):
            yield problem.replace(config=config.name)
    for name in [name for name in config.ignore if name != "all" and name not in RULES][:_MOST_UNKNOWN_RULES]:
        known = [*every_rule(), *NEEDS]
        if name not in known:
            message = f"ignore names {shown(name)}, which is no rule{suggestion(name, known)}"
            problem = Diagnostic.at(config.origin("ignore"), "unknown-rule", WARNING, message, "ignore")
            yield problem.replace(config=config.name)


def unknown_keys(*configs: Config) -> list[Diagnostic]:
    """Return one note that lists the application's own keys, if there are any."""
    reported = [config for config in configs if not is_ignored("unknown-keys", config)]
    keys = list(dict.fromkeys(key for config in reported for key in application_entries(config)))
    if not keys:
        return []
    names = [shown(key) for key in keys[:_MOST_KEYS_LISTED]]
    if len(keys) > _MOST_KEYS_LISTED:
        names.append(f"{len(keys) - _MOST_KEYS_LISTED} more")
    place = start_of(configs[0]).replace(line=None, column=None)
    note = Diagnostic.at(place, "unknown-keys", NOTE, f"passed through to the application: {listed(names)}")
    return [note.replace(config=configs[0].name if len(configs) == 1 else None)]
