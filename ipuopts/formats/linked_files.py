"""Files that another tool's config names, such as a trainer's `ipu_config_name`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Mapping

from ipuopts.diagnostics import ConfigError, Origin
from ipuopts.sources.text import read_text
from ipuopts.sources.tree import Sheet
from ipuopts.sources.yaml_tree import parse_yaml
from ipuopts.wording import shown


def find_linked(name: str, named_at: Origin) -> str | None:
    """Return the file that a config names.

    Its tool looks from the folder that it is started in. That is taken to be the config's folder, the nearest one
    above it that has the file, or else the current one.
    """
    folders = Path(os.path.abspath(named_at.file)).parents if named_at.file else ()
    for folder in (*map(str, folders), ""):
        path = os.path.join(folder, name)
        if os.path.isfile(path):
            return path if os.path.isabs(named_at.file or name) else os.path.relpath(path)
    return None


def open_linked(path: str) -> Sheet:
    """Parse a file that `find_linked` found."""
    origin = Origin("file", path)
    tree = parse_yaml(read_text(path), origin)
    if not isinstance(tree.root, Mapping):
        message = f"expected a map of keys to values, not {shown(tree.root)}"
        raise ConfigError.at(origin.replace(line=1, column=1), "no-ipu-options", message)
    return Sheet(tree.root, origin.at(tree.root), tuple(tree.problems))
