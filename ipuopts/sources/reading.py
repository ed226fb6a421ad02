"""Read one config of a source into a layer, in its dialect, but without what it extends."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ipuopts import formats as dialects
from ipuopts.diagnostics import Origin
from ipuopts.options.names import is_ipu_option
from ipuopts.sources.layer import Layer
from ipuopts.sources.links import unread_links
from ipuopts.sources.native import read_native
from ipuopts.sources.sections import Search, add_mapped, read_config
from ipuopts.sources.text import ReadBytes
from ipuopts.sources.tree import Sheet
from ipuopts.sources.unread import is_unread


def read_source(
    sheet: Sheet, search: Search, hints: Mapping[str, Any], dialect: str | None, read_bytes: ReadBytes | None
) -> Layer:
    """Return what a config says itself, and through Hydra's defaults list. With no `dialect`, its keys decide."""
    content, origin, _ = sheet
    if not (origin.file and isinstance(content, Mapping) and isinstance(content.get("defaults"), list)):
        return _read_sheet(sheet, search, hints, dialect)
    from ipuopts.sources.hydra_defaults import compose, merged

    sheets = compose(content, origin, read_bytes)
    for name in [dialect] if dialect else [_dialect_of(one.content, one.origin) for one in sheets]:
        read_sheets = dialects.hook(name, "read_sheets")
        if read_sheets:
            layer: Layer = read_sheets(sheets, hints)
            layer.report(*(problem for one in sheets for problem in one.problems))
            layer.dialects = (name,)
            return layer
    if len(sheets) == 1:
        layer = _read_sheet(sheet, search, hints, dialect)
    else:
        layer = _read_sheet(Sheet(merged(sheets), origin), search._replace(address=""), hints, dialect)
        layer.extra = _read_sheet(sheet, search, hints, dialect).extra
        layer.also_read.add("defaults")
    layer.report(*(problem for one in sheets for problem in one.problems))
    _leave_included_files_alone(layer, origin)
    return layer


def _leave_included_files_alone(layer: Layer, origin: Origin) -> None:
    """A file that Hydra merges in is the application's, and is not faulted unless it holds IPU options."""
    ours = {None, origin.file, *(layer.origins[key].file for key in layer.values if is_ipu_option(key))}
    layer.problems = {
        one: None for one in layer.problems if one.file in ours or is_unread(one) or is_ipu_option(one.key)
    }


def _read_sheet(sheet: Sheet, search: Search, hints: Mapping[str, Any], dialect: str | None) -> Layer:
    content, origin, _ = sheet
    dialect = dialect or _dialect_of(content, origin)
    if dialect == "native":
        layer = read_native(content, origin) if origin.label == "preset" else read_config(content, origin, search)
        if origin.label == "file":
            layer.report(*unread_links(layer, search.key_map.application_keys))
    else:
        layer = dialects.read_dialect(dialect, content, origin, hints)
        if search.key_map and isinstance(content, Mapping):
            add_mapped(layer, search.key_map.read(content, origin), content, origin)
    layer.dialects = (*(name for name in layer.dialects if name != dialect), dialect)
    return layer


def _dialect_of(content: Mapping[Any, Any], origin: Origin) -> str:
    stated = read_native({"dialect": content["dialect"]}, origin).values if "dialect" in content else {}
    return stated.get("dialect") or dialects.infer(content, origin.file)
