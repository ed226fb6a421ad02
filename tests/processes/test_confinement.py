"""The confinement, on each kind of system. The scripts import no torch, and call `seal` where a compile would."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest
import systems

from ipuopts.processes import denial

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the systems are arranged with Linux's own means")

OVERLAYS = ("as-it-is", "user", "user mounted")
DENIALS = ("docker", "user docker")
ALL = (*OVERLAYS, *DENIALS)

WORK = """\
from ipuopts.processes.command import read_command
from ipuopts.processes.main import run_as_main
def work(send, *command):
    run_as_main(read_command(command))
"""
COMMAND = """\
import argparse, sys, time, work
from ipuopts.cli.user_code import add_confinement_flags, add_script_arguments, confinement_of
from ipuopts.processes.confinement import CannotConfine
from ipuopts.processes.supervised import Supervised
parser = argparse.ArgumentParser(); add_confinement_flags(parser); add_script_arguments(parser)
args = parser.parse_args()
process = Supervised.start(work.work, args.command, 1, confinement=confinement_of(args))
try:
    while not process.has_ended:
        time.sleep(0.01)
    process.events()
except CannotConfine as error:
    print(error)
finally:
    process.stop()
"""
PRELUDE = """\
import os, pathlib, shutil, socket, subprocess, sys
from pathlib import Path
from ipuopts.processes.confinement import seal
def attempt(action):
    try:
        action()
    except OSError:
        return "refused"
    return "done"
"""


def state_of(folder):
    """All that a script could change of each file."""
    return {
        str(path.relative_to(folder)): (path.lstat().st_mode, path.lstat().st_mtime_ns, path.read_bytes())
        if path.is_file()
        else path.lstat().st_mode
        for path in folder.rglob("*")
    }


class Machine:
    """A home, a project with a trained checkpoint, and a folder outside it."""

    def __init__(self, folder, python):
        self.folder, self._python = folder, python
        for name in ("project/out/last.pt", "project/data/images", "project/log", "elsewhere/last.pt"):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text("trained")
        for name in ("home", "tmp", "command"):
            (folder / name).mkdir()
        (folder / "project/latest").symlink_to("out/last.pt")
        (folder / "command/work.py").write_text(WORK)
        (folder / "command/command.py").write_text(COMMAND)

    def run(self, system, source, *flags, arguments=(), **variables):
        """Return the lines that the script printed. `changed` then names what differs on the machine."""
        (self.folder / "project/train.py").write_text(PRELUDE + textwrap.dedent(source))
        before = state_of(self.folder)
        done = self._python(
            *(self.folder / "command/command.py", *flags, "train.py", *arguments),
            launcher=systems.launcher(system, self.folder),
            PYTHONPATH=os.pathsep.join([str(self.folder / "command"), str(Path(systems.__file__).parent.parent)]),
            PYTHONDONTWRITEBYTECODE="1",
            HOME=str(self.folder / "home"),
            TMPDIR=str(self.folder / "tmp"),
            **variables,
        )
        if done.status == systems.CANNOT_ARRANGE:
            pytest.skip("this test may mount nothing here")
        assert (done.status, done.err) == (0, "")
        after = state_of(self.folder)
        self.changed = sorted(name for name in {*before, *after} if before.get(name) != after.get(name))
        assert "Traceback" not in done.out, done.out
        return done.out.splitlines()


@pytest.fixture
def machine(monkeypatch, python):
    for name in [name for name in os.environ if name.startswith(("HF_", "TORCH_HOME", "XDG_", "TRANSFORMERS_"))]:
        monkeypatch.delenv(name)
    with tempfile.TemporaryDirectory() as folder:  # pytest's own are too deep for a Unix socket's name
        machine = Machine(Path(folder).resolve(), python)
        monkeypatch.chdir(machine.folder / "project")
        yield machine


@pytest.fixture(scope="module")
def overlays():
    if subprocess.run(["sh", "-c", "unshare -Urm true"], capture_output=True).returncode:
        pytest.skip("this system forbids user namespaces")


@pytest.mark.parametrize("system", ALL)
def test_the_script_reads_back_what_it_wrote_and_the_machine_keeps_none_of_it(system, machine):
    source = """
        shutil.rmtree("out", ignore_errors=True); os.makedirs("out/new"); print(os.listdir("out"))
        Path("out/last.pt").write_text("zeros"); print(Path("latest").read_text())
        subprocess.run("echo ' more' >> log; cp log copy; mv out/new out/newer; rm latest", shell=True, check=True)
        print(Path("copy").read_text().strip(), Path("data/images").read_text())
        seal()
        import mmap, sqlite3
        with open("log", "r+b") as file:
            mmap.mmap(file.fileno(), 0)[:2] = b"XX"
        sqlite3.connect("runs.db").executescript("create table runs (loss)")
        os.link("log", "linked"); os.chmod("log", 0o600); print(Path("linked").read_text().strip())
        Path(sys.argv[1], "made").write_text("by its whole path"); print(Path("out/made").read_text())
    """
    lines = machine.run(system, source, arguments=[machine.folder / "project/out"])
    assert lines == ["['new']", "zeros", "trained more trained", "XXained more", "by its whole path"]
    assert machine.changed == []


@pytest.mark.parametrize("system", ["as-it-is", "user", *DENIALS])
def test_a_checkpoint_is_renamed_into_another_folder(system, machine):
    source = """
        for name in "before", "after":
            os.mkdir("part"); Path("part/model").touch(); Path("best").touch()
            os.rename("part", f"out/{name}"); os.replace("best", f"out/{name}/best")
            print(sorted(os.listdir(f"out/{name}")))
            seal()
    """
    if system in DENIALS and denial.landlock_version() < 2:
        pytest.skip("needs Linux 5.19")
    assert (machine.run(system, source), machine.changed) == (["['best', 'model']"] * 2, [])


OUTSIDE = """
    there = Path(os.environ["THERE"])
    print(attempt(lambda: there.write_text("zeros")), attempt(lambda: Path("../elsewhere/new").touch()))
    print(attempt(lambda: (Path.home() / ".netrc").touch()), attempt(lambda: os.truncate(there, 1)))
    os.chmod(there, 0o600); os.utime(there, (0, 0)); attempt(lambda: Path("data/images").write_text("zeros"))
    print(attempt(lambda: shutil.rmtree(there.parent)))
