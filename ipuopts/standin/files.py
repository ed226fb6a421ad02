"""Keep a script that goes on past a compile from changing any file that exists by then.

Its weights are untrained, and its checkpoints have the names of real ones. So a write to such a file goes to a copy in
the scratch folder, where the script's later reads find it, and a deletion is skipped. Whatever Python code gets round
those wrappers meets an audit hook, which refuses it.
"""

from __future__ import annotations

import builtins
import contextlib
import errno
import fcntl
import functools
import gc
import importlib
import io
import os
import pathlib
import shutil
import sys
import tempfile
from typing import Any, Callable

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_NOT_FILES = ("/dev/", "/proc/", "/sys/")
_CHANGING_EVENTS = ("os.truncate", "os.chmod", "os.chown", "os.utime")

Function = Callable[..., Any]


def flush_open_files() -> None:
    """Write out what the script's files have buffered, as the interpreter would at its exit."""
    for thing in gc.get_objects():
        if type(thing) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with contextlib.suppress(OSError, ValueError):
                thing.flush()


class FileGuard:
    """`scratch` is a folder that vanishes with the script. `note_new` is told of each file that the script makes."""

    def __init__(self, scratch: str, note_new: Callable[[str], None]) -> None:
        self._scratch, self._note_new = os.path.join(os.path.realpath(scratch), ""), note_new
        self._copies: dict[str, str] = {}
        self._new: set[str] = set()
        self._spared: set[str] = set()  # what the script believes that it has removed

    def start(self) -> None:
        """Guard this process for the rest of its life."""
        flush_open_files()
        self._divert_open_files()
        # Up to Python 3.10, pathlib holds on to the functions of `os`.
        holders = os, getattr(pathlib, "_normal_accessor", None)
        wrappers: list[tuple[Any, str, Function]] = [
            (builtins, "open", self._open),
            (io, "open", self._open),
            (os, "open", self._open_descriptor),
            (shutil, "rmtree", self._remove),
            *[(holder, name, self._remove) for holder in holders for name in ("remove", "unlink", "rmdir")],
            *[(holder, name, self._rename) for holder in holders for name in ("rename", "replace")],
            *[(holder, name, self._change) for holder in holders for name in ("truncate", "chmod", "utime")],
            *[(holder, "mkdir", self._make_folder) for holder in holders],
            *[(holder, "symlink", self._make_link) for holder in holders],
            # These write from native code, out of the audit hook's sight.
            (sys.modules.get("torch._C"), "PyTorchFileWriter", self._write_natively),
            (_imported("safetensors.torch"), "serialize_file", self._save_second_argument),
            (sys.modules.get("torch.jit"), "save", self._save_second_argument),
            *[(_imported(name), "connect", self._update_natively) for name in ("sqlite3", "sqlite3.dbapi2")],
        ]
        for module, name, wrapper in wrappers:
            if hasattr(module, name):
                setattr(module, name, functools.partial(wrapper, getattr(module, name)))
        sys.addaudithook(self._audit)

    def _divert_open_files(self) -> None:
        """A file that is already open for writing, such as a log, goes on in its copy."""
        for descriptor in map(int, os.listdir("/dev/fd")):
            with contextlib.suppress(OSError):  # the listing's own descriptor is closed by now
                flags, path = fcntl.fcntl(descriptor, fcntl.F_GETFL), os.path.realpath(f"/dev/fd/{descriptor}")
                if flags & _WRITING and self._is_kept_file(path) and not os.path.sameopenfile(descriptor, 2):
                    copy = os.open(self._to_write(path), flags)
                    os.lseek(copy, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
                    os.dup2(copy, descriptor)
                    os.close(copy)

    def _is_kept(self, path: str) -> bool:
        return os.path.lexists(path) and path not in self._new and not path.startswith((self._scratch, *_NOT_FILES))

    def _is_kept_file(self, path: str) -> bool:
        return os.path.isfile(path) and self._is_kept(path)

    def _to_read(self, file: Any) -> Any:
        return self._copies.get(_target(file), file) if self._copies else file

    def _to_write(self, file: Any, keeps_content: bool = True) -> Any:
        """Return the file itself, or its copy if it must be kept."""
        path = _target(file)
        if not self._is_kept_file(path):
            return file
        if path not in self._copies:
            copy = os.path.join(tempfile.mkdtemp(dir=self._scratch), os.path.basename(path))
            shutil.copyfile(path if keeps_content else os.devnull, copy)
            self._copies[path] = copy
        return self._copies[path]

    def _open(self, real: Function, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        writes = not set(mode).isdisjoint("wax+")
        used = self._to_write(file, keeps_content="w" not in mode) if writes else self._to_read(file)
        if used is not file:
            kwargs.pop("opener", None)  # that of pathlib in Python 3.8 would open the original
        return real(used, mode, *args, **kwargs)

    def _open_descriptor(self, real: Function, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
        path = _in_folder(path, kwargs.pop("dir_fd", None))
        return real(self._to_write(path) if flags & _WRITING else self._to_read(path), flags, *args, **kwargs)

    def _change(self, real: Function, path: Any, *args: Any, **kwargs: Any) -> Any:
        return real(self._to_write(path), *args, **kwargs)

    def _remove(self, real: Function, path: Any, *args: Any, **kwargs: Any) -> None:
        entry = _entry(path, kwargs.get("dir_fd"))
        if self._is_kept(entry):
            self._spared.add(entry)
        else:
            real(path, *args, **kwargs)

    def _is_spared(self, path: Any, folder_descriptor: int | None) -> bool:
        """Say whether something stands at a path only because its removal, or its folder's, was skipped."""
        entry = pathlib.PurePath(_entry(path, folder_descriptor))
        return os.path.lexists(entry) and not self._spared.isdisjoint(map(str, (entry, *entry.parents)))

    def _make_folder(self, real: Function, path: Any, *args: Any, **kwargs: Any) -> None:
        if not self._is_spared(path, kwargs.get("dir_fd")):
            real(path, *args, **kwargs)

    def _make_link(self, real: Function, src: Any, dst: Any, *args: Any, **kwargs: Any) -> None:
        if not self._is_spared(dst, kwargs.get("dir_fd")):
            real(src, dst, *args, **kwargs)

    def _rename(self, real: Function, src: Any, dst: Any, **kwargs: Any) -> None:
        keeps_source = self._is_kept(_entry(src))
        if kwargs or not os.path.isfile(src) or not (keeps_source or self._is_kept(_entry(dst))):
            real(src, dst, **kwargs)
            return
        shutil.copyfile(src, dst)  # it opens both files through the wrapper
        if not keeps_source:
            os.remove(src)

    def _write_natively(self, real: Function, file: Any, *args: Any, **kwargs: Any) -> Any:
        return real(self._for_native_code(file), *args, **kwargs)

    def _save_second_argument(self, real: Function, content: Any, f: Any, *args: Any, **kwargs: Any) -> Any:
        return real(content, self._for_native_code(f), *args, **kwargs)

    def _update_natively(self, real: Function, database: Any, *args: Any, **kwargs: Any) -> Any:
        return real(self._to_write(database), *args, **kwargs)

    def _for_native_code(self, file: Any) -> Any:
        self._create(_target(file))
        return self._to_write(file, keeps_content=False)

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if (event == "open" and args[2] & _WRITING) or event in _CHANGING_EVENTS:
            path = _target(args[0])
            if os.path.isfile(path):
                self._refuse_if_kept(path)
            elif event == "open":
                self._create(path)
        elif event == "os.mkdir":
            self._create(_entry(args[0], args[2]))
        elif event == "os.remove":
            self._refuse_if_kept(_entry(*args))
        elif event == "os.rename":
            source, destination = _entry(args[0], args[2]), _entry(args[1], args[3])
            self._refuse_if_kept(source)
            self._refuse_if_kept(destination)
            self._create(destination)

    def _refuse_if_kept(self, path: str) -> None:
        if self._is_kept(path):
            raise PermissionError(errno.EPERM, "ipuopts trace changes no existing file after a compile", path)

    def _create(self, path: str) -> None:
        if path and not os.path.lexists(path) and not path.startswith((self._scratch, *_NOT_FILES)):
            self._new.add(path)
            if "__pycache__" not in path:
                self._note_new(path)


def _imported(name: str) -> object:
    """A script may import a module only when it saves. Returns None if it cannot be imported."""
    with contextlib.suppress(Exception):
        return importlib.import_module(name)
    return None


def _target(file: object) -> str:
    """Return the real path of what opening `file` reaches, or nothing for a descriptor, a buffer or a stream."""
    if not isinstance(file, (str, bytes, os.PathLike)):
        return ""
    path = os.fsdecode(file)
    return "" if path in ("/dev/stdout", "/dev/stderr") else os.path.realpath(path)


def _entry(file: Any, folder_descriptor: int | None = None) -> str:
    """Return the real path of what removing or renaming `file` reaches: for a link, the link itself."""
    folder, name = os.path.split(os.fsdecode(_in_folder(file, folder_descriptor)).rstrip(os.sep))
    return os.path.normpath(os.path.join(os.path.realpath(folder), name))


def _in_folder(file: Any, folder_descriptor: int | None) -> Any:
    if folder_descriptor is None or folder_descriptor < 0:
        return file
    return os.path.join(f"/dev/fd/{folder_descriptor}", os.fsdecode(file))
