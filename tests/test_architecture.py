import ast
from pathlib import Path

import pytest

import ipuopts

PACKAGE = Path(ipuopts.__file__).parent
# Lowest first. A module imports from its own part, or from parts in earlier rows.
LAYERS = [
    "files notebooks redaction values wording",
    "fixes",
    "diagnostics",
    "sdk",
    "options offline",
    "sources",
    "formats",
    "config",
    "rules",
    "backends caching fix",
    "building diff",
    "report",
    "model",
    "trace",
    "api drop_ins optim",
    "training",
    "processes",
    "fit",
    "standin hydra",
    "compile",
    "cli",
    "__init__ __main__",
]
LEVEL = {part: level for level, row in enumerate(LAYERS) for part in row.split()}
MODULES = sorted(PACKAGE.rglob("*.py"))


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        else:
            names = [f"{node.module}.{alias.name}" for alias in node.names] if isinstance(node, ast.ImportFrom) else []
        yield from (name.split(".")[1] for name in names if name.startswith("ipuopts.") and "__version__" not in name)


@pytest.mark.parametrize("path", MODULES, ids=lambda path: str(path.relative_to(PACKAGE)))
def test_imports_point_downward(path):
    part = path.relative_to(PACKAGE).with_suffix("").parts[0]
    assert [other for other in imported_parts(path) if other != part and LEVEL[other] >= LEVEL[part]] == []


def test_nothing_evaluates_text():
    modules = [path for path in MODULES if path != PACKAGE / "processes" / "notebook.py"]  # which runs a user's cells
    calls = [node for path in modules for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Call)]
    names = {getattr(call.func, "id", None) for call in calls}
    assert "isinstance" in names
    assert names.isdisjoint({"eval", "exec"})


def test_only_the_internal_interface_reaches_inside_a_config():
    private = {name for name in ipuopts.Config.__slots__ if name.startswith("_")}

    def reaches_inside(node):
        return isinstance(node, ast.Attribute) and node.attr in private and getattr(node.value, "id", "") != "self"

    inside = [path for path in MODULES if any(map(reaches_inside, ast.walk(ast.parse(path.read_text()))))]
    assert inside == [PACKAGE / "config" / "internal.py"]
