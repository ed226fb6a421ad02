"""Notebooks, run in this process."""

import json
import os
import sys
import traceback
from pathlib import Path

import pytest

from ipuopts import notebooks
from ipuopts.processes.command import UnreadableCommand, read_command
from ipuopts.processes.notebook import UnknownMagic, run_notebook


def notebook(*sources):
    """Return its text as Jupyter saves it. The first cell is of text."""
    cells = [{"cell_type": "markdown", "source": ["# Title\n", "%pip"]}]
    outputs = [{"data": {"source": "a decoy"}}]
    cells += [{"cell_type": "code", "outputs": outputs, "source": one.splitlines(keepends=True)} for one in sources]
    return json.dumps({"cells": cells, "metadata": {}, "nbformat": 4}, indent=1)


@pytest.fixture
def run(write, monkeypatch, capfd):
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setenv("COLOUR", "red")

    def run(*sources):
        run_notebook(write(notebook(*sources), "project/n.ipynb"))
        return capfd.readouterr()

    return run


@pytest.mark.parametrize(
    "line",
    [
        "%pip -q install -r requirements.txt",
        "! pip install 'a>=1' \\\n    b",
        "!{sys.executable} -m pip -q install a",
        "!apt-get update && apt-get install -y a",
        "!sudo apt -qq install a",
        "%conda install a",
        "%%bash\nif true; then\n  apt-get install -y \\\n a\nfi",
        "%load_ext a.logger",
        "%matplotlib inline",
    ],
)
def test_what_installs_or_serves_jupyter_is_skipped_aloud(line, run, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))  # so that a miss installs nothing
    out, err = run(line, "print('on')")
    assert out == "on\n" and err.startswith("ipuopts: skipped, since it ") and err.count("\n") == 1


@pytest.mark.parametrize(
    ("source", "printed"),
    [
        ("n = 2\nfor i in range(n):\n    !echo {i + 1} $n $COLOUR ${COLOUR} {{x}}", "1 2 red red {x}\n2 2 red red {x}"),
        ("names = !echo a; echo b\nprint(names)", "['a', 'b']"),
        ("!echo \"it's (\"\n!false\nprint('on')", "it's (\non"),
        ("x = (7\n% 4)\ns = '''\n!rm\n'''\nprint(x, s.strip(), 1\n!= 2)", "3 !rm True"),
        ("%%time\nx = 1\n%timeit -n 9 -r 9 print(x)\ny = %time x + 1\nprint(y)", "1\n2"),
        ("%env COLOUR=blue\n!echo $COLOUR", "blue"),
        ("%mkdir a\n%cd a\nimport os; print(os.getcwd().split('/')[-2:])", "['project', 'a']"),
        ("%%bash\necho a\necho b", "a\nb"),
        ("print?\n\n", ""),
        ("  x = 1\n  print(x)", "1"),
    ],
)
def test_shell_lines_and_common_magics_run(source, printed, run):
    assert run(source).out.strip() == printed


def test_a_written_file_can_be_imported_and_run(run):
    assert run("%%writefile part_of_n.py\nx = 5", "%run part_of_n.py\nprint(x, __name__)").out == "5 __main__\n"


@pytest.mark.parametrize(
    ("source", "kind"), [("%sql select", UnknownMagic), ("%%cython\nx", UnknownMagic), ("1 / 0", ZeroDivisionError)]
)
def test_a_failure_names_its_cell_and_line(source, kind, run):
    with pytest.raises(kind) as raised:
        run("pass", "\n" + source)
    (frame,) = [frame for frame in traceback.extract_tb(raised.tb) if ".ipynb" in frame.filename]
    assert (os.path.basename(frame.filename), frame.lineno, frame.line) == ("n.ipynb:cell 3", 2, source.split("\n")[0])


def test_a_syntax_error_is_the_users_own(run):
    with pytest.raises(SyntaxError) as raised:
        run("!echo \\\n a\nx = (1 2)")
    assert (os.path.basename(raised.value.filename), raised.value.lineno) == ("n.ipynb:cell 2", 3)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("{\n<<<<<<< HEAD", "n.ipynb:2: a notebook is JSON"),
        ('{"worksheets": []}', "format 4"),
        ('{"cells": [], "metadata": {"kernelspec": {"language": "R"}}}', "a notebook of R"),
    ],
)
def test_a_file_that_is_no_notebook_is_wrong_usage(text, said, write):
    with pytest.raises(UnreadableCommand, match=said):
        read_command([write(text, "n.ipynb")])


def test_a_cells_line_is_found_in_the_file(write):
    path = write(notebook("same\n", "same\n", "a\nb\nc"), "n.ipynb")
    lines = Path(path).read_text().split("\n")
    assert lines[notebooks.line_in_file(path, 4, 2) - 1].strip() == '"b\\n",'
    assert notebooks.line_in_file(path, 2, 1) < notebooks.line_in_file(path, 3, 1)
