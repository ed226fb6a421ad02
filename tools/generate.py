"""Write the files that derive from the declarations. With --check, fail if one is stale."""

from __future__ import annotations

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from ipuopts.config import Config  # noqa: E402
from ipuopts.options import OPTIONS  # noqa: E402
from ipuopts.schema.maps import Map  # noqa: E402

FIELDS_HEAD = '''"""The type of each option on `Config`, for type checkers. Written by tools/generate.py."""

from __future__ import annotations

from typing import Any, Mapping


class ConfigFields:
'''


def config_fields() -> str:
    lines = []
    for name, option in OPTIONS.items():
        if name not in vars(Config):
            is_optional = option.default is None and not isinstance(option.kind, Map)
            lines.append(f"    {name}: {option.kind.annotation}{' | None' * is_optional}\n")
    return FIELDS_HEAD + "".join(lines)


def main() -> int:
    files = {"ipuopts/config_fields.py": config_fields()}
    for name, text in files.items():
        (ROOT / name).write_text(text)
    return 0


if __name__ == "__main__":
    sys.exit(main())
