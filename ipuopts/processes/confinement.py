"""Keep a worker from changing the machine, native code and the programs that it starts included.

    process = Supervised.start(work, arguments, output, confinement=Confinement(writable=["data"]))
    seal()  # in the worker, before its first compile

The kernel sends the worker's writes to a scratch layer (`overlay`), or where it will not, denies them (`denial`).
Downloads work until `seal`, and the usual caches keep them. This guards against accidents, not against an attacker.
"""

from __future__ import annotations

import contextlib
import errno
import os
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Sequence

from ipuopts.processes import denial, overlay
from ipuopts.processes.network import Gate
from ipuopts.processes.overlay import is_within

if sys.platform != "win32":  # where `run` imports this module, and nothing is confined
    import fcntl

_LOGGING_OFF = {
    "WANDB_MODE": "disabled",
    "SWANLAB_MODE": "disabled",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "COMET_MODE": "DISABLED",
    "COMET_START_ONLINE": "0",
    "DISABLE_MLFLOW_INTEGRATION": "TRUE",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
_CACHE_VARIABLES = """HF_HUB_CACHE HUGGINGFACE_HUB_CACHE TRANSFORMERS_CACHE HF_DATASETS_CACHE HF_MODULES_CACHE
HF_XET_CACHE""".split()
# The variable, the usual folder's name, and where the downloads go inside it.
_CACHE_HOMES = (("HF_HOME", "huggingface", ("hub", "xet", "datasets", "modules")), ("TORCH_HOME", "torch", ("hub",)))
_IN_A_CACHE_HOME = {"hub", "xet", "datasets", "modules", "assets", "token", "stored_tokens"}
_DENIED_WRITES = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EOVERFLOW, errno.EXDEV, errno.EBUSY)


@dataclass(frozen=True)
class Confinement:
    """What a confined worker may do all the same."""

    writable: Sequence[str] = ()  # folders where its writes are real
    allows_network: bool = False  # after `seal` too
    named_paths: Sequence[str] = ()  # where it may well write, so that the scratch layer is ready there


class CannotConfine(Exception):
    """This system has no means to. The message says what the user can do."""


def _download_caches() -> list[str]:
    """Return the folders where Hugging Face and torch hub keep what they have fetched."""
    base = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    named = [name for name in map(os.environ.get, _CACHE_VARIABLES) if name]
    for variable, usual, parts in _CACHE_HOMES:
        home = os.path.expanduser(os.environ.get(variable) or f"{base}/{usual}")
        named += [os.path.join(home, part) for part in parts]  # which may be links to a larger disk
        if variable not in os.environ or not _holds_other_things(home):
            named.append(home)
    folders = {os.path.realpath(os.path.expanduser(folder)) for folder in named}
    work = os.getcwd(), os.path.realpath(os.path.expanduser("~"))
    return _outermost([folder for folder in folders if not any(is_within(one, folder) for one in work)])


def _holds_other_things(home: str) -> bool:
    """With TORCH_HOME=/scratch/me the cache is /scratch/me/hub, and the rest is the user's work."""
    try:
        return not set(os.listdir(home)) <= _IN_A_CACHE_HOME
    except OSError:
        return False


def _outermost(folders: Sequence[str]) -> list[str]:
    return sorted({one for one in folders if not any(one != other and is_within(one, other) for other in folders)})


