"""The deferred libraries, which last for a process's life."""

import shutil
import subprocess

import pytest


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
