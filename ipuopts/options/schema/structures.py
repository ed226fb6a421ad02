"""Kinds with a shape of their own: per-IPU proportions, stages, phases and anchored tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ipuopts.options.schema.kinds import Choice, Int, Kind, List, Proportion, Text, Unreadable
from ipuopts.options.schema.nodes import is_null
from ipuopts.values import FrozenMap
from ipuopts.wording import shown

MOST_IPUS_PER_REPLICA = 1024
IPU = Int(max=MOST_IPUS_PER_REPLICA - 1)
OUTPUT_MODE = Choice("final", "every_n", "all", "sum", "default", enum="OutputMode")


class Proportions(List):
    """One proportion for every IPU, one for each, or a map such as `{IPU2: 0.3}`."""

    def __init__(self) -> None:
        super().__init__(Proportion())
        self.expected = "a proportion, a list with one for each IPU, or a map such as {IPU2: 0.3}"
        self.annotation = "tuple[float, ...] | Mapping[str, float]"

    def parse(self, raw: object) -> Any:
        if not isinstance(raw, Mapping):
            return super().parse(raw)
        shares = {}
        for key, share in raw.items():
            digits = shown(key).upper().replace("IPU", "", 1)
            if not digits.isdecimal() or int(digits) > IPU.max:
                problem = f"has the key {shown(key)}, and keys must be IPU0, IPU1 and so on"
                raise Unreadable(problem, key, "memory-proportion-key")
            shares[f"IPU{int(digits)}"] = self.item.parse(share)
        return FrozenMap(shares)

    def schema(self) -> dict[str, Any]:
        return {"anyOf": [super().schema(), {"type": "object", "additionalProperties": self.item.schema()}]}


class Structure(Kind):
    """A small map whose first field is required, and may stand alone."""

    annotation = "Mapping[str, Any]"

    def __init__(self, expected: str, **fields: Kind) -> None:
        self.expected, self.fields = expected, fields
        self.main = next(iter(fields))

    def parse(self, raw: object) -> FrozenMap:
        given = raw if isinstance(raw, Mapping) else {self.main: raw}
        if not set(given) <= set(self.fields) or is_null(given.get(self.main)):
            raise self.refuse(raw)
        return FrozenMap(
            (name, kind.parse(given[name])) for name, kind in self.fields.items() if not is_null(given.get(name))
        )

    def schema(self) -> dict[str, Any]:
        properties = {name: kind.schema() for name, kind in self.fields.items()}
        whole = {"type": "object", "properties": properties, "required": [self.main], "additionalProperties": False}
        return {"anyOf": [whole, properties[self.main]]}


STAGE = Structure(
    "a block name, a list of them, or {blocks: [...], ipu: N}", blocks=List(Text("a block name"), split=False), ipu=IPU
)
ANCHOR = Structure(
    "a tensor name, or {tensor: NAME, output_mode: MODE, output_return_period: N}",
    tensor=Text("a tensor name"),
    output_mode=OUTPUT_MODE,
    output_return_period=Int(min=1),
)


class Phase(List):
    """A list of stages. As in PopTorch, a list of bare block names is one stage."""

    def __init__(self) -> None:
        super().__init__(STAGE, split=False)
        self.expected = "a stage or a list of stages"

    def parse(self, raw: object) -> tuple[Any, ...]:
        names_blocks = isinstance(raw, Sequence) and len(raw) > 0 and all(isinstance(item, str) for item in raw)
        return super().parse([raw] if names_blocks else raw)
