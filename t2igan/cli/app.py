"""The command line."""

import contextlib
import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

import cyclopts

from t2igan.cli import check, data, evaluation, export, generation, grid, submission, training

app = cyclopts.App(
    name="t2igan",
    help="Train text-to-image GANs, on one machine or on a Ray cluster.",
    default_parameter=cyclopts.Parameter(negative=()),
    result_action="return_none",
)
COMMANDS: list[Callable[..., None]] = [
    *(training.demo, data.prepare, data.inspect),
    *(check.check, training.train, training.resume, grid.grid),
    *(submission.submitter(app), training.status, training.runs),
    *(evaluation.evaluate, generation.generate, generation.serve, export.export),
    *(evaluation.report, evaluation.study, evaluation.tally, training.import_encoder),
]
for order, command in enumerate(COMMANDS):
    app.command(command, sort_key=order)


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, exit_on_error=False, print_error=False)
    except cyclopts.CycloptsError as error:
        _leave(2, f"{error} See --help.")
    except KeyboardInterrupt:
        _leave(130, "Interrupted.")
    except Exception as error:
        from t2igan.cluster.errors import USER_ERRORS, Stopped

        if isinstance(error, Stopped):
            _leave(130, "Stopped with all steps saved. `t2igan resume`, or the same command, goes on from here.")
        if isinstance(error, BrokenPipeError):  # As with `| head`: the reader has all it wants.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(128 + signal.SIGPIPE)
        if isinstance(error, (*USER_ERRORS, OSError)):
            _leave(1, f"Error: {error}")
        raise


def _leave(code: int, message: str) -> NoReturn:
    with contextlib.suppress(OSError):  # The terminal may be gone.
        print(message, file=sys.stderr)
    sys.exit(code)
