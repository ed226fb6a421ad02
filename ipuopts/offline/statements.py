"""Setter calls written as text. They are parsed, never executed: only known names and literals get through."""

from __future__ import annotations

import ast
import dataclasses
import warnings
from enum import EnumMeta
from types import SimpleNamespace
from typing import Any

from ipuopts.offline import enums, groups, popart, strategies
from ipuopts.offline.store import Store, refusal
from ipuopts.sdk.calls import Call, Name, look_up
from ipuopts.wording import shown, suggestion

LONGEST_LINE = 4096
_MOST_BRACKETS = 24
_SETTING_GROUPS = ("Jit", "Precision", "Training", "Distributed", "TensorLocations")
_DOCUMENTED_GROUPS = (*_SETTING_GROUPS, "_Popart")
_GROUPS = (*_DOCUMENTED_GROUPS, "_popart")
_NOT_SETTERS = {*dir(Store), "from_json", "loadFromFile", "clone", "defaultOutputMode", "backendOptions"}
_RENAMED = {
    "anchorMode": "outputMode",
    "Popart": "_Popart",
    "accumulationReductionType": "accumulationAndReplicationReductionType",
}
_CLASSES = {
    kind.__name__: kind
    for kind in (
        groups.TensorLocationSettings,
        strategies.Stage,
        strategies.Phase,
        strategies.PipelinedExecution,
        strategies.ShardedExecution,
        strategies.SerialPhasedExecution,
        strategies.ParallelPhasedExecution,
    )
}
_ENUMS: dict[str, Any] = {name: kind for name, kind in vars(enums).items() if isinstance(kind, EnumMeta)}
_DTYPES = {"half": "float16", "float16": "float16", "float": "float32", "float32": "float32"}
_POPTORCH = SimpleNamespace(**_CLASSES, **_ENUMS, popart=popart)


class ConfigFileError(Exception):
    """A line that is not a setter call with literal or enum arguments."""

    rule = "invalid-call"


def run(call: Call, options: Store) -> None:
    """Make a call on offline options."""
    call.make(options, _POPTORCH)


def from_json(setter: str, value: object, options: Store) -> Call:
    """Return the call for one entry of PopTorch's JSON format. A list is spread as arguments."""
    _walk(options, setter)

    def argument(item: object) -> object:
        enum, _, member = item.partition(".") if isinstance(item, str) else ("", "", "")
        return Name(str(item)) if enum in _ENUMS and member in _ENUMS[enum].__members__ else item

    # PopTorch looks for an enum only in a value that stands alone.
    return Call(setter, tuple(value) if isinstance(value, list) else (argument(value),))


def from_line(line: str, options: Store) -> Call | None:
    """Return the call on one line of a call-per-line file, or None for a comment or a blank line."""
    text = line.strip()
    if not text or text.startswith("#"):
        return None
    statements = _parse(text)
    node = statements[0] if len(statements) == 1 else None
    if isinstance(node, ast.Assign) and len(node.targets) == 1:
        *path, setting = _dotted(node.targets[0]).split(".")
        if (len(path) > 1) or (path and path[0] not in _SETTING_GROUPS) or setting.startswith("_"):
            raise ConfigFileError(f"{_dotted(node.targets[0])} is not a setting")
        return Call(".".join([*path, "set"]), kwargs={setting: _argument(node.value)})
    if not isinstance(node, ast.Expr) or not isinstance(node.value, ast.Call):
        raise ConfigFileError(f"expected one setter call, such as deviceIterations(4), not {shown(text)}")
    first, *rest = _chain(node.value)
    target: object = options
    for call in (first, *rest):
        target = _walk(target, call.path)
    return dataclasses.replace(first, then=tuple(rest))


def _parse(text: str) -> list[ast.stmt]:
    depth = deepest = 0
    for letter in text[:LONGEST_LINE]:
        if letter in "([{":
            depth += 1
            deepest = max(deepest, depth)
        elif letter in ")]}" and depth:
            depth -= 1
    if len(text) > LONGEST_LINE or deepest > _MOST_BRACKETS:
        raise ConfigFileError(f"a call may have {LONGEST_LINE} characters and {_MOST_BRACKETS} levels of brackets")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = getattr(error, "msg", "it cannot be parsed")
        raise ConfigFileError(f"expected one whole setter call on the line, not {shown(text)}: {reason}") from None


def _setters(kind: type) -> list[str]:
    allowed = {"set"} if kind is groups.PopartOptions else set()
    public = [name for name in dir(kind) if not name.startswith("_") and callable(getattr(kind, name))]
    return [name for name in public if name in allowed or name not in _NOT_SETTERS]


