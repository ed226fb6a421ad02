"""Write the files that derive from the declarations. tests/test_docs.py fails while one is stale."""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import Iterable, Sequence

from hazards import HAZARDS

from ipuopts.config import Config
from ipuopts.config.catalogue import figures, presets
from ipuopts.options import OPTIONS
from ipuopts.options.schema.maps import Map
from ipuopts.options.schema.option import KEPT
from ipuopts.report.reference import option_facts
from ipuopts.rules.every import RULES
from ipuopts.rules.rule import NEEDS

ROOT = Path(__file__).resolve().parent.parent
MARK = "<!-- tools/generate.py writes the rest of this page. -->\n"
FIELDS_HEAD = '''"""The type of each option on `Config`, for type checkers. Written by tools/generate.py."""

from __future__ import annotations

from typing import Any, Mapping

from ipuopts.diagnostics import Mode


class ConfigFields:
    __slots__ = ()

'''


def config_fields() -> str:
    lines = []
    for name, option in OPTIONS.items():
        if name not in vars(Config):
            is_optional = option.default is None and not isinstance(option.kind, Map)
            annotation = "Mode" if name == "mode" else option.kind.annotation
            lines.append(f"    {name}: {annotation} | None\n" if is_optional else f"    {name}: {annotation}\n")
    return FIELDS_HEAD + "".join(lines)


def section(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [header, ["---"] * len(header), *rows]
    lines = ("| " + " | ".join(" ".join(str(cell).split()) for cell in row) + " |\n" for row in cells)
    return f"\n## {title}\n\n" + "".join(lines).replace("<", "&lt;")


def options_page() -> str:
    def row(name: str) -> list[str]:
        option, facts = OPTIONS[name], option_facts(OPTIONS[name])
        aliases = ", ".join(f"`{alias.name}`" + "†" * alias.weak for alias in option.aliases)
        meaning = option.doc + (f" Also {aliases}." if aliases else "")
        return [f"`{name}`" + " (T)" * (option.scope != KEPT), facts["Takes"], facts.get("Default", ""), meaning]

    topics = itertools.groupby(OPTIONS, lambda name: OPTIONS[name].topic)
    return "".join(section(topic, ["Key", "Takes", "Default", "Meaning"], map(row, names)) for topic, names in topics)


def rules_page() -> str:
    topics: dict[str, list[Sequence[object]]] = {}
    for rule in RULES.values():
        topics.setdefault(rule.topic, []).append([f"`{rule.id}`", rule.severity, rule.doc])
    pages = [section(title, ["Rule", "Severity", "Why"], rows) for title, rows in sorted(topics.items())]
    needs = [[f"`{name}`", need] for name, need in NEEDS.items()]
    pages.append(section("Not found statically", ["Rule", "It needs"], needs))
    hazards = [
        [what, fate if isinstance(fate, str) else ", ".join(f"`{name}`" for name in fate)] for what, fate in HAZARDS
    ]
    return "".join(pages) + section("Hazards of the reference builder", ["Hazard", "Here"], hazards)


def presets_page() -> str:
    header = ["Preset", "Mode", "IPUs", "Replicas", "Micro batch", "Global batch", "Precision", "Optimizer"]
    rows = [[cell or "" for cell in figures(config).values()] for config in presets()]
    bases = ", ".join(f"`{config.name}`" for config in presets(bases=True))
    return f"\nThe bases: {bases}.\n" + section("The presets", header, [[f"`{name}`", *rest] for name, *rest in rows])


def generated() -> dict[Path, str]:
    files = {ROOT / "ipuopts" / "config" / "fields.py": config_fields()}
    for name, text in (("options", options_page()), ("rules", rules_page()), ("presets", presets_page())):
        path = ROOT / "docs" / f"{name}.md"
        files[path] = path.read_text(encoding="utf-8").partition(MARK)[0] + MARK + text
    return files


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, encoding="utf-8")
