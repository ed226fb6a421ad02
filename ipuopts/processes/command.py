"""Read the command that the user already has, and find the script in it.

train.py --config pod16
python3 -u -m my_project.train
poprun --num-instances 4 --num-replicas 16 --ipus-per-replica 4 python3 train.py
"""

from __future__ import annotations

import argparse
import os
import re
import shutil
from typing import Mapping, NamedTuple, NoReturn, Sequence

from ipuopts import notebooks

_PYTHON = re.compile(r"python[\d.]*")
_CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".toml")


class Script(NamedTuple):
    """What `python` would be given."""

    target: str  # a path, or a module's name
    arguments: tuple[str, ...] = ()
    is_module: bool = False
    variables: Mapping[str, str] = {}  # what a launcher would add to its environment

    @property
    def instances(self) -> int:
        """The number of processes that the launcher would start."""
        total, local = (int(self.variables.get(f"POPDIST_NUM_{kind}_REPLICAS", 1)) for kind in ("TOTAL", "LOCAL"))
        return total // local


class UnreadableCommand(ValueError):
    """The words name nothing that can be run."""


def read_command(command: Sequence[str], is_module: bool = False) -> Script:
    """Return the script of a command. `is_module` says that `-m` stood before its first word."""
    words = list(command[1:] if command[:1] == ["--"] else command)
    variables: dict[str, str] = {}
    if words and not is_module:
        if os.path.basename(words[0]) == "poprun":
            start = next((index for index, word in enumerate(words) if _is_python(word)), None)
            if start is None:
                raise UnreadableCommand("write python after poprun's own flags, before the script")
            variables, words = _first_instance(words[1:start]), words[start:]
        if _is_python(words[0]):
            words = words[2:] if words[1:2] == ["-u"] else words[1:]
            is_module = words[:1] == ["-m"]
            if is_module:
                del words[0]
    if not words:
        raise UnreadableCommand("name a script, or -m and a module")
    return Script(words[0] if is_module else _path_of(words[0]), tuple(words[1:]), is_module, variables)


def _is_python(word: str) -> bool:
    return bool(_PYTHON.fullmatch(os.path.basename(word))) and not os.path.isdir(word)


def _path_of(name: str) -> str:
    """A package's console script, such as `pytest`, is found on the PATH."""
    if name.startswith("-"):
        raise UnreadableCommand(f"of Python's own flags, only -u and -m are taken, and not {name}")
    path = name if os.path.exists(name) else shutil.which(name)
    if path is None:
        raise UnreadableCommand(f"there is no script {name!r}; for a module, write -m before its name")
    if path.lower().endswith(_CONFIG_SUFFIXES):  # `replicas: 2` is valid Python, so it would pass in silence
        raise UnreadableCommand(
            f"{name!r} is a config; name the script that reads it, or check the config alone: ipuopts check {name}"
        )
    if path.endswith(".sh") or (path != name and not _starts_python(path)):
        raise UnreadableCommand(f"{name!r} is not a Python script; name the script that it runs")
    if path.endswith(notebooks.SUFFIX):
        try:
            notebooks.code_cells(path)
        except notebooks.UnreadableNotebook as error:
            raise UnreadableCommand(str(error)) from None
    return path


def _starts_python(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            head = file.read(512)
    except OSError:
        return False
    return head.startswith(b"#!") and b"python" in head


class _PopRunFlags(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UnreadableCommand(f"poprun: {message}")


def _first_instance(flags: Sequence[str]) -> dict[str, str]:
    """Return the variables that PopRun gives its first instance. Its other flags are about hosts and the network."""
    parser = _PopRunFlags(add_help=False, allow_abbrev=False)
    for flag in ("--num-instances", "--num-replicas", "--ipus-per-replica"):
        parser.add_argument(flag, type=int, default=1)
    counts, _ = parser.parse_known_args(flags)
    if min(vars(counts).values()) < 1:
        parser.error("its instances, replicas and IPUs are counted from 1 up")
    if counts.num_replicas % counts.num_instances:
        parser.error(f"--num-instances {counts.num_instances} does not divide --num-replicas {counts.num_replicas}")
    return {
        "POPDIST_NUM_TOTAL_REPLICAS": str(counts.num_replicas),
        "POPDIST_NUM_LOCAL_REPLICAS": str(counts.num_replicas // counts.num_instances),
        "POPDIST_NUM_IPUS_PER_REPLICA": str(counts.ipus_per_replica),
    }