"""


@pytest.mark.parametrize("system", OVERLAYS)
def test_an_overlay_takes_writes_anywhere(system, machine, overlays):
    lines = machine.run(system, OUTSIDE, THERE=str(machine.folder / "elsewhere/last.pt"))
    # Beside a mount, a folder is a mount itself, which can be emptied and not removed.
    assert lines == ["done done", "done done", "refused" if "mounted" in system else "done"]
    assert machine.changed == []


@pytest.mark.parametrize("system", DENIALS)
def test_without_one_writes_outside_the_working_folder_are_denied(system, machine):
    lines = machine.run(system, OUTSIDE, THERE=str(machine.folder / "elsewhere/last.pt"))
    assert (lines, machine.changed) == (["refused refused", "refused refused", "refused"], [])


@pytest.mark.parametrize("system", ALL)
def test_caches_are_real_until_the_seal_and_named_folders_throughout(system, machine):
    source = """
        cache = Path.home() / ".cache/huggingface"
        (cache / "model").write_text("fetched"); Path("downloads/a").touch()
        seal()
        attempt(lambda: (cache / "features").write_text("zeros")); Path("downloads/b").touch()
        print((cache / "model").read_text())
    """
    assert machine.run(system, source, "--write", "downloads") == ["fetched"]
    made = [name for name in machine.changed if (machine.folder / name).is_file()]
    assert made == ["home/.cache/huggingface/model", "project/downloads/a", "project/downloads/b"]
    assert not (machine.folder / "home/.cache/torch").exists()


@pytest.mark.parametrize("system", ["as-it-is", "docker"])
def test_a_cache_in_the_working_folder_leaves_the_rest_confined(system, machine):
    machine.run(system, "Path('hub/model').touch(); os.remove('log')", TORCH_HOME=".")
    assert machine.changed == ["project/hub", "project/hub/model"]


def test_a_cache_among_the_users_files_leaves_them_confined(machine):
    source = "attempt(Path('../elsewhere/last.pt').unlink); Path('../elsewhere/hub/model').touch()"
    machine.run("as-it-is", source, TORCH_HOME="../elsewhere")
    assert machine.changed == ["elsewhere/hub", "elsewhere/hub/model"]


@pytest.mark.parametrize("system", ["user", "docker"])
def test_the_script_can_end_its_own_processes_and_no_other(system, machine):
    if denial.landlock_version() < 6:
        pytest.skip("needs Linux 6.12")
    source = """
        child = subprocess.Popen(["sleep", "600"])
        seal()
        print(attempt(lambda: os.kill(os.getppid(), 0)), attempt(child.kill), child.wait())
    """
    assert machine.run(system, source) == ["refused done -9"]


def test_a_user_writes_in_a_folder_of_another_group(machine, overlays):
    os.mkdir("of-the-team")
    os.makedirs("../elsewhere/of-the-team/mine")
    source = "print(attempt(Path('of-the-team/new').touch), attempt(lambda: os.mkdir(sys.argv[1])))"
    assert machine.run("user", source, arguments=["../elsewhere/of-the-team/mine/run"]) == ["done done"]
    assert machine.changed == []


@pytest.fixture
def server():
    """Listen on loopback, by TCP and UDP. Yields the port, and a function that returns all that has arrived."""
    stream = socket.create_server(("127.0.0.1", 0))
    datagrams = socket.socket(type=socket.SOCK_DGRAM)
    datagrams.bind(stream.getsockname())
    datagrams.setblocking(False)
    stream.setblocking(False)

    def received():
        words = []
        with contextlib.suppress(BlockingIOError):
            while True:
                with stream.accept()[0] as connection, connection.makefile() as text:
                    words += text.read().split()
        with contextlib.suppress(BlockingIOError):
            while True:
                words.append(datagrams.recv(99).decode().strip())
        return sorted(words)

    with stream, datagrams:
        yield stream.getsockname()[1], received


SENDING = """
    import concurrent.futures, multiprocessing
    address = "127.0.0.1", int(sys.argv[1])
    CHILD = "import socket; own = socket.create_connection(%r) if {} else None; " % (address,)
    CHILD += "print(flush=True); input(); (own or socket.create_connection(%r)).send(b'child ')" % (address,)
    children = [subprocess.Popen([sys.executable, "-c", CHILD.format(held)], stdin=-1, stdout=-1, stderr=-1)
                for held in (True, False)]
    [child.stdout.readline() for child in children]
    early, unconnected, datagrams = socket.create_connection(address), socket.socket(), socket.socket(type=2)
    thread = concurrent.futures.ThreadPoolExecutor(1); thread.submit(int).result()
    workers = multiprocessing.Manager(); shared = workers.list()
    multiprocessing = multiprocessing.get_context("fork")
    go, opened = multiprocessing.Semaphore(0), multiprocessing.Semaphore(0)
    def forked():
        own = socket.create_connection(address); opened.release(); go.acquire(); attempt(lambda: own.send(b"forked "))
    fork = multiprocessing.Process(target=forked); fork.start(); opened.acquire()
    early.send(b"before ")
    seal()
    attempt(lambda: early.send(b"open "))
    attempt(lambda: (unconnected.connect(address), unconnected.send(b"unconnected ")))
    attempt(lambda: datagrams.sendto(b"datagram", address))
    attempt(lambda: socket.create_connection(address).send(b"new "))
    thread.submit(attempt, lambda: socket.create_connection(address).send(b"thread ")).result()
    go.release(); fork.join()
    [child.communicate(b"\\n") for child in children]
    thread.submit(shared.append, "a worker still answers").result(); print(shared[0])
