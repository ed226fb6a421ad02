"""Write the steps of fixes into the files of their configs.

A value is changed where it stands only if that is in the config's own entry. One that it inherits is overridden in
the entry, so that a shared base never changes for the sake of one of its users.
"""

from __future__ import annotations

import functools
from typing import Callable, Iterator, Mapping, NamedTuple, cast

from ipuopts.config import Config
from ipuopts.config.internal import start_of
from ipuopts.config.translating import sections_in
from ipuopts.diagnostics import Diagnostic, Origin
from ipuopts.fix import line_edits
from ipuopts.fix.file_text import Position, TextEdit
from ipuopts.fix.spans import Located, Node, members_at, parse_spans
from ipuopts.fix.workspace import Workspace, position_of
from ipuopts.fix.yaml_edits import YamlText
from ipuopts.fixes import RemoveKey, RenameKey, SetKey, Step, UnsetKeys
from ipuopts.options.names import canonical_key
from ipuopts.options.optimizer import KEYS as OPTIMIZER_KEYS
from ipuopts.options.schema.nodes import NULLS
from ipuopts.sources.layer import covers
from ipuopts.sources.native import read_native
from ipuopts.sources.text import read_text
from ipuopts.sources.yaml_tree import json_as_yaml

Alternatives = Iterator["list[TextEdit]"]


class Task(NamedTuple):
    """Steps to write into one config."""

    steps: tuple[Step, ...]
    problem: Diagnostic | None = None
    """What a reader found, if the steps are for that. Its value is in no config, so its position says where to edit."""


class Interference(Exception):
    """Something went wrong among edits that were made together, and it is not clear which is to blame."""


class _Change(NamedTuple):
    """One edit that a step needs. Only reading the file again tells which of the alternatives makes it."""

    text: _Text | None
    alternatives: Callable[[_Text], Alternatives]
    holds: Callable[[Workspace], bool]


def write_all(workspace: Workspace, tasks: Mapping[str, Task]) -> tuple[Workspace, set[str]]:
    """Write the tasks, which are by config. Return the result, and the configs for which no edit would do.

    All take each step together, so the files are read a few times however many configs there are. No config among
    them may build on another.
    """
    draft = _Draft(workspace)
    writing = {name: _changes(draft, name, task) for name, task in tasks.items()}
    while changes := {name: change for name, more in writing.items() if (change := next(more, None))}:
        draft.workspace, failed = _made(draft.workspace, changes)
        if failed:  # their earlier steps must go too
            result, others = write_all(workspace, {name: task for name, task in tasks.items() if name not in failed})
            return result, failed | others
    return draft.workspace, set()


def _made(workspace: Workspace, changes: Mapping[str, _Change]) -> tuple[Workspace, set[str]]:
    untried = {name: change.alternatives(change.text) if change.text else iter(()) for name, change in changes.items()}
    chosen: dict[str, list[TextEdit]] = {}
    result, rejected = workspace, list(changes)
    while rejected:
        chosen.update({name: next(untried[name], []) for name in rejected})
        chosen = {name: edits for name, edits in chosen.items() if edits}
        by_file: dict[str, list[TextEdit]] = {}
        for name, edits in chosen.items():
            by_file.setdefault(cast(_Text, changes[name].text).real_path, []).extend(edits)
        result = workspace.with_edits(by_file)
        is_readable = result.configs.keys() == workspace.configs.keys()
        if not is_readable and len(chosen) > 1:
            raise Interference
        rejected = [name for name in chosen if not (is_readable and _is_made(changes[name], name, workspace, result))]
    return result, changes.keys() - chosen.keys()


def _is_made(change: _Change, name: str, before: Workspace, after: Workspace) -> bool:
    return after.configs[name].badness[0] <= before.configs[name].badness[0] and change.holds(after)


