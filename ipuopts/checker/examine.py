"""Run the rules on one mode of one config, and turn their findings into diagnostics."""

from __future__ import annotations

from ipuopts.checker.effective import Seen, Situation
from ipuopts.checker.rules import CHECKS, every_rule
from ipuopts.checker.rules.rule import RULES
from ipuopts.config.launch import under_launch
from ipuopts.config.planning import plan
from ipuopts.diagnostics import DEFAULT, ERROR, HELD, MODES, NOTE, RAISED, TUNING, WARNING, Diagnostic
from ipuopts.options import OPTIONS, SPELLINGS
from ipuopts.options.pipeline import LAYOUT_KEYS
from ipuopts.sdk.settings import DEFAULTS, Settings
from ipuopts.wording import listed, shown, suggestion

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterator

    from ipuopts.checker.rules.rule import Finding, Rule
    from ipuopts.config import Config

STATIC = Situation(Settings())
_BY_MODE = {mode: [rule for rule in CHECKS if rule.mode in (None, mode)] for mode in MODES}


class Examination:
    """`config` is the mode's own. `excused` holds what a base entry is not faulted for."""

    def __init__(
        self,
        source: Config,
        mode: str,
        situation: Situation = STATIC,
        may_use_poprun: bool = False,
    ) -> None:
        config = self.config = under_launch(_with_held_counts(source, mode, situation), situation.launch)
        self.draft = plan(config, situation.base)
        seen = self.seen = Seen(config, self.draft, situation, may_use_poprun)
        self.excused: list[Diagnostic] = []
        self.diagnostics = list(reading_problems(config))
        if source.mode not in (None, mode):
            self.diagnostics.append(_mode_not_served(source, mode))
            return
        self._unread = {problem.key for problem in self.diagnostics if problem.severity == ERROR}
        for rule in _BY_MODE[mode]:
            if rule.check and (rule.on is None or rule.on in seen.raw):
                for finding in rule.check(seen):
                    if rule.firm or not _is_ignored(rule.id, config):
                        self._add(rule, finding, mode)

    def _add(self, rule: Rule, finding: Finding, mode: str) -> None:
        config, keys = self.config, finding.keys
        layout_unread = self.draft.layout.key in keys and not self._unread.isdisjoint(LAYOUT_KEYS)
        if layout_unread or not self._unread.isdisjoint(keys):
            return  # it would only echo the error about the value that could not be read
        diagnostic = self._diagnostic(rule, finding, mode)
        if keys and diagnostic.severity != NOTE and not rule.firm and config.origin(keys[0]) == DEFAULT:
            if keys[0] in config._layer.stated_elsewhere:
                self.seen.lacking.add(keys[0])
                return
            if "extends" in self._unread:
                return
            if config._is_base and keys[0] in OPTIONS and not self._is_held(keys[0]):
                self.excused.append(diagnostic)
                return
        self.diagnostics.append(diagnostic)

    def _is_held(self, key: str) -> bool:
        base, setting = self.seen.situation.base, OPTIONS[key].sets
        return setting is not None and base.own.get(setting, base.popart.get(setting)) != DEFAULTS.get(setting)

    def _diagnostic(self, rule: Rule, finding: Finding, mode: str) -> Diagnostic:
        config, keys = self.config, finding.keys
        severity = finding.severity or rule.severity
        origins = {key: config.origin(key) for key in keys}
        in_files = [key for key in keys if origins[key].file]
        # Point at the user's own file where it is involved, since a preset is not theirs to change.
        placed = next((key for key in in_files if origins[key].label != "preset"), in_files[0] if in_files else None)
        place = origins[placed] if placed else config._place
        is_typed = any(origin not in (DEFAULT, TUNING) for origin in origins.values())
        if not placed and (severity == NOTE or is_typed):
            place = place.replace(line=None, column=None)
        details = []
        for key, origin in origins.items():
            is_evident = key == placed or (origin == DEFAULT and (key != keys[0] or self.seen.situation.by_hand))
            if not is_evident and (severity != NOTE or origin.file):
                value = config.given.get(key)
                stated = "is not set" if origin == DEFAULT else f"comes from {origin}"
                details.append(f"{origin.spelling or key}{'' if value is None else ': ' + shown(value)} {stated}")
        fixes = tuple([self._as_spelled(fix) for fix in finding.fixes])
        main = keys[0] if keys else None
        where = place.file, place.line, place.column
        return Diagnostic(rule.id, severity, finding.message, main, *where, config.name, mode, tuple(details), fixes)

    def _as_spelled(self, fix: str) -> str:
        """Name an option as the user did, since a second spelling beside it would be a conflict."""
        key, colon, rest = fix.partition(": ")
        spelling = self.config.origin(key).spelling if colon and key in OPTIONS else None
        alias = SPELLINGS.get(spelling or "", (None, None))[1]
        return f"{alias.name}: {rest}" if alias and not alias.convert else fix