"""


@pytest.mark.parametrize("system", ["as-it-is", "user", *DENIALS])
def test_after_the_seal_nothing_reaches_the_network(system, machine, server):
    port, received = server
    assert machine.run(system, SENDING, arguments=[port]) == ["a worker still answers"]
    assert received() == ["before"]


def test_a_flag_allows_the_network(machine, server):
    port, received = server
    machine.run("as-it-is", SENDING, "--allow-network", arguments=[port])
    assert received() == ["before", "child", "child", "datagram", "forked", "new", "open", "thread", "unconnected"]


def test_logging_services_are_off_whatever_the_user_has_set(machine):
    source = "print(os.environ['WANDB_MODE'], os.environ['MLFLOW_TRACKING_URI'].partition(':')[0])"
    assert machine.run("as-it-is", source, WANDB_MODE="online", MLFLOW_TRACKING_URI="databricks") == ["disabled file"]


@pytest.mark.parametrize(
    ("system", "way_out"), [("docker no-landlock", ["--write", "/"]), ("no-seccomp", ["--allow-network"])]
)
def test_a_system_that_cannot_confine_starts_no_script_unless_told_to(system, way_out, machine, overlays):
    (refusal,) = machine.run(system, "os.remove('log')")
    assert refusal.startswith("this system cannot keep the script from") and refusal.endswith(" ".join(way_out))
    assert machine.changed == []
    assert machine.run(system, "print('ran')", *way_out) == ["ran"]
