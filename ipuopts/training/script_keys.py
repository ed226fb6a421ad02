"""Between a config's values and those of a script's own flags, which have a `type` and `choices`."""

from __future__ import annotations

import argparse

from ipuopts.diagnostics import Origin
from ipuopts.options.schema.kinds import BOOL, Bool, Choice, Int, Unreadable
from ipuopts.options.schema.nodes import Scalar, to_python
from ipuopts.options.schema.option import Option
from ipuopts.wording import listed, shown


def converted(action: argparse.Action | None, raw: object) -> object:
    """Return what the flag would hold had the value been typed. Raises `Unreadable`."""
    if action is None:
        return to_python(raw)
    if action.nargs == 0:
        if isinstance(action, argparse._CountAction):
            return Int().parse(raw)
        return BOOL.parse(raw) if action.const is None or isinstance(action.const, bool) else to_python(raw)
    if action.nargs in ("*", "+") or isinstance(action.nargs, int) or isinstance(action, argparse._AppendAction):
        items = list(raw) if isinstance(raw, (list, tuple)) else [raw]
        if (
            isinstance(action.nargs, int)
            and len(items) != action.nargs
            and not isinstance(action, argparse._AppendAction)
        ):
            raise Unreadable(f"must be a list of {action.nargs}, not {shown(raw)}", raw)
        return [_one(action, item) for item in items]
    return _one(action, raw)


def _one(action: argparse.Action, raw: object) -> object:
    is_scalar = not isinstance(raw, (list, tuple, dict))
    text = str(raw) if isinstance(raw, str) else repr(raw)
    if not is_scalar and action.type in (int, float, str):
        raise Unreadable(f"must be a single value, not {shown(raw)}", raw)
    if action.type is bool:
        value: object = BOOL.parse(raw)  # bool("false") is true
    elif callable(action.type) and is_scalar:
        try:
            value = action.type(text)
        except (argparse.ArgumentTypeError, ValueError, TypeError, KeyError) as error:
            raise Unreadable(f"is not a valid {getattr(action.type, '__name__', 'value')}: {error}", raw) from None
    else:
        # Typed, it would be text. A default of another type shows that the script expects that type.
        is_text = isinstance(raw, Scalar) and (action.default is None or isinstance(action.default, str))
        value = text if is_text else to_python(raw)
    if action.choices is None or value in action.choices:
        return value
    raise Unreadable(f"must be {listed(map(shown, action.choices), 'or')}, not {shown(raw)}", raw)


def as_typed(action: argparse.Action, uses: list[list[str]]) -> object:
    """Return what was typed for an argument, as a config would hold it."""
    takes_one = action.nargs in (None, "?")
    each: list[object] = []
    for words in uses:
        each.append(words[0] if takes_one and words else words or None)
    return each if isinstance(action, argparse._AppendAction) else each[-1]


def in_scripts_terms(value: object, origin: Origin, option: Option, action: argparse.Action | None) -> object:
    """Return an option's value as the script's own flag spells it: `fp16` for 16.16, `AdamW`, or 1 for true."""
    if action is not None and action.nargs is None and isinstance(value, list) and len(value) == 1:
        return value[0]
    if action is None or not isinstance(option.kind, (Choice, Bool)):
        return value
    others = [int(value)] if isinstance(value, bool) else getattr(option.kind, "also", ())
    for spelling in (origin.text, value, *(action.choices or ()), action.default, *others):
        try:
            if spelling is not None and option.kind.parse(converted(action, spelling)) == value:
                return spelling
        except Unreadable:
            continue
    return value
