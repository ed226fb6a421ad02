"""The state of a script on the stand-in, inside its own process.

Under `trace` it reports each compile to the command, and decides when to stop. Under `run` it shows the findings, and
lets the script go on.
"""

from __future__ import annotations

import contextlib
import os
import sys
import time
import weakref
from typing import Any, Callable, Iterable, Iterator, NoReturn

from ipuopts.diagnostics import ERROR, NOTE, Diagnostic, Origin
from ipuopts.reporting import listeners
from ipuopts.rules.run import identity, reported
from ipuopts.standin.records import Compile, Ending, Limits

# Epochs are whole at first, since scripts count their steps. Once this share of a budget is spent, each is one step.
_SHARE_FOR_WHOLE_EPOCHS = 0.1


class Session:
    """`send` takes an event to the command, `stop` ends the script, and `guard` is called before the first compile."""

    device: str | None = None  # where executors compute; None under `trace`, where they return zeros

    def __init__(
        self, limits: Limits, send: Callable[..., None], stop: Callable[[Ending], NoReturn], guard: Callable[[], None]
    ) -> None:
        self._limits, self._send, self._stop, self._guard = limits, send, stop, guard
        self.attached: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()  # each executor's IPUs
        self.failures: list[BaseException] = []  # what the traces raised, which findings already explain
        self._executors = self._compiles = self._calls = 0
        self._compiled_at: float | None = None

    @property
    def computes(self) -> bool:
        """Whether the script runs with real numbers, and so needs every sample."""
        return self.device is not None

    @property
    def saves_configs(self) -> bool:
        return self._limits.saves_configs

    @property
    def has_compiled(self) -> bool:
        return self._compiles > 0

    def activate(self) -> None:
        """Make this the session that the stand-ins tell."""
        global _current
        _current = self

    def report(self, *diagnostics: Diagnostic) -> None:
        """Report a refusal that belongs to no compile."""
        self._send(diagnostics=_anchored(diagnostics))

    def refuse(self, error: Exception) -> Exception:
        """Report the findings of a refusal, which count even if the script catches it. Returns it, to be raised."""
        self.report(*vars(error).get("diagnostics", ()))
        return error

    @contextlib.contextmanager
    def refusing(self) -> Iterator[None]:
        """Do the same for what is raised inside."""
        try:
            yield
        except Exception as error:
            self.refuse(error)
            raise

    def advise(self, diagnostic: Diagnostic, ignore: Iterable[str] = ()) -> None:
        """Report a finding that does not stop the script, unless the user has asked not to hear of it."""
        if not self.ignores(diagnostic, ignore):
            self.report(diagnostic)

    def ignores(self, diagnostic: Diagnostic, ignore: Iterable[str] = ()) -> bool:
        """Say whether the command line silences a finding, or a config's `ignore` does."""
        return not reported([diagnostic], (*self._limits.ignored, *ignore))

    def expect_compile(self, place: Origin) -> int:
        """Note a new executor, so that one which is never reached does not pass as checked. Returns its number."""
        self._executors += 1
        self._send(executor=(self._executors, place))
        return self._executors

    def start_compile(self, executor: int) -> None:
        self._stop_if_enough()
        self._send(compiling=executor)
        if not self.has_compiled:
            self._guard()

    def end_compile(
        self, record: Callable[[], Compile], diagnostics: Iterable[Diagnostic], error: BaseException | None
    ) -> None:
        """Report a compile. Even the last one goes on to raise its `error` in the script, as it would with the SDK."""
        self._compiles, self._calls, self._compiled_at = self._compiles + 1, 0, time.monotonic()
        self._send(compile=(record(), _anchored(diagnostics)))
        if error is None:
            self._stop_if_enough()
        else:
            self.failures.append(error)

    def count_call(self) -> None:
        self._calls += 1
        if self._calls > self._limits.budget_calls:
            reason = f"made {self._limits.budget_calls:,} calls with no further compile"
            self._stop(Ending("cut short", reason, "shorten its training, or raise --budget-calls"))

    @property
    def ends_epochs_early(self) -> bool:
        if self._compiled_at is None:
            return False
        seconds, limits = time.monotonic() - self._compiled_at, self._limits
        return max(self._calls / limits.budget_calls, seconds / limits.budget_seconds) > _SHARE_FOR_WHOLE_EPOCHS

    def _stop_if_enough(self) -> None:
        if self._compiles == self._limits.compiles:
            self._stop(Ending("enough"))


class _ComputingSession(Session):
    """It has no command to tell and no budget."""

    def __init__(self, device: str, ignored: Iterable[str]) -> None:
        super().__init__(Limits(compiles=None, ignored=tuple(ignored)), lambda **event: None, _never, lambda: None)
        self.device = device
        self._shown: set[object] = set()
        self.warned_of: set[tuple[str, str]] = set()  # the rule and message of what a builder has said

    def report(self, *diagnostics: Diagnostic) -> None:
        for found in diagnostics:
            is_known = found.severity != ERROR and (found.rule, found.message) in self.warned_of
            if found.severity != NOTE and not is_known and identity(found) not in self._shown:
                self._shown.add(identity(found))
                print(found, file=sys.stderr)

    def end_compile(
        self, record: Callable[[], Compile], diagnostics: Iterable[Diagnostic], error: BaseException | None
    ) -> None:
        self._compiles += 1
        raised = getattr(error, "diagnostics", ())  # its text is that of these findings
        self.report(*(found for found in diagnostics if found not in raised))

    def count_call(self) -> None:
        pass


def compute_on(device: str, ignored: Iterable[str] = ()) -> None:
    """Have this process's executors compute, on a device of torch's. It does not import torch."""
    _ComputingSession(device, ignored).activate()
    if _note_warning not in listeners:
        listeners.append(_note_warning)


def _note_warning(found: Diagnostic) -> None:
    if isinstance(_current, _ComputingSession):
        _current.warned_of.add((found.rule, found.message))


def _never(ending: Ending) -> NoReturn:
    raise AssertionError(f"a computing session has no limit to stop at: {ending}")


def _anchored(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    """The script may have left the command's working folder."""
    return [found.replace(file=found.file and os.path.abspath(found.file)) for found in diagnostics]


def _outside_the_trace(*args: object) -> NoReturn:
    raise RuntimeError(
        "this is ipuopts' stand-in for PopTorch, which traces only in the process that `ipuopts trace` started; "
        "trace this script itself, and not the one that launches it"
    )


# The stand-ins are modules, so they have no other way to their session. This one serves a process that the
# script has started, such as a loader's worker: it can do all but compile.
_current = Session(Limits(), lambda **event: None, _outside_the_trace, _outside_the_trace)


def current() -> Session:
    """Return the session that the stand-ins tell."""
    return _current
