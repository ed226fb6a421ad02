"""Hand a config's values to a script's own flags, through their `type` and `choices`."""

from __future__ import annotations

import argparse

from ipuopts.options.schema.kinds import BOOL, Int, Unreadable
from ipuopts.options.schema.nodes import Scalar, to_python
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
