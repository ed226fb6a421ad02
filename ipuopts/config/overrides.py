"""What the caller says over a source: keyword arguments, `--set`, or a script's typed flags."""

from __future__ import annotations

from typing import Any, Mapping, NamedTuple

from ipuopts import formats as dialects
from ipuopts.diagnostics import INFERENCE, Mode, Origin
from ipuopts.options import option_of
from ipuopts.options.schema.option import TRAINING_FIRST
from ipuopts.sources.inheritance import HINTS, Resolver, key_map_in
from ipuopts.sources.key_maps import KeyMap
from ipuopts.sources.layer import SECTION, Layer
from ipuopts.sources.sections import Search, read_config

OVERRIDE = Origin("override")
_LINK = "ipu_config_name"  # a Hugging Face trainer's file cannot be read at all without the file that this names


class Overrides(NamedTuple):
    """Overrides that have been read."""

    written: Mapping[str, Any]
    """As the caller gave them, since a source may bring other spellings."""
    mode: Mode | None
    """The mode that the caller is after, if any."""
    stated: Layer
    whole: Layer
    """`stated`, over all that it extends."""
    dialect: str | None
    hints: Mapping[str, Any]
    """What the reading of a source depends on."""

    @classmethod
    def read(cls, given: Mapping[str, Any] | Layer, mode: Mode | None, resolver: Resolver) -> Overrides:
        """Read overrides in ipuopts' own keys."""
        if isinstance(given, Layer):
            return cls._of({}, mode, given, resolver)
        if not given:
            return cls({}, mode, Layer(), Layer(), None, {})
        return cls._of(given, mode, read_config(given, OVERRIDE, Search()), resolver)

    @classmethod
    def _of(cls, written: Mapping[str, Any], mode: Mode | None, stated: Layer, resolver: Resolver) -> Overrides:
        dialect = stated.values.get("dialect")
        hints: dict[str, Any] = {key: stated.values[key] for key in HINTS if key in stated.values}
        if _LINK in stated.extra:
            hints[_LINK] = str(stated.extra[_LINK][0])
        if mode == INFERENCE:
            # Inference drops these keys from a file, but an override that was given for inference is meant.
            for key in [key for key in stated.values if option_of(key).scope == TRAINING_FIRST]:
                if not key.startswith(SECTION) and SECTION + key not in stated.values:
                    stated.put(SECTION + key, stated.values[key], stated.origins[key])
        whole = resolver.inherit(stated, {})
        key_map = KeyMap.of(whole)
        if key_map:
            hints["key_map"] = KeyMap().under(key_map)
        return cls(written, mode, stated, whole, dialect, hints)

    def in_terms_of(self, source: Layer, resolver: Resolver) -> Overrides:
        """Read the overrides again, in the dialect of a source or through its key map, if it has either."""
        if not self.written:
            return self
        for dialect in reversed(source.dialects):
            read_overrides = dialects.hook(dialect, "read_overrides")
            if read_overrides:
                return self._of(self.written, self.mode, read_overrides(self.written, OVERRIDE, source), resolver)
        key_map = KeyMap.of(source).under(key_map_in(self.hints))
        if not key_map:
            return self
        return self._of(self.written, self.mode, read_config(self.written, OVERRIDE, Search(key_map)), resolver)

    def put_over(self, source: Layer) -> Layer:
        """Add the overrides to a source's layer. What an application's base maps wins over that base's own values."""
        if self.whole is self.stated or KeyMap.of(self.whole) == KeyMap.of(self.stated):
            return source.add_overrides(self.whole)
        mapped = source.copy()
        mapped.remove([key for key in source.values if key not in source.mapped])
        return source.add_overrides(self.whole).add(mapped).add_overrides(self.stated)
