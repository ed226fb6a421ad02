"""The JSON Schema of a config, derived from the options' declarations.

An editor must not underline what `check` accepts. So each kind's exact schema is widened by the other ways in which
people write its values, and in which YAML 1.1 and 1.2 parsers hand them over: `off`, `1e-4`, `AdamW`, `0 4 4 4`.
"""

from __future__ import annotations

import re
from typing import Any, Dict, Iterable

from ipuopts.options import OPTIONS
from ipuopts.options.meta import IN_SECTION
from ipuopts.options.schema.maps import Fields, Map, PassedThrough, PopartMap, Section
from ipuopts.options.schema.nodes import BOOLEANS, plain_value
from ipuopts.options.schema.option import FACT, META, Option

Schema = Dict[str, Any]

_NUMBER = r"[-+]?(\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d+)?"
_NUMBER_AS_TEXT = {"type": "string", "pattern": rf"^\s*({_NUMBER}|0[xob][\da-fA-F]+|[-+]?\.?[iI]nf)\s*$"}
_LIST_AS_TEXT = {"type": "string", "pattern": r"^\s*[\[(]|[\s,]|^$"}
_MAP_AS_TEXT = {"type": "string", "pattern": r"^\s*\{"}
_NOT_GIVEN = {"enum": [None, "None"]}


def json_schema() -> Schema:
    """Unknown keys belong to the application, so the schema allows them."""
    properties = {name: _described(option) for name, option in OPTIONS.items()}
    for option in OPTIONS.values():
        for alias in option.aliases:
            if not alias.convert and not alias.weak:
                properties[alias.name] = {
                    **properties[option.name],
                    "description": f"Another spelling of {option.name}.",
                }
    section = {
        name: {"$ref": f"#/properties/{name}"}
        for name in properties
        if name not in OPTIONS or OPTIONS[name].role != META or name in IN_SECTION
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "ipuopts config",
        "description": "One config, or a map of named entries.",
        "type": "object",
        "properties": properties,
        "if": {"propertyNames": {"not": {"enum": list(properties)}}, "additionalProperties": {"type": "object"}},
        "then": {"additionalProperties": {"$ref": "#/definitions/entry"}},
        "definitions": {
            "switch": {"anyOf": [{"enum": [0, 1, "0", "1"]}, _in_any_case(BOOLEANS)]},
            "numberAsText": _NUMBER_AS_TEXT,
            "section": {"type": "object", "properties": section},
            "entry": {"type": "object", "properties": {name: {"$ref": f"#/properties/{name}"} for name in properties}},
        },
    }


def _described(option: Option) -> Schema:
    default = {} if option.default in (None, ()) else {"default": option.default}
    return {"description": option.doc, "anyOf": [*_forms_of(option), _NOT_GIVEN], **default}


def _forms_of(option: Option) -> list[Schema]:
    kind = option.kind
    if isinstance(kind, Section):
        return [{"$ref": "#/definitions/section"}]
    if isinstance(kind, PassedThrough) or option.shared == "everywhere":
        return [{}]
    if not isinstance(kind, Map):
        # A section that merely has an option's name, such as `optimizer:`, is the application's.
        is_shared = option.role == FACT or option.shared != "nowhere"
        return [_widened(kind.schema()), *([{"type": "object"}] if is_shared else [])]
    schema = _widened(kind.schema())
    if isinstance(kind, PopartMap):  # a dotted key reaches into one of PopART's own maps
        schema["patternProperties"] = {r"^(\w+Options|patterns)\.": {}}
    elif not isinstance(kind, Fields):  # `opt: {useAutoloader: true}` means opt.useAutoloader
        schema["additionalProperties"] = {"anyOf": [schema["additionalProperties"], {"type": "object"}]}
    return [schema, _MAP_AS_TEXT]


def _widened(exact: Schema) -> Schema:
    if "anyOf" in exact:
        return {"anyOf": [_widened(form) for form in exact["anyOf"]]}
    if exact.get("type") == "object":
        return _widened_map(exact)
    if exact.get("type") == "array":
        return {"anyOf": [{**exact, "items": _widened(exact["items"])}, _LIST_AS_TEXT]}
    return {"anyOf": [exact, *_other_spellings(exact)]}


def _widened_map(exact: Schema) -> Schema:
    def entry(schema: Schema) -> Schema:
        return {"anyOf": [_widened(schema), _NOT_GIVEN]}

    schema = {**exact, "properties": {name: entry(inner) for name, inner in exact.get("properties", {}).items()}}
    if isinstance(exact.get("additionalProperties"), dict):
        schema["additionalProperties"] = entry(exact["additionalProperties"])
    return schema


def _other_spellings(exact: Schema) -> list[Schema]:
    kind = exact.get("type")
    if kind == "boolean" or isinstance(exact.get("const"), bool):
        return [{"$ref": "#/definitions/switch"}]
    if kind in ("integer", "number"):
        return [{"$ref": "#/definitions/numberAsText"}]
    if kind == "string":
        return [{"type": "number"}]
    names = exact.get("enum", [exact["const"]] if "const" in exact else [])
    if not names:
        return []
    # A YAML parser hands over a bare `32` as a number, and under YAML 1.1 a bare `off` as false.
    parsed = [plain_value(name) for name in names if isinstance(name, str)]
    others = [{"const": value} for value in parsed if isinstance(value, int)]
    return [_in_any_case(map(str, names), prefix=r"([A-Za-z]+\.)*"), *others]


def _in_any_case(names: Iterable[str], prefix: str = "") -> Schema:
    """JSON Schema's patterns have no flag for case. As in the reader, `_`, `-` and spaces do not count."""

    def pattern(name: str) -> str:
        letters = re.sub("[-_ ]", "", name.lower())
        return "[-_ ]?".join(f"[{one}{one.upper()}]" if one.isalpha() else re.escape(one) for one in letters)

    return {"type": "string", "pattern": f"^{prefix}({'|'.join(dict.fromkeys(map(pattern, names)))})$"}
