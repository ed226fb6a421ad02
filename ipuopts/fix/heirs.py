"""Find the files that may build on those being fixed. They were not named, so they are never edited, but a fix that
changes what they get is not safe."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Collection

from ipuopts.fix.file_text import lines_of

_MOST_FILES_LISTED = 100_000
_LARGEST_FILE = 2**20
_SUFFIXES = (".yaml", ".yml", ".json", ".toml")
_BUILDS_ON_OTHERS = re.compile(r"\b(extends|defaults)\b")


def possible_heirs(real_paths: Collection[str]) -> list[str] | None:
    """Return the project's files that name one of these, or one of those in turn. None if there are too many."""
    texts: dict[str, str] = {}
    for project in {_project_of(Path(path)) for path in real_paths}:
        files = _files_in(project)
        if files is None:
            return None
        for path in files:
            text = "" if os.path.realpath(path) in real_paths else "".join(lines_of(Path(path).read_bytes()))
            if _BUILDS_ON_OTHERS.search(text):
                texts[path] = text
    heirs: list[str] = []
    parents = list(real_paths)
    while parents:
        names = re.compile("|".join(rf"(?<!\w){re.escape(Path(path).stem)}(?!\w)" for path in parents))
        parents = [path for path, text in texts.items() if path not in heirs and names.search(text)]
        heirs += parents
    return heirs


def _project_of(file: Path) -> Path:
    """Return the checkout that holds a file, or else the working folder if that does, or else its own folder."""
    outside_a_checkout = Path.cwd() if Path.cwd() in file.parents else file.parent
    return next((folder for folder in file.parents if (folder / ".git").exists()), outside_a_checkout)


def _files_in(project: Path) -> list[str] | None:
    found, listed = [], 0
    for folder, folders, names in os.walk(project):
        is_installed = "pyvenv.cfg" in names or os.path.basename(folder) in ("node_modules", "site-packages")
        folders[:] = [] if is_installed else sorted(name for name in folders if not name.startswith("."))
        listed += len(names)
        if listed > _MOST_FILES_LISTED:
            return None
        for path in (os.path.join(folder, name) for name in sorted(names) if name.lower().endswith(_SUFFIXES)):
            if os.path.isfile(path) and os.access(path, os.R_OK) and os.path.getsize(path) <= _LARGEST_FILE:
                found.append(os.path.relpath(path))
    return found
