"""The file guard, and the deferred libraries. Both last for a process's life, so each test has its own."""

import contextlib
import shutil
import sqlite3
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="open files are looked up in /proc")

GUARDED = """\
import gzip, io, os, pathlib, shutil, sys, tarfile, tempfile
from io import open as early_open
from ipuopts.standin.files import FileGuard
{before}
FileGuard(sys.argv[1], lambda path: print("new", os.path.basename(path))).start()
try:
    {action}
except PermissionError:
    print("refused")
print("reads", open("run/old").read())
"""


@pytest.fixture
def guarded(tmp_path, write, python):
    def guarded(action, before=""):
        for name in ("run/old", "run/other"):
            write("trained", name)
        (tmp_path / "link").symlink_to("run/old")
        (tmp_path / "scratch").mkdir()
        mode = (tmp_path / "run/old").stat().st_mode
        done = python("-c", GUARDED.format(before=before, action=action), tmp_path / "scratch")
        assert (done.status, done.err) == (0, "")
        for name in ("run/old", "run/other", "link"):
            assert (tmp_path / name).read_text().startswith("trained") and (tmp_path / name).stat().st_mode == mode
        return done.out.splitlines(), (tmp_path / "run/old").read_text()

    return guarded


@pytest.mark.parametrize(
    ("action", "seen"),
    [
        ("print('x', end='', file=open('run/old', 'w'))", "x"),
        ("print('x', end='', file=open('run/old', 'a'))", "trainedx"),
        ("print('x', end='', file=open('link', 'r+'))", "xrained"),
        ("pathlib.Path('run/old').write_text('x')", "x"),
        ("os.write(os.open('old', os.O_WRONLY | os.O_TRUNC, dir_fd=os.open('run', os.O_RDONLY)), b'x')", "x"),
        ("os.truncate('run/old', 2)", "tr"),
        ("os.chmod('run/old', 0o600)", "trained"),
        ("os.remove('run/old'); os.unlink('link')", "trained"),
        ("shutil.rmtree('run'); os.makedirs('run')", "trained"),
        ("os.remove('link'); os.symlink('run/other', 'link')", "trained"),
        ("old = pathlib.Path('run/old'); old.unlink(); old.touch(); pathlib.Path('run/other').replace(old)", "trained"),
        ("open('run/other', 'w').write('x'); shutil.copy2('run/other', 'run/old')", "x"),
        ("open('run/other', 'w').write('x'); shutil.move('run/other', 'run/old')", "x"),
        ("open(sys.argv[1] + '/t', 'w').write('x'); os.replace(sys.argv[1] + '/t', 'run/old')", "x"),
    ],
)
def test_a_change_goes_to_a_copy_that_the_script_reads_back(action, seen, guarded):
    assert guarded(action) == ([f"reads {seen}"], "trained")


@pytest.mark.parametrize(
    "action",
    [
        "early_open('run/old', 'w')",
        "io.FileIO('run/old', 'w')",
        "import posix; posix.unlink('run/old')",
        "os.rename('run', 'moved')",
    ],
)
def test_a_change_that_cannot_be_diverted_is_refused(action, guarded):
    assert guarded(action) == (["refused", "reads trained"], "trained")


@pytest.mark.parametrize("saver", ["torch", "safetensors"])
def test_native_writers_are_diverted(saver, guarded):
    pytest.importorskip(saver)
    actions = {
        "torch": "torch.save([], 'run/other'); torch.jit.save(torch.jit.script(torch.nn.ReLU()), 'run/other')",
        "safetensors": "from safetensors.torch import save_file; save_file({'a': torch.ones(1)}, 'run/other')",
    }
    before = "import torch, warnings; warnings.simplefilter('ignore')"
    assert guarded(actions[saver], before) == (["reads trained"], "trained")


def test_a_database_is_updated_in_its_copy(guarded, tmp_path):
    before = "import sqlite3; sqlite3.connect('runs.db').executescript('create table runs (loss)')"
    action = (
        "sqlite3.connect('runs.db').executescript('insert into runs values (0.5)'); "
        "print(*sqlite3.connect('runs.db').execute('select * from runs'))"
    )
    assert guarded(action, before)[0] == ["(0.5,)", "reads trained"]
    with contextlib.closing(sqlite3.connect(tmp_path / "runs.db")) as database:
        assert database.execute("select * from runs").fetchall() == []


def test_a_new_file_is_the_scripts_own(guarded, tmp_path):
    action = "open('a', 'w').write('1'); open('a', 'a').write('2'); os.rename('a', 'b'); os.rename('run/old', 'c')"
    assert guarded(action) == (["new a", "new b", "new c", "reads trained"], "trained")
    assert ((tmp_path / "a").exists(), (tmp_path / "b").read_text()) == (False, "12")


def test_an_open_file_keeps_what_came_before_and_gets_nothing_after(guarded):
    before = "log = open('run/old', 'a'); log.write(' before')"
    assert guarded("log.write(' after'); log.close()", before) == (["reads trained before after"], "trained before")


def test_a_library_is_loaded_only_when_a_function_of_it_is_used(python, write):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    write('#include <unistd.h>\n__attribute__((constructor)) void f() { write(1, "loaded\\n", 7); }', "own.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", "own.so", "own.c"], check=True)
    source = (
        "from ipuopts.standin.libraries import defer_custom_ops; defer_custom_ops(); import ctypes\n"
        "ctypes.cdll.LoadLibrary('./absent.so'); own = ctypes.CDLL('./own.so'); print('named', flush=True)\n"
        "own.f; print(ctypes.CDLL(None).abs(-3))"
    )
    assert python("-c", source) == (0, "named\nloaded\n3\n", "")
