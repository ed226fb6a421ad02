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
    "reporting sdk",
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


def name_of(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).replace(".__init__", "")


NAMES = {name_of(path) for path in MODULES}


def imports_of(path):
    """Yield the package's modules that a file imports, inside its functions and for type checkers too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in NAMES - {"ipuopts"})
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "ipuopts":
            yield from ["ipuopts"] * (node.attr in ipuopts.__all__)  # to ask where the package is imports nothing
        elif isinstance(node, ast.ImportFrom):
            package = name_of(path.parents[node.level - 1]) if node.level else None
            module = ".".join(filter(None, [package, node.module]))
            for name in [alias.name for alias in node.names if module in NAMES and alias.name != "__version__"]:
                yield f"{module}.{name}" if f"{module}.{name}" in NAMES else module


IMPORTS = {name_of(path): set(imports_of(path)) for path in MODULES}


def part_of(module):
    return f"{module}.__init__".split(".")[1]


def circle_in(imports):
    """Return the modules that are left once all that import nothing, or that nothing imports, are taken away."""
    imported = set().union(*imports.values())
    left = {name: others for name, others in imports.items() if name in imported and not others.isdisjoint(imports)}
    return sorted(left) if left == imports else circle_in(left)


@pytest.mark.parametrize("module", IMPORTS)
def test_imports_point_downward(module):
    others = {part_of(other) for other in IMPORTS[module]} - {part_of(module)}
    assert [other for other in others if LEVEL[other] >= LEVEL[part_of(module)]] == []


def test_no_modules_import_each_other_in_a_circle():
    assert circle_in({"a": {"b"}, "b": {"c"}, "c": {"b", "d"}, "d": set()}) == ["b", "c"]
    assert circle_in(IMPORTS) == []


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
    assert inside == [PACKAGE / "config" / "__init__.py", PACKAGE / "config" / "internal.py"]