def _walk(target: object, path: str) -> object:
    """Refuse a path that does not lead to a setter, and return the object that owns it."""
    *steps, setter = path.split(".")
    for step in steps:
        if step not in _GROUPS or not hasattr(target, step):
            raise _missing(path, step, list(_GROUPS))
        target = getattr(target, step)
    known = _setters(type(target))
    if setter not in known:
        for group in _DOCUMENTED_GROUPS if hasattr(target, "Training") else ():
            known += [f"{group}.{name}" for name in _setters(type(getattr(target, group)))]
        raise _missing(path, setter, known)
    return target


def _missing(path: str, name: str, known: list[str]) -> Exception:
    hint = f"; {name} is now {_RENAMED[name]}" if name in _RENAMED else suggestion(name, known)
    return refusal(AttributeError, f"{shown(path)} is not a setter of SDK 3.1 to 3.4{hint}", "missing-setter")


def _dotted(node: ast.AST) -> str:
    names: list[str] = []
    while isinstance(node, ast.Attribute):
        names.insert(0, node.attr)
        node = node.value
    if not isinstance(node, ast.Name):
        raise ConfigFileError("only setters, literals and PopTorch's enums and classes may appear in a call")
    return ".".join([node.id, *names])


def _chain(node: ast.Call) -> list[Call]:
    """Return `a.b(1).c(2)` as its calls, first to last."""
    calls: list[Call] = []
    while True:
        if any(keyword.arg is None for keyword in node.keywords):
            raise ConfigFileError("arguments must be written out, without **")
        args = tuple(map(_argument, node.args))
        kwargs = {str(keyword.arg): _argument(keyword.value) for keyword in node.keywords}
        owner, names = node.func, []
        while isinstance(owner, ast.Attribute):
            names.append(owner.attr)
            owner = owner.value
        if not isinstance(owner, ast.Call) or not names:
            return [Call(_dotted(node.func), args, kwargs), *calls]
        calls.insert(0, Call(".".join(reversed(names)), args, kwargs))
        node = owner


def _argument(node: ast.AST) -> object:
    """Return a literal as it is, and an enum member or an option class as data."""
    if isinstance(node, (ast.List, ast.Tuple)):
        return (list if isinstance(node, ast.List) else tuple)(map(_argument, node.elts))
    if isinstance(node, ast.Dict) and None not in node.keys:
        return _dict([(_argument(key), _argument(value)) for key, value in zip(node.keys, node.values) if key])
    if isinstance(node, (ast.Name, ast.Attribute)):
        return _member(_dotted(node))
    if isinstance(node, ast.Call):
        return _constructed(*_chain(node))
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError, RecursionError):
        raise ConfigFileError("an argument must be a literal, or one of PopTorch's enums or classes") from None


def _dict(*items: Any, **keywords: object) -> dict[object, object]:
    try:
        return dict(*items, **keywords)
    except (TypeError, ValueError):
        raise ConfigFileError("a dict takes keyword arguments, or pairs whose keys are text or numbers") from None


def _in_poptorch(path: str) -> str:
    for prefix in ("poptorch.enums.", "poptorch.options.", "poptorch."):
        if path.startswith(prefix):
            return path[len(prefix) :]
    return path


def _member(path: str) -> Name:
    """Return the dtype or the member of an enum that a dotted name means."""
    module, _, name = path.partition(".")
    if module == "torch" and name in _DTYPES:
        return Name(f"dtype.{_DTYPES[name]}")
    enum, _, member = (name if module == "popart" else _in_poptorch(path)).partition(".")
    is_popart = module == "popart" and enum in popart.__all__
    kind = getattr(popart, enum) if is_popart else _ENUMS.get(enum)
    if kind is None or member not in kind.__members__:
        names = [f"poptorch.{enum}.{member}" for enum, kind in _ENUMS.items() for member in kind.__members__]
        hint = suggestion(path, ["True", "False", "None", *names])
        raise ConfigFileError(f"{shown(path)} is not a literal or one of PopTorch's enums{hint}")
    return Name(f"popart.{enum}.{member}" if is_popart else f"{enum}.{member}")


def _constructed(first: Call, *rest: Call) -> object:
    """Return an argument that is itself a call, such as `poptorch.Stage("a").ipu(0)`."""
    if first.path == "int" and not rest and len(first.args) == 1 and isinstance(first.args[0], Name):
        return int(look_up(_POPTORCH, first.args[0].path))
    if first.path == "dict" and not rest:
        return _dict(*first.args, **first.kwargs)
    kind = _CLASSES.get(_in_poptorch(first.path))
    if kind is None:
        raise ConfigFileError(f"{shown(first.path)} is not one of PopTorch's option classes, and is not called")
    for call in rest:
        if call.path not in _setters(kind):
            raise _missing(f"{kind.__name__}.{call.path}", call.path, _setters(kind))
    return dataclasses.replace(first, path=kind.__name__, then=rest)
