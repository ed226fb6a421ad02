"""The commands that users put after `ipuopts trace`."""

import os

import pytest

from ipuopts.config.launch import POPRUN, Launch, poprun_launch
from ipuopts.processes.command import Script, UnreadableCommand, read_command


@pytest.fixture(autouse=True)
def scripts(write):
    write("", "train.py")
    write("", "run.sh")


@pytest.mark.parametrize(
    "start", ["", "--", "python", "python3.8 -u", ".venv/bin/python", "poprun -vv --host a,b python3"]
)
def test_the_script_is_found_and_its_words_are_its_own(start):
    assert read_command(f"{start} train.py -m python -u".split())[:3] == ("train.py", ("-m", "python", "-u"), False)


def test_a_module():
    assert read_command(["python", "-u", "-m", "a.b", "c"]) == read_command(["a.b", "c"], True)
    assert read_command(["a.b", "c"], True) == Script("a.b", ("c",), True)


def test_a_console_script_is_found_on_the_path(write, monkeypatch, tmp_path):
    for name, interpreter in (("fit", "/usr/bin/env python3"), ("submit", "/bin/sh")):
        os.chmod(write(f"#!{interpreter}\n", f"bin/{name}"), 0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert read_command(["fit"]).target == str(tmp_path / "bin/fit")
    with pytest.raises(UnreadableCommand, match="not a Python script"):
        read_command(["submit"])


def test_a_config_is_not_run_though_python_could(write):
    with pytest.raises(UnreadableCommand, match=r"is a config; .* ipuopts check .*job\.yaml"):
        read_command([str(write("replicas: 2", "job.yaml"))])


def test_poprun_s_flags_become_its_first_instance(monkeypatch):
    words = "poprun --num-instances=4 --num-replicas 16 --ipus-per-replica 2 --remove-partition=no python3 train.py"
    for name, value in read_command([*words.split(), "--num-replicas", "1"]).variables.items():
        monkeypatch.setenv(name, value)
    assert poprun_launch() == Launch(POPRUN, 0, 4, 16, 2)


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("python", "name a script"),
        ("python -m", "name a script"),
        ("python -O train.py", "not -O"),
        ("absent.py", "there is no script"),
        ("run.sh", "not a Python script"),
        ("poprun train.py", "write python"),
        ("poprun --num-replicas x python train.py", "invalid int value"),
        ("poprun --num-instances 0 python train.py", "from 1 up"),
        ("poprun --num-instances 3 --num-replicas 4 python train.py", "does not divide"),
    ],
)
def test_what_cannot_be_traced_says_why(command, said):
    with pytest.raises(UnreadableCommand, match=said):
        read_command(command.split())
