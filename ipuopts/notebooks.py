"""Read a Jupyter notebook's cells, and name them as the files of findings and tracebacks: `train.ipynb:cell 4`."""

from __future__ import annotations

import json
import re
import sys
from typing import Any

SUFFIX = ".ipynb"
_CELL = re.compile(r"(.*\.ipynb):cell (\d+)", re.DOTALL)
_SOURCE = re.compile(r'(?<!\\)"source"\s*:\s*')


class UnreadableNotebook(ValueError):
    """The file is no notebook of Python in Jupyter's format 4."""


def name_of_cell(path: str, number: int) -> str:
    """Cells are counted from 1, those of text too, as a reader sees them."""
    return f"{path}:cell {number}"


def cell_named(file: str | None) -> tuple[str, int] | None:
    """Return the notebook and the number of a cell, or None for an ordinary file."""
    name = _CELL.fullmatch(file or "")
    return (name[1], int(name[2])) if name else None


def as_jupyter_shows(file: str) -> str:
    """A running kernel gives each cell a temporary file, which its own tracebacks call `Cell In[4]`."""
    shell = sys.modules["IPython"].get_ipython() if hasattr(sys.modules.get("IPython"), "get_ipython") else None
    name_of = getattr(getattr(shell, "compile", None), "format_code_name", None)  # since IPython 8
    words = name_of(file) if name_of else None
    return " ".join(words) if words else file


def code_cells(path: str) -> dict[int, str]:
    """Return the source of each cell of code, by its number."""
    try:
        with open(path, "rb") as file:
            notebook = json.load(file)
        language = notebook.get("metadata", {}).get("kernelspec", {}).get("language", "python")
        cells = enumerate(notebook["cells"], 1)
        sources = {number: "".join(cell["source"]) for number, cell in cells if cell["cell_type"] == "code"}
    except OSError as error:
        raise UnreadableNotebook(f"{path} cannot be read: {error.strerror}") from None
    except json.JSONDecodeError as error:
        raise UnreadableNotebook(f"{path}:{error.lineno}: a notebook is JSON, and this is not: {error.msg}") from None
    except (AttributeError, KeyError, TypeError, UnicodeError):
        raise UnreadableNotebook(f"{path} is not in Jupyter's format 4; open it there and save it again") from None
    if not str(language).lower().startswith("python"):
        raise UnreadableNotebook(f"{path} is a notebook of {language}, not of Python")
    return sources


def line_in_file(path: str, cell: int, line: int) -> int:
    """Return the line of the notebook's own text that holds a cell's line, which is where a review shows a finding."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read()
        sources: list[Any] = [one["source"] for one in json.loads(text)["cells"][:cell]]
    except (OSError, ValueError, KeyError):  # it has changed since it ran
        return 1
    for key in _SOURCE.finditer(text):
        value, end = json.JSONDecoder().raw_decode(text, key.end())
        if sources and value == sources[0]:  # or else it is a key of that name among the outputs
            del sources[0]
            if not sources:  # Jupyter writes a list, with each line on its own
                return text.count("\n", 0, key.end()) + 1 + min(line, text.count("\n", key.end(), end))
    return 1