class _Draft:
    """The workspace as it stands between two steps."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._parsed = functools.lru_cache(maxsize=None)(_parsed)

    def config(self, name: str) -> Config:
        return self.workspace.configs[name].config

    def text(self, path: str | None) -> _Text | None:
        """Return None for a file that may not be edited."""
        data = self.workspace.content_of(path)
        return None if path is None or data is None else self._parsed(self.workspace.real_path(path), data)

    def text_of(self, name: str) -> _Text | None:
        return self.text(start_of(self.config(name)).file)


def _changes(draft: _Draft, name: str, task: Task) -> Iterator[_Change]:
    """Yield each change once the one before it is in the draft."""
    for step in task.steps:
        if task.problem is not None:
            yield _at_problem(draft, name, step, task.problem)
        elif isinstance(step, SetKey):
            yield _setting(draft, name, step)
        elif isinstance(step, RenameKey):
            yield _renaming(draft, name, step)
        elif isinstance(step, RemoveKey):
            yield from _removals(draft, name, (step.key,), from_parents=False)
        elif isinstance(step, UnsetKeys):
            yield from _removals(draft, name, step.keys, from_parents=True)


def _at_problem(draft: _Draft, name: str, step: Step, problem: Diagnostic) -> _Change:
    before = draft.workspace.configs[name]
    # Other edits may have moved it since it was found.
    now = next((one for one in before.config.diagnostics if one.message == problem.message), problem)
    at = position_of(now)

    def alternatives(text: _Text) -> Alternatives:
        if isinstance(step, SetKey):
            return text.replacements(at, step.value, whole_pair=True)
        if isinstance(step, RenameKey):
            return line_edits.renaming(text.line(at), at, step.old, step.new)
        return text.deletions(at)

    text = draft.text(now.file) if now.line else None
    return _Change(text, alternatives, lambda after: after.configs[name].badness < before.badness)


def _giving(name: str, wanted: Mapping[str, object]) -> Callable[[Workspace], bool]:
    return lambda after: wanted.items() <= after.configs[name].config.given.items()


def _setting(draft: _Draft, name: str, step: SetKey) -> _Change:
    wanted = read_native({step.key: step.value}, Origin("override")).values
    alternatives = functools.partial(_settings, draft.workspace, draft.config(name), step=step)
    return _Change(draft.text_of(name), alternatives, _giving(name, wanted))


def _renaming(draft: _Draft, name: str, step: RenameKey) -> _Change:
    config = draft.config(name)
    old_keys = [key for key in config.given if key.endswith(step.old)]
    wanted = {key[: -len(step.old)] + step.new: config.given[key] for key in old_keys}
    places = list(filter(None, (_own_position(draft.workspace, config, key) for key in old_keys)))

    def alternatives(text: _Text) -> Alternatives:
        return (edits for at in places for edits in line_edits.renaming(text.line(at), at, step.old, step.new))

    return _Change(draft.text_of(name), alternatives, _giving(name, wanted))


def _removals(draft: _Draft, name: str, keys: tuple[str, ...], from_parents: bool) -> Iterator[_Change]:
    """Delete the keys from the entry, and `unset` those that the config then still gets from elsewhere."""
    for key in keys:
        for given in [given for given in draft.config(name).given if covers(key, given)]:
            at = _own_position(draft.workspace, draft.config(name), given)
            if at is not None:
                yield _deletion(draft, name, key, given, at)
    left = [key for key in keys if from_parents or any(covers(key, given) for given in draft.config(name).given)]
    if left:
        yield _unsetting(draft, name, left)


def _deletion(draft: _Draft, name: str, key: str, given: str, at: Position) -> _Change:
    config = draft.config(name)
    keeps_others = _giving(name, {other: value for other, value in config.given.items() if not covers(key, other)})

    def holds(after: Workspace) -> bool:
        changed = after.configs[name].config
        return (given not in changed.given or _own_position(after, changed, given) is None) and keeps_others(after)

    return _Change(draft.text_of(name), lambda text: text.deletions(at, position_of(start_of(config))), holds)


def _unsetting(draft: _Draft, name: str, keys: list[str]) -> _Change:
    workspace, config = draft.workspace, draft.config(name)

    def alternatives(text: _Text) -> Alternatives:
        at = _own_position(workspace, config, "unset")
        written = text.pairs_at(at)[-1].member.value if at and text.documents else None
        names = [item.text for _, item in written.members] or written.text.replace(",", " ").split() if written else []
        return _settings(workspace, config, text, SetKey("unset", names + keys))

    def holds(after: Workspace) -> bool:
        changed = after.configs[name].config
        return set(keys) <= set(changed.unset) and not any(
            covers(key, given) for key in keys for given in changed.given
        )

    return _Change(draft.text_of(name), alternatives, holds)


class _Text(NamedTuple):
    """One file, and the ways to edit it. TOML and setter calls have no `documents`."""

    real_path: str
    lines: list[str]
    documents: list[YamlText]

    def document_at(self, at: Position) -> YamlText:
        return next((one for one in self.documents if at <= one.root.end), self.documents[-1])

    def line(self, at: Position) -> str:
        return self.lines[at.line - 1]

    def pairs_at(self, at: Position) -> list[Located]:
        """Return the members that hold a position, down to the innermost `key: value`."""
        path = members_at(self.document_at(at).root, at) if self.documents else []
        while path and path[-1].member.key is None:
            path.pop()
        return path

    def replacements(self, at: Position, value: object, whole_pair: bool = False) -> Alternatives:
        if self.documents:
            nodes = [located.member.value for located in self.pairs_at(at)]
            for node in nodes[-1:] if whole_pair else [node for node in nodes if node.start == at][:1]:
                yield self.document_at(at).replace(node, value)
                if isinstance(value, bool):  # an alias such as state_onchip means the opposite
                    yield self.document_at(at).replace(node, not value)
        yield from line_edits.replacements(self.line(at), at, value)

    def deletions(self, at: Position, inside: Position | None = None) -> Alternatives:
        """`inside` is the start of an entry that must stay, even if it is left empty."""
        if not self.documents:
            yield line_edits.deletion(self.line(at), at)
            return
        path = members_at(self.document_at(at).root, at)
        path = [located for located in path if inside is None or located.container.start >= inside]
        # The innermost member may be an item of the value, or the call that gives it.
        for depth in range(len(path), 0, -1):
            yield self.document_at(at).delete(path[:depth])


def _parsed(real_path: str, data: bytes) -> _Text | None:
    text = read_text(real_path, lambda _: data)
    if any(mark in text for mark in "\x85\u2028\u2029"):  # only YAML ends a line there, so positions would be off
        return None
    lines = text.split("\n")
    return _Text(real_path, lines, [YamlText(lines, root) for root in parse_spans(json_as_yaml(text))])


def _own_position(workspace: Workspace, config: Config, key: str) -> Position | None:
    """Return where a key's value stands, if that is in the config's own entry."""
    origin = config.origin(key)
    is_own = origin.line is not None and workspace.entry_at(origin) == workspace.entry_at(start_of(config))
    return position_of(origin) if is_own else None


def _settings(workspace: Workspace, config: Config, text: _Text, step: SetKey) -> Alternatives:
    at = _own_position(workspace, config, step.key)
    if at is not None:
        yield from text.replacements(at, step.value)
    elif workspace.is_ours_alone(config):
        yield from _additions(workspace, config, text, step.spelling or step.key, step.value)


def _additions(workspace: Workspace, config: Config, text: _Text, key: str, value: object) -> Alternatives:
    """Yield ways to add a key: to the config's IPU section, beside its own options, or else to its entry."""
    own = [_own_position(workspace, config, name) for name in config.given if "." not in name]
    neighbours = sorted(filter(None, own), reverse=True)
    if not text.documents:
        for at in neighbours:
            yield from line_edits.toml_additions(text.line(at), at, key, value)
        return
    start = position_of(start_of(config))
    root = text.document_at(start).root
    nodes = [root, *(located.member.value for located in members_at(root, start))]
    entry = next((node for node in nodes if node.start == start), root)
    # The script may hand over only that section, and would then never see a key beside it.
    paths = [] if key in OPTIMIZER_KEYS else list(sections_in(config.extra))[:1]
    sections = [node for path in paths for node, rest in _places_for(entry, f"{path}.") if not rest]
    if paths and not sections and _is_composed(entry):
        outermost, *inner = paths[0].split(".")
        nested = functools.reduce(lambda inside, name: {name: inside}, reversed(inner), {key: value})
        yield text.document_at(start).add(entry, outermost, nested)
    beside = [located.container for at in neighbours for located in text.pairs_at(at)[-1:]]
    for container in {node.start: node for node in (*sections, *beside, entry)}.values():
        document = text.document_at(container.start)
        for target, rest in _places_for(container, key):
            left_empty = [
                old for name, old in target.members if name and canonical_key(name.text) == canonical_key(rest)
            ]
            yield from (document.replace(old, value) for old in left_empty if old.text in NULLS and not old.members)
            yield document.add(target, rest, value)


def _is_composed(entry: Node) -> bool:
    """Hydra merges a section into the one that is inherited, where YAML's `<<` would replace it."""
    return any(name and name.text == "defaults" and value.kind == "list" for name, value in entry.members)


def _places_for(container: Node, key: str) -> Iterator[tuple[Node, str]]:
    """Yield each map that a dotted key can go into, with the rest of the key. The deepest comes first."""
    for name, value in container.members:
        if name and value.kind in ("map", "alias") and key.startswith(name.text + "."):
            yield from _places_for(value, key[len(name.text) + 1 :])
    yield container, key
