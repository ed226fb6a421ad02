"""Run a notebook's cells in order, as "Run All" would, with no Jupyter.

A line that Python cannot read and that starts with `%` or `!` is a magic or a shell line. Those that install packages
or only change the display are skipped, the common ones are run, and any other stops the notebook at its line.
"""

from __future__ import annotations

import ast
import linecache
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from types import ModuleType
from typing import Any, Callable

from ipuopts.notebooks import code_cells, name_of_cell

_SPECIAL_LINE = re.compile(r"(?P<start>\s*(?:[\w., ]+=\s*)?)(?P<mark>[%!])\s*(?P<rest>.*)", re.DOTALL)
_HELP_LINE = re.compile(r"\s*(\?+[\w.]+|[\w.]+\?+)\s*")
_INSTALLS = re.compile(
    r"(?:^|[\s/;&|(])(?:pip[\d.]*|conda|mamba|micromamba|apt|apt-get|yum|dnf|brew)\s+(?:-\S+\s+)*"
    r"(?:install|uninstall|update|upgrade|remove)\b"
)
_VARIABLE = re.compile(r"\{\{|\}\}|(?<!\$)\{([^{}]+)\}|\$(\w+)")
_INSTALLERS = ("pip", "conda", "mamba", "micromamba", "uv")
_FOR_THE_DISPLAY = """matplotlib load_ext reload_ext autoreload aimport config tensorboard precision xmode pdb who whos
html HTML markdown latex javascript js svg""".split()
_TIMERS = ("time", "timeit", "prun", "capture")  # their code is run once, with its output
_SHELL_COMMANDS = ("ls", "cat", "cp", "mv", "rm", "rmdir", "mkdir", "pwd")
_SHELL = "__notebook__"


class UnknownMagic(Exception):
    """Only Jupyter could run this line, and what follows may depend on it."""


def run_notebook(path: str) -> None:
    """Run it as `__main__`, in its own folder as Jupyter does. What a cell raises comes through."""
    path = os.path.abspath(path)
    cells = code_cells(path)
    os.chdir(os.path.dirname(path))
    sys.path.insert(0, os.getcwd())
    os.environ.setdefault("MPLBACKEND", "agg")  # or `plt.show()` would wait for a window to be closed
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update({_SHELL: _Shell(vars(main)), "display": print})
    for number, source in cells.items():
        file = name_of_cell(path, number)
        linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
        exec(compile(_as_python(source, file), file, "exec", dont_inherit=True), vars(main))


def _as_python(source: str, file: str) -> str:
    """Return a cell as plain Python, with each line where it was."""
    lines = source.split("\n")
    first = next((index for index, line in enumerate(lines) if line.strip()), 0)
    if lines[first].lstrip().startswith("%%"):
        name, _, words = lines[first].strip()[2:].partition(" ")
        if name not in _TIMERS:
            body = "\n".join(lines[first + 1 :])
            return "\n" * first + f"{_SHELL}.cell_magic({name!r}, {words!r}, {body!r})"
        lines[first] = ""
    elif lines[first][:1].isspace():  # Jupyter takes a cell that is indented as a whole
        indent = lines[first][: -len(lines[first].lstrip())]
        lines = [line[len(indent) :] if line.startswith(indent) else line for line in lines]
    while True:  # Python's own parser tells a magic from a `%` that continues an expression or stands in a string
        try:
            ast.parse("\n".join(lines), file)
        except SyntaxError as error:
            if not _rewrite_special_line(lines, (error.lineno or 1) - 1):
                raise error.with_traceback(None) from None
        else:
            return "\n".join(lines)


def _rewrite_special_line(lines: list[str], at_fault: int) -> bool:
    """Put Python in place of a magic, and say whether there was one. A command may go on over several lines."""
    first = last = min(at_fault, len(lines) - 1)
    while first and lines[first - 1].endswith("\\"):
        first -= 1
    while lines[last].endswith("\\") and last + 1 < len(lines):
        last += 1
    text = "\n".join(lines[first : last + 1]).replace("\\\n", " ")
    special = _SPECIAL_LINE.fullmatch(text)
    if special is None:
        code = re.sub(r"\S+", "pass", text) if _HELP_LINE.fullmatch(text) else None
    elif special["mark"] == "!":
        code = f"{special['start']}{_SHELL}.command({special['rest']!r}, captures={'=' in special['start']})"
    else:
        name, _, words = special["rest"].partition(" ")
        timed = re.sub(r"^\s*(-[nr]\s*\d+\s+|-[qo]\s+)*", "", words) or "pass"
        code = special["start"] + (timed if name in _TIMERS else f"{_SHELL}.line_magic({name!r}, {words!r})")
    if code is not None:
        lines[first : last + 1] = [code, *[""] * (last - first)]
    return code is not None


