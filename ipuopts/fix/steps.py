"""Write one step of a fix into the file of one config.

A value is changed where it stands only if that is in the config's own entry. One that it inherits is overridden in
the entry, so that a shared base never changes for the sake of one of its users.
"""

from __future__ import annotations

from typing import Iterator, NamedTuple

from ipuopts.config import Config
from ipuopts.config.internal import start_of
from ipuopts.diagnostics import Diagnostic, Origin
from ipuopts.fix import line_edits
from ipuopts.fix.file_text import Position, TextEdit, edited
from ipuopts.fix.spans import Located, Node, members_at, parse_spans
from ipuopts.fix.workspace import Workspace
from ipuopts.fix.yaml_edits import YamlText
from ipuopts.fixes import RemoveKey, RenameKey, SetKey, Step, UnsetKeys
from ipuopts.options.names import canonical_key
from ipuopts.options.schema.nodes import NULLS
from ipuopts.sources.layer import covers
from ipuopts.sources.native import read_native
from ipuopts.sources.text import read_text
from ipuopts.sources.yaml_tree import json_as_yaml

Alternatives = Iterator["list[TextEdit]"]


def write_step(workspace: Workspace, name: str, step: Step) -> Workspace | None:
    """Return the workspace with the step written into the config `name`, or None if no edit does that."""
    config = workspace.configs()[name].config
    if isinstance(step, UnsetKeys):
        return _write_removals(workspace, name, step.keys, from_parents=True)
    if isinstance(step, RemoveKey):
        return _write_removals(workspace, name, (step.key,), from_parents=False)
    text = _text_of(workspace, start_of(config).file)
    if text is None:
        return None
    if isinstance(step, SetKey):
        wanted = read_native({step.key: step.value}, Origin("override")).values
        alternatives = _settings(workspace, config, text, step)
    elif isinstance(step, RenameKey):
        old_keys = [key for key in config.given if key.endswith(step.old)]
        wanted = {key[: -len(step.old)] + step.new: config.given[key] for key in old_keys}
        places = filter(None, (_own_position(workspace, config, key) for key in old_keys))
        alternatives = (edits for at in places for edits in line_edits.renaming(text.line(at), at, step.old, step.new))
    else:
        return None
    for result, changed in _results(workspace, name, text, alternatives):
        if wanted.items() <= changed.given.items():
            return result
    return None


def write_step_at(workspace: Workspace, name: str, step: Step, problem: Diagnostic) -> Workspace | None:
    """Do the same for what a reader found. Its value is in no config, so the problem's position says where to edit."""
    text = _text_of(workspace, problem.file)
    if text is None or problem.line is None:
        return None
    at = Position(problem.line, problem.column or 1)
    if isinstance(step, SetKey):
        alternatives = text.replacements(at, step.value, whole_pair=True)
    elif isinstance(step, RenameKey):
        alternatives = line_edits.renaming(text.line(at), at, step.old, step.new)
    else:
        alternatives = text.deletions(at)
    before = workspace.configs()[name].badness
    results = (result for result, _ in _results(workspace, name, text, alternatives))
    return next((result for result in results if result.configs()[name].badness < before), None)


class _Text(NamedTuple):
    """One file, and the ways to edit it. `yaml` is None for TOML and for setter calls."""

    path: str
    data: bytes
    lines: list[str]
    yaml: YamlText | None

    def line(self, at: Position) -> str:
        return self.lines[at.line - 1]

    def pairs_at(self, at: Position) -> list[Located]:
        """Return the members that hold a position, down to the innermost `key: value`."""
        path = members_at(self.yaml.root, at) if self.yaml else []
        while path and path[-1].member.key is None:
            path.pop()
        return path

    def replacements(self, at: Position, value: object, whole_pair: bool = False) -> Alternatives:
        if self.yaml:
            nodes = [located.member.value for located in self.pairs_at(at)]
            for node in nodes[-1:] if whole_pair else [node for node in nodes if node.start == at][:1]:
                yield self.yaml.replace(node, value)
                if isinstance(value, bool):  # an alias such as state_onchip means the opposite
                    yield self.yaml.replace(node, not value)
        yield from line_edits.replacements(self.line(at), at, value)

    def deletions(self, at: Position, inside: Position | None = None) -> Alternatives:
        """`inside` is the start of an entry that must stay, even if it is left empty."""
        if self.yaml is None:
            yield line_edits.deletion(self.line(at), at)
            return
        path = members_at(self.yaml.root, at)
        path = [located for located in path if inside is None or located.container.start >= inside]
        # The innermost member may be an item of the value, or the call that gives it.
        for depth in range(len(path), 0, -1):
            yield self.yaml.delete(path[:depth])