def _with_held_counts(source: Config, mode: str, situation: Situation) -> Config:
    """Return the mode's config, with the counts that the options already hold wherever it gives none."""
    config = source.for_mode(mode)
    if not situation.has_foreign_values:
        return config
    layer, own = config._edit(), situation.base.own
    processes = situation.launch.processes if situation.launch.launcher else own["num_distributed_processes"]
    held = {"replicas": own["replication_factor"], "device_iterations": own["device_iterations"]}
    if "global_batch_size" not in layer.values:
        held["gradient_accumulation"] = own["gradient_accumulation"]
    for key, count in held.items():
        if all(type(number) is int and 0 < number < 2**31 for number in (count, processes)) and count > 1:
            is_only_raised = layer.origins.get(key) == RAISED and key not in source.given and count >= layer.values[key]
            if key not in layer.values or is_only_raised:
                layer.put(key, count * processes if key == "replicas" else count, HELD)
    return config._with(layer)


def _is_ignored(rule: str, config: Config) -> bool:
    return rule in config.ignore or "all" in config.ignore


def reading_problems(config: Config) -> Iterator[Diagnostic]:
    """Yield what the readers found, less what `ignore` may silence, and what is wrong with `ignore` itself."""
    for problem in config.diagnostics:
        is_unreadable = problem.severity == ERROR and problem.rule != "unknown-key-typo"
        if is_unreadable or not _is_ignored(problem.rule, config):
            yield problem.replace(config=config.name)
    for name in [name for name in config.ignore if name != "all" and name not in RULES][:20]:
        from ipuopts.checker.rules.unchecked import NEEDS, PREVENTED

        known = [*every_rule(), *NEEDS, *PREVENTED]
        if name not in known:
            message = f"ignore names {shown(name)}, which is no rule{suggestion(name, known)}"
            problem = Diagnostic.at(config.origin("ignore"), "unknown-rule", WARNING, message, "ignore")
            yield problem.replace(config=config.name)


def unknown_keys(*configs: Config) -> list[Diagnostic]:
    """Return one note that lists the application's own keys, if there are any."""
    keys = {
        key: origin
        for config in configs
        if not _is_ignored("unknown-keys", config)
        for key, (_, origin) in config._layer.extra.items()
    }
    if not keys:
        return []
    names = [shown(key) for key in list(keys)[:200]] + [f"{len(keys) - 200} more"] * (len(keys) > 200)
    place = configs[0]._place.replace(line=None, column=None)
    note = Diagnostic.at(place, "unknown-keys", NOTE, f"passed through to the application: {listed(names)}")
    return [note.replace(config=configs[0].name if len(configs) == 1 else None)]


def _mode_not_served(config: Config, mode: str) -> Diagnostic:
    message = f"mode: {config.mode} restricts this config, so it does not serve {mode}"
    fix = "remove mode, or override it with unset: [mode]"
    problem = Diagnostic.at(config.origin("mode"), "mode-not-served", ERROR, message, "mode", fix)
    return problem.replace(config=config.name, mode=mode)
