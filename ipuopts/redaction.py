"""Keep tokens, passwords and keys out of what is saved or shown."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

HIDDEN = "<hidden>"

_DEEPEST = 60
_PASSWORD = re.compile(
    r"password|passwd|passphrase|secret|credential|authorization|cookie|webhook|(_|^)pwd?$|"
    r"(_|^)(?<!connected_)(?<!forward_)(?<!backward_)pass$"  # fullyConnectedPass is one of Poplar's options
)
_ABOUT_A_SECRET = re.compile(r"_(file|path|dir|folder|name|env|var|type|length)$")
_FOR_A_SERVICE = re.compile(
    r"(api|access|auth|bearer|refresh|private|license|signing|encryption|account|client|ssh|wandb|hf|hub)"
    r"_?(key|token)s?(_id|_\d+)?$|(_|^)(auth|pat|jwt|sas|sig)$|^(key|signature|x_\w+_signature)$"
)
_TOKEN = re.compile(r"token(_\d+)?$")
_OF_A_TOKENIZER = re.compile(
    r"(_|^)(pad|padding|bos|eos|sos|eot|unk|sep|cls|mask|blank|start|end|stop|special|prefix|image|delimiter|"
    r"placeholder|initializer|first|last|next|per)_token$"
)
_FIELD_NAME = re.compile(r"[a-z_./]+")  # as in text_key: caption

# In any text, the part in the group is a secret.
_IN_TEXT = (
    re.compile(r"\b(hf_[A-Za-z0-9]{20,}|(?:gh[pousr]_|github_pat_|glpat-|sk-|xox[a-z]-|AIza)[\w-]{20,})"),
    re.compile(r"(?<![\w-])(A[KS]IA[A-Z0-9]{16}|eyJ[\w-]+\.eyJ[\w-]+\.[\w-]*)"),
    re.compile(r"(-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]*)"),
    re.compile(r"(?i)\bhttps?://([^\s/?#]+)(?=@)"),
    re.compile(r"://([^\s/:]{0,256}:(?!\d+/)\S{0,256})(?=@)"),
    re.compile(r"hooks\.slack\.com/services/(\S+)"),
    re.compile(r"\b(?:Bearer|Authorization: \w+) ([\w.~+/=-]{6,})"),
)
# A URL's query, a connection string, a command line, or JSON.
_NAMED_IN_TEXT = re.compile(
    r"""(?<![\w.-])(?=(?:([\w.-]+)=["']?|--([\w.-]+) +(?!-)["']?|"([\w.-]+)": *")([^\s&;"']{1,64}))"""
)
_WHOLE_VALUE = re.compile(r"""[^\s&;"']+""")


def without_secrets(value: Any, name: object = "") -> Any:
    """Return the value of a key with `HIDDEN` for each secret in it. A value that has none is returned itself.

    A secret is known by its key's name (`hf_token`, but not `pad_token` or `tokenizer`), or by its own shape: the
    credentials in a URL, and the tokens of well-known services. Maps and lists are searched too, and the
    `repr` of other objects.
    """
    return _hidden(value, (_snake_case(name),), {}, 0)


def hides_a_secret(value: object) -> bool:
    """Say whether a value that was saved has `HIDDEN` in the place of a secret."""
    unseen, seen = [value], set()
    while unseen:
        item = unseen.pop()
        if isinstance(item, str) and HIDDEN in item:
            return True
        if isinstance(item, (Mapping, list, tuple)) and id(item) not in seen:
            seen.add(id(item))
            unseen += item.values() if isinstance(item, Mapping) else item
    return False


def _hidden(value: Any, names: tuple[str, ...], done: dict[object, Any], depth: int) -> Any:
    """`names` are the value's key, and any above it that makes a secret of all that it holds."""
    if value is None or isinstance(value, (bool, int, float)):
        return HIDDEN if type(value) is int and value > 999 and _is_password(names[-1]) else value
    is_map = isinstance(value, Mapping)
    if not (is_map or isinstance(value, (list, tuple, set, frozenset))):
        text = os.fsdecode(value) if isinstance(value, (str, bytes, os.PathLike)) else repr(value)
        safe = HIDDEN if text and any(_is_secret(name, text) for name in names) else _in_text(text)
        return value if safe == text else safe
    if depth > _DEEPEST:  # nothing writes values that deep
        return value
    if (id(value), names) not in done:  # YAML's aliases can repeat one list a billion times
        done[id(value), names] = value
        above = tuple(name for name in names if _is_password(name))[:1]
        pairs = list(value.items()) if is_map else _named_items(value)
        safe_items = [
            _hidden(item, (*above, _snake_case(key)) if key else names, done, depth + 1) for key, item in pairs
        ]
        if any(new is not old for new, (_, old) in zip(safe_items, pairs)):
            done[id(value), names] = dict(zip(value, safe_items)) if is_map else safe_items
    return done[id(value), names]


def _named_items(items: Any) -> list[tuple[str, Any]]:
    """In a command line, a value has the name of the flag before it."""
    words = list(items)
    is_flag = [isinstance(word, str) and word.startswith("--") and "=" not in word for word in words]
    return [
        (words[index - 1] if index and is_flag[index - 1] and not is_flag[index] else "", word)
        for index, word in enumerate(words)
    ]


def _snake_case(name: object) -> str:
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", str(name))).strip("_").lower()


def _is_password(name: str) -> bool:
    return bool(_PASSWORD.search(name) and not _ABOUT_A_SECRET.search(name))


def _is_secret(name: str, text: str) -> bool:
    if _is_password(name) or _FOR_A_SERVICE.search(name):
        return True
    if _TOKEN.search(name):
        return not (_OF_A_TOKENIZER.search(name) or text[0] + text[-1] in ("<>", "[]"))
    return name.endswith("_key") and not _FIELD_NAME.fullmatch(text)


def _in_text(text: str) -> str:
    spans = [match.span(1) for pattern in _IN_TEXT for match in pattern.finditer(text)]
    hidden_up_to = 0
    for match in _NAMED_IN_TEXT.finditer(text):
        if match.start() >= hidden_up_to and _is_secret(_snake_case(match[1] or match[2] or match[3]), match[4]):
            hidden_up_to = next(_WHOLE_VALUE.finditer(text, match.start(4))).end()
            spans.append((match.start(4), hidden_up_to))
    parts, position = [], 0
    for start, end in sorted(spans):
        if start >= position:
            parts += [text[position:start], HIDDEN]
        position = max(position, end)
    return "".join([*parts, text[position:]])