class _Shell:
    """What the rewritten lines call. `names` are the notebook's variables."""

    def __init__(self, names: dict[str, Any]) -> None:
        self._names = names

    def command(self, line: str, captures: bool = False) -> list[str]:
        """Run a shell line. As in Jupyter, its failure does not stop the notebook."""
        if _INSTALLS.search(line):
            return _skip(f"!{line}", "installs packages")
        done = _in_a_shell(self._expanded(line), stdout=subprocess.PIPE if captures else None)
        return str(done.stdout or "").splitlines()

    def line_magic(self, name: str, words: str) -> object:
        runners: dict[str, Callable[[str], object]] = {
            "cd": lambda folder: os.chdir(os.path.expanduser(["~", *shlex.split(folder)][-1])),
            "env": _set_variable,
            "set_env": _set_variable,
            "run": self._run_file,
        }
        if name in _INSTALLERS or name in _FOR_THE_DISPLAY:
            return _skip(f"%{name} {words}", "manages packages" if name in _INSTALLERS else "is for Jupyter itself")
        if name in _SHELL_COMMANDS:
            return self.command(f"{name} {words}")
        if name not in runners:
            raise UnknownMagic(f"only Jupyter has %{name}; remove the line, or write it in Python")
        return runners[name](self._expanded(words).strip())

    def cell_magic(self, name: str, words: str, body: str) -> None:
        if name in _FOR_THE_DISPLAY:
            _skip(f"%%{name}", "is for Jupyter itself")
        elif name in ("bash", "sh"):
            lines = body.replace("\\\n", " ").split("\n")
            for line in filter(_INSTALLS.search, lines):
                _skip(line, "installs packages")
            _in_a_shell("\n".join(":" if _INSTALLS.search(line) else line for line in lines)).check_returncode()
        elif name == "writefile" and words.strip():
            *flags, file = shlex.split(self._expanded(words))
            with open(os.path.expanduser(file), "a" if flags else "w", encoding="utf-8") as stream:
                stream.write(body if body.endswith("\n") else body + "\n")
        else:
            raise UnknownMagic(f"only Jupyter has %%{name}; remove the cell, or write it in Python")

    def _run_file(self, words: str) -> None:
        argv, sys.argv = sys.argv, shlex.split(words)
        try:
            if not sys.argv or not sys.argv[0].endswith(".py"):
                raise UnknownMagic("%run takes a Python file here, and no flags before it")
            self._names.update(runpy.run_path(sys.argv[0], run_name="__main__"), __name__="__main__")
        finally:
            sys.argv = argv

    def _expanded(self, line: str) -> str:
        """Fill in `{expression}` and `$name`. What is no Python is left for the shell, as `$HOME` is."""

        def value(found: re.Match[str]) -> str:
            if found[2]:
                return str(self._names.get(found[2], found[0]))
            try:
                return str(eval(found[1], self._names)) if found[1] else found[0][0]
            except Exception:
                return found[0]

        return _VARIABLE.sub(value, line)


def _in_a_shell(commands: str, stdout: int | None = None) -> subprocess.CompletedProcess[str]:
    sys.stdout.flush()
    return subprocess.run(commands, shell=True, executable=shutil.which("bash"), stdout=stdout, text=True, check=False)


def _set_variable(words: str) -> str | None:
    """`%env NAME` reads one, and `%env NAME=VALUE` or `%env NAME VALUE` sets it."""
    name, *value = re.split(r"\s*=\s*|\s+", words, maxsplit=1)
    if value:
        os.environ[name] = value[0]
    return os.environ.get(name)


def _skip(line: str, reason: str) -> list[str]:
    print(f"ipuopts: skipped, since it {reason}: {line.strip()}", file=sys.stderr)
    return []
