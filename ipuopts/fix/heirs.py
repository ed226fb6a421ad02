"""Find the files that may build on those being fixed. They were not named, so they are never edited, but a fix that
changes what they get is not safe."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Callable, Collection

from ipuopts.fix.file_text import lines_of
from ipuopts.sources.files import SUFFIXES

_MOST_FILES_LISTED = 100_000
_LARGEST_FILE = 2**20
_FOLDERS_OF_TOOLS = (".git", "node_modules", "site-packages")
_MARKS_OF_A_TOOLS_FOLDER = {"pyvenv.cfg", "CACHEDIR.TAG"}
_BUILDS_ON_OTHERS = re.compile(r"\b(extends|defaults)\b")


def possible_heirs(real_paths: Collection[str], real_path: Callable[[str], str]) -> list[str] | None:
    """Return the project's files that name one of these, or one of those in turn. None if there are too many."""
    texts: dict[str, str] = {}
    parents = list(real_paths)
    for project in {_project_of(Path(path)) for path in real_paths}:
        files = _files_in(project)
        if files is None:
            return None
        for path in files:
            if real_path(path) in real_paths:
                parents.append(path)  # an heir may know it by the name of a link
            elif _BUILDS_ON_OTHERS.search(text := "".join(lines_of(Path(path).read_bytes()))):
                texts[path] = text
    heirs: list[str] = []
    while parents:
        stems = "|".join({re.escape(Path(path).stem) for path in parents})
        names = re.compile(rf"(?<!\w)(?:{stems})(?!\w)")
        parents = [path for path, text in texts.items() if names.search(text)]
        for path in parents:
            del texts[path]
        heirs += parents
    return heirs


def _project_of(file: Path) -> Path:
    """Return the checkout that holds a file, or else the working folder if that does, or else its own folder."""
    outside_a_checkout = Path.cwd() if Path.cwd() in file.parents else file.parent
    return next((folder for folder in file.parents if (folder / ".git").exists()), outside_a_checkout)


def _files_in(project: Path) -> list[str] | None:
    found, listed = [], 0
    # In a checkout a hidden folder is the project's, as `.ci` is. Elsewhere, as in a home folder, it is a program's.
    is_checkout = (project / ".git").exists()
    for folder, folders, names in os.walk(project):
        is_a_tools = os.path.basename(folder) in _FOLDERS_OF_TOOLS or not _MARKS_OF_A_TOOLS_FOLDER.isdisjoint(names)
        if is_a_tools and Path(folder) != project:
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if is_checkout or not name.startswith("."))
        listed += len(names)
        if listed > _MOST_FILES_LISTED:
            return None
        for path in (os.path.join(folder, name) for name in sorted(names) if name.lower().endswith(SUFFIXES)):
            if os.path.isfile(path) and os.access(path, os.R_OK) and os.path.getsize(path) <= _LARGEST_FILE:
                found.append(os.path.relpath(path))
    return found
