"""Run a command as it would run on another kind of system. Only its own processes are affected.

    python systems.py "user docker" FOLDER COMMAND...

| Trait | The command |
|---|---|
| user | is not root, and owns FOLDER, which must be the test's own |
| mounted | finds a file system mounted at ./data |
| docker | may make no namespace, and may not take a descriptor from another process |
| no-landlock, no-seccomp | finds that missing |
"""

import errno
import os
import platform
import stat
import sys
from pathlib import Path

from ipuopts.processes import kernel

NOBODY = 65534
CANNOT_ARRANGE = 77
NEW_MOUNTS, BIND, RECURSIVE, PRIVATE = 0x20000, 4096, 16384, 1 << 18
FORBIDDEN = {
    "docker": ("unshare", "pidfd_getfd"),
    "no-landlock": ("landlock_create_ruleset",),
    "no-seccomp": ("seccomp",),
}


def launcher(traits, folder):
    """Return the words that go before the command."""
    return sys.executable, __file__, traits, str(folder)


def own_mounts():
    kernel.call("unshare", NEW_MOUNTS)
    kernel.call("mount", None, "/", None, PRIVATE | RECURSIVE, None)


def open_the_way_to(paths):
    """Python may be installed in root's home. Put a folder that all may enter over each that they may not."""
    for closed in sorted({folder for path in paths for folder in path.parents}):
        if not closed.stat().st_mode & stat.S_IXOTH:
            names = {path.relative_to(closed).parts[0] for path in paths if closed in path.parents}
            inside = {name: os.open(closed / name, os.O_PATH) for name in names}
            kernel.call("mount", "open", str(closed), "tmpfs", 0, "mode=755")
            for name, descriptor in inside.items():
                (closed / name).mkdir()
                kernel.call("mount", f"/proc/self/fd/{descriptor}", str(closed / name), None, BIND | RECURSIVE, None)


def become_a_user(folder):
    here = Path.cwd()
    folder.chmod(0o755)
    for path in (folder, *folder.rglob("*")):
        os.lchown(path, NOBODY, -1 if path.name == "of-the-team" else NOBODY)
    needed = [sys.base_prefix, sys.prefix, folder, *filter(os.path.isdir, sys.path)]
    open_the_way_to([Path(path).resolve() for path in needed])
    os.chdir(here)
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)


def main(traits, folder, *command):
    is_to_be_a_user = "user" in traits and os.geteuid() == 0
    try:
        if is_to_be_a_user or "mounted" in traits:
            own_mounts()
        if "mounted" in traits:
            kernel.call("mount", "data", "data", None, BIND, None)
        if is_to_be_a_user:
            become_a_user(Path(folder))
    except PermissionError:
        sys.exit(CANNOT_ARRANGE)
    kernel.CALLS["unshare"] = {"x86_64": 272, "aarch64": 97}[platform.machine()]
    calls = [name for trait in traits.split() for name in FORBIDDEN.get(trait, ())]
    if calls:
        kernel.filter_calls(dict.fromkeys(calls, kernel.FAIL + errno.EPERM))
    os.execv(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
