"""Files that an application's config names in its own way, such as `_base_: pod16.yaml`, and that hold IPU options."""

from __future__ import annotations

import os
from typing import Collection, Iterator

from ipuopts.diagnostics import WARNING, Diagnostic
from ipuopts.fixes import advice
from ipuopts.options.evidence import says_ipu, words_of
from ipuopts.sources.layer import Layer
from ipuopts.sources.sniffing import looks_like_a_config
from ipuopts.sources.syntaxes import SUFFIXES
from ipuopts.sources.unread import as_unread
from ipuopts.wording import shown

_INHERITING = frozenset("base bases parent parents include includes import imports inherit inherits extend".split())
_MOST_FILES = 16


def unread_links(layer: Layer, disowned: Collection[str]) -> Iterator[Diagnostic]:
    """Report each such file that the config does not extend too."""
    extended = {os.path.basename(name) for name in layer.values.get("extends", ())}
    for key, (raw, origin) in layer.extra.items():
        is_link = says_ipu(key) or not _INHERITING.isdisjoint(words_of(key))
        if not is_link or key in disowned or key in layer.also_read or origin.spelling == "application_keys":
            continue
        for name in raw[:_MOST_FILES] if isinstance(raw, list) else [raw]:
            if not isinstance(name, str) or not name.endswith(SUFFIXES) or os.path.basename(name) in extended:
                continue
            path = os.path.join(os.path.dirname(str(origin.file)), name)
            if os.path.isfile(path) and looks_like_a_config(path):
                message = f"{key} names {shown(name)}, whose IPU options went unread"
                fixes = [advice(f"add extends: {name}"), advice(f"add key_map: {{application_keys: [{key}]}}")]
                yield as_unread(Diagnostic.at(origin, "nested-options", WARNING, message, key).replace(fixes=fixes))