class Enclosure:
    """One worker's confinement. The guard makes it, forks, and has the worker `enter` it."""

    def __init__(self, confinement: Confinement, scratch: str) -> None:
        self._scratch, self._allows_network = scratch, confinement.allows_network
        self._writable = _outermost([os.path.realpath(folder) for folder in confinement.writable])
        self._caches = [one for one in _download_caches() if not any(is_within(one, real) for real in self._writable)]
        self._named_paths = confinement.named_paths
        self._made: list[str] = []
        self._locks: dict[str, int] = {}
        self._own_folders: list[str] = []
        self._means: Literal["overlay", "landlock"] | None = None
        self._is_sealed = False
        self.copy_root = ""  # if the worker is in a copy of its folder, what stands before that folder's own path
        self.gate: Gate | None = None
        if sys.platform != "darwin" and not self._allows_network:
            try:
                self.gate = Gate()
            except OSError as error:
                raise CannotConfine(
                    f"this system cannot keep the script from the network (seccomp: {error.strerror}). "
                    "To let it connect, give --allow-network"
                ) from None

    def make_real_folders(self) -> None:
        """The kernel can make an exception only for a folder that exists."""
        for folder in self._writable:
            try:
                os.makedirs(folder, exist_ok=True)
            except OSError as error:
                raise CannotConfine(f"--write {folder} cannot be made a folder: {error.strerror}") from None
        for cache in self._caches:
            self._made += [str(one) for one in (Path(cache), *Path(cache).parents) if not os.path.exists(one)]
            with contextlib.suppress(OSError):  # as in a read-only home
                os.makedirs(cache, exist_ok=True)
                self._locks[cache] = os.open(cache, os.O_RDONLY)
                fcntl.flock(self._locks[cache], fcntl.LOCK_SH | fcntl.LOCK_NB)
        self._caches = list(self._locks)

    def remove_empty_caches(self) -> None:
        """Remove those that were made for the worker, unless another command may be about to download into them."""
        for folder in sorted(self._made, reverse=True):
            with contextlib.suppress(OSError):
                if folder in self._locks:
                    fcntl.flock(self._locks[folder], fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.rmdir(folder)

    def enter(self, temporary: str) -> None:
        """Confine this process, which must have one thread. `temporary` is its folder for temporary files."""
        global _entered
        _entered = self
        if self.gate is not None:
            self.gate.leave_to_the_guard()
        os.environ.update(_LOGGING_OFF, MLFLOW_TRACKING_URI=Path(temporary, "mlruns").as_uri())
        self._own_folders = [temporary, *self._writable]
        try:
            if os.sep not in self._writable:
                self._confine_files()
            elif sys.platform == "darwin":
                denial.deny_on_macos([os.sep], self._allows_network)
            denial.deny_signals(denies_writes=self._means == "landlock")
        except OSError as error:
            raise CannotConfine(_no_means(f"confining it failed: {error}")) from None

    def _confine_files(self) -> None:
        if sys.platform == "darwin":
            self._go_to_a_copy()
            denial.deny_on_macos([*self._own_folders, *self._caches], self._allows_network)
            with contextlib.suppress(PermissionError):
                Path(self._scratch, "proof").touch()
                raise CannotConfine(_no_means("its sandbox lets writes through"))
        elif overlay.is_available(self._scratch):
            overlay.enter(self._scratch, [*self._caches, *self._own_folders], self._named_paths)
            self._means = "overlay"
        elif denial.landlock_version():
            self._go_to_a_copy()
            denial.deny_writes([*self._own_folders, *self._caches])
            self._means = "landlock"
        else:
            raise CannotConfine(_no_means("it allows neither an overlay mount in a user namespace nor Landlock"))

    def _go_to_a_copy(self) -> None:
        if not any(is_within(os.getcwd(), folder) for folder in self._writable):
            self.copy_root = os.path.join(self._scratch, "copy")
            denial.copy_working_folder(self.copy_root, [self._scratch, *self._writable, *self._caches])
            self._own_folders.append(self.copy_root)

    def seal(self) -> None:
        """Shut the network and the caches, where `datasets` would keep what a model of zeros has computed."""
        if self._is_sealed:
            return
        self._is_sealed = True
        with overlay.right_to_mount() if self._means == "overlay" else contextlib.nullcontext():
            if self.gate is not None:
                self.gate.shut()
            if self._means == "overlay":
                overlay.cover(one for one in self._caches if not any(is_within(own, one) for own in self._own_folders))
            elif self._means == "landlock":
                denial.deny_writes(self._own_folders)

    @property
    def has_network_at_first(self) -> bool:
        return self._allows_network or (self.gate is not None and not self.gate.is_shut_from_the_start)


def _no_means(reason: str) -> str:
    return (
        f"this system cannot keep the script from changing your files: {reason}. "
        "Use Linux 5.13 or later; or, on a machine whose files you can spare, give --write /"
    )


_entered: Enclosure | None = None


def seal() -> None:
    """In a confined worker: from now on nothing leaves it, by the network or by the download caches."""
    if _entered is not None:
        _entered.seal()


def as_the_worker_sees(word: str) -> str:
    """Return a word of the script's command. A whole path into the working folder leads into any copy of it."""
    root = _entered.copy_root if _entered else ""
    flag, equals, path = word.partition("=") if word.startswith("-") else ("", "", word)
    return f"{flag}{equals}{root}{path}" if root and is_within(root + path, os.getcwd()) else word


def as_the_user_sees(text: str) -> str:
    """Return a text of the worker's, with any path into that copy leading to the folder itself."""
    return text.replace(_entered.copy_root, "") if _entered and _entered.copy_root else text


def advice_on(errors: Sequence[BaseException]) -> str:
    """Return the way out, if the confinement may have caused one of a chain of exceptions."""
    if _entered is None:
        return ""
    for error in errors:
        if os.strerror(errno.ENETUNREACH) in str(error):
            when = "after the first compile" if _entered.has_network_at_first else "from the start, on this system"
            return f"the network is refused {when}; if the script needs it, give --allow-network"
        signs = (*map(os.strerror, _DENIED_WRITES), "cannot be opened")  # native code has only words, as torch.save
        if any(sign in str(error) for sign in signs):
            return _advice_on_a_write(error)
    return ""


def _advice_on_a_write(error: BaseException) -> str:
    """Offer the narrowest folder, and never one that would make all of the script's other writes real."""
    advice = (
        "if that is a write, this system may be unable to send it to a scratch layer: "
        "have the script use a new folder in the working folder"
    )
    path, folder = getattr(error, "filename", None), "DIR"
    if isinstance(path, (str, os.PathLike)):
        last = traceback.extract_tb(error.__traceback__)[-1:]
        is_a_new_folder = any(frame.name == "makedirs" or "mkdir" in (frame.line or "") for frame in last)
        path = as_the_user_sees(os.path.realpath(path))
        folder = path if is_a_new_folder else os.path.dirname(path)
        if is_within(as_the_user_sees(os.getcwd()), folder):
            return advice
    return f"{advice}, or let it really change files with --write {folder}"