def _text_of(workspace: Workspace, path: str | None) -> _Text | None:
    data = workspace.content_of(path)
    if path is None or data is None:
        return None
    text = read_text(path, lambda _: data)
    if any(mark in text for mark in "\x85\u2028\u2029"):  # only YAML ends a line there, so positions would be off
        return None
    lines, root = text.split("\n"), parse_spans(json_as_yaml(text))
    return _Text(path, data, lines, root and YamlText(lines, root))


def _results(
    workspace: Workspace, name: str, text: _Text, alternatives: Alternatives
) -> Iterator[tuple[Workspace, Config]]:
    """Yield the workspace and the config after each alternative that leaves every config readable."""
    before = workspace.configs()
    for edits in alternatives:
        result = workspace.with_file(text.path, edited(text.data, edits))
        after = result.configs()
        if after.keys() == before.keys() and after[name].badness[0] <= before[name].badness[0]:
            yield result, after[name].config


def _position(origin: Origin) -> Position:
    return Position(origin.line or 1, origin.column or 1)


def _own_position(workspace: Workspace, config: Config, key: str) -> Position | None:
    """Return where a key's value stands, if that is in the config's own entry."""
    origin, start = config.origin(key), start_of(config)
    if origin.file != start.file or origin.line is None or _position(origin) < _position(start):
        return None
    starts = [start_of(checked.config) for checked in workspace.configs().values()]
    in_between = [
        one for one in starts if one.file == start.file and _position(start) < _position(one) <= _position(origin)
    ]
    return None if in_between else _position(origin)


def _settings(workspace: Workspace, config: Config, text: _Text, step: SetKey) -> Alternatives:
    at = _own_position(workspace, config, step.key)
    if at is not None:
        yield from text.replacements(at, step.value)
    elif workspace.is_ours_alone(config):
        yield from _additions(workspace, config, text, step.spelling or step.key, step.value)


def _additions(workspace: Workspace, config: Config, text: _Text, key: str, value: object) -> Alternatives:
    """Yield ways to add a key: beside the config's own options, which may be in a section, or else to its entry."""
    own = [_own_position(workspace, config, name) for name in config.given if "." not in name]
    neighbours = sorted(filter(None, own), reverse=True)
    if text.yaml is None:
        for at in neighbours:
            yield from line_edits.toml_additions(text.line(at), at, key, value)
        return
    start = _position(start_of(config))
    nodes = [text.yaml.root, *(located.member.value for located in members_at(text.yaml.root, start))]
    entry = [node for node in nodes if node.start == start][:1] or [text.yaml.root]
    beside = [located.container for at in neighbours for located in text.pairs_at(at)[-1:]]
    for container in {node.start: node for node in (*beside, *entry)}.values():
        for target, rest in _places_for(container, key):
            left_empty = [
                old for name, old in target.members if name and canonical_key(name.text) == canonical_key(rest)
            ]
            yield from (text.yaml.replace(old, value) for old in left_empty if old.text in NULLS and not old.members)
            yield text.yaml.add(target, rest, value)


def _places_for(container: Node, key: str) -> Iterator[tuple[Node, str]]:
    """Yield each map that a dotted key can go into, with the rest of the key. The deepest comes first."""
    for name, value in container.members:
        if name and value.kind in ("map", "alias") and key.startswith(name.text + "."):
            yield from _places_for(value, key[len(name.text) + 1 :])
    yield container, key


def _write_removals(workspace: Workspace, name: str, keys: tuple[str, ...], from_parents: bool) -> Workspace | None:
    """Delete the keys from the entry, and `unset` those that the config then still gets from elsewhere."""
    for key in keys:
        while (result := _delete_one_value(workspace, name, key)) is not None:
            workspace = result
    config = workspace.configs()[name].config
    left = [key for key in keys if from_parents or any(covers(key, given) for given in config.given)]
    if not left:
        return workspace
    text, at = _text_of(workspace, start_of(config).file), _own_position(workspace, config, "unset")
    if text is None:
        return None
    written = text.pairs_at(at)[-1].member.value if at and text.yaml else None
    names = [item.text for _, item in written.members] or written.text.replace(",", " ").split() if written else []
    for result, changed in _results(
        workspace, name, text, _settings(workspace, config, text, SetKey("unset", names + left))
    ):
        if set(left) <= set(changed.unset) and not any(covers(key, given) for key in left for given in changed.given):
            return result
    return None


def _delete_one_value(workspace: Workspace, name: str, key: str) -> Workspace | None:
    config = workspace.configs()[name].config
    text = _text_of(workspace, start_of(config).file)
    others = {given: value for given, value in config.given.items() if not covers(key, given)}
    for given in [given for given in config.given if covers(key, given)]:
        at = _own_position(workspace, config, given)
        if text is None or at is None:
            continue
        for result, changed in _results(workspace, name, text, text.deletions(at, _position(start_of(config)))):
            is_gone = given not in changed.given or _own_position(result, changed, given) is None
            if is_gone and others.items() <= changed.given.items():
                return result
    return None
