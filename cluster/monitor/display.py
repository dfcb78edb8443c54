"""What the user sees while something runs. All of it goes to stderr."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO, cast

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column
from upath import UPath

from t2igan.cluster.monitor.status import Status
from t2igan.cluster.run import lease
from t2igan.cluster.run.log import log_file

SECONDS_BETWEEN_LINES = 10.0

Report = Callable[[str, float, float], None]  # A text, and how much of how much is done.


class Display:
    def __init__(self) -> None:
        self._console = _console(None)

    def say(self, text: str) -> None:
        self._console.print(text)

    @contextlib.contextmanager
    def progress(self) -> Iterator[Report]:
        """A bar on a terminal; elsewhere a line now and then, and the last one."""
        printed, latest, printed_at = "", "", 0.0
        columns = BarColumn(20), TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=False))
        with Progress(
            *columns,
            console=self._console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            refresh_per_second=2,
            disable=not self._console.is_terminal,
        ) as bar:
            task = bar.add_task("", total=None)

            def report(text: str, done: float, total: float) -> None:
                nonlocal printed, latest, printed_at
                latest = text
                bar.update(task, description=text, completed=done, total=total)
                if bar.disable and text != printed and time.monotonic() - printed_at > SECONDS_BETWEEN_LINES:
                    self.say(text)
                    printed, printed_at = text, time.monotonic()

            yield report
        if latest != printed:
            self.say(latest)

    @contextlib.contextmanager
    def following(self, read: Callable[[], Status], seconds: float = 1.0) -> Iterator[None]:
        said = set(read().notices)
        with self.progress() as report:

            def refresh() -> None:
                with contextlib.suppress(OSError):
                    status = read()
                    for notice in status.notices:
                        if notice not in said:
                            said.add(notice)
                            self.say(notice)
                    report(status.summary(), status.step, status.steps)

            with lease.every(seconds, refresh):
                yield
            refresh()

    @contextlib.contextmanager
    def logging_to(self, log: UPath) -> Iterator[None]:
        """Sends all other output of this process and its children to `log`: Ray writes to the descriptors itself."""
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(log_file(log))
            screen = sys.stderr  # A notebook's stream does not lead through the descriptor.
            if screen is sys.__stderr__:
                screen = stack.enter_context(os.fdopen(os.dup(2), "w", errors="backslashreplace"))
            stack.enter_context(contextlib.redirect_stdout(sys.__stdout__))
            stack.enter_context(contextlib.redirect_stderr(sys.__stderr__))
            stack.callback(setattr, self, "_console", self._console)
            self._console = _console(screen)
            for descriptor, stream in (1, sys.stdout), (2, sys.stderr):
                _flush(stream)
                stack.callback(os.close, original := os.dup(descriptor))
                stack.callback(os.dup2, original, descriptor)
                stack.callback(_flush, stream)
                os.dup2(file.fileno(), descriptor)
            yield


class _Screen:
    """A stream that may go away, as a pipe or a terminal does, without ending the work."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream

    def write(self, text: str) -> None:
        stream = self._stream or sys.stderr
        try:
            stream.write(text)
            stream.flush()
        except OSError:
            _silence(stream)

    def flush(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream or sys.stderr, name)


def _silence(stream: TextIO) -> None:
    """Else what it still holds would fail again when it is closed."""
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def _flush(stream: TextIO) -> None:
    with contextlib.suppress(OSError):  # A log on a full disk must not hide the message about that disk.
        stream.flush()


def _console(file: TextIO | None) -> Console:
    screen = cast(TextIO, _Screen(file))
    plain: dict[str, Any] = {"markup": False, "highlight": False, "emoji": False, "force_jupyter": False}
    return Console(file=screen, force_terminal=screen.isatty(), soft_wrap=True, **plain)
