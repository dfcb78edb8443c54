"""The command line."""

import sys
from collections.abc import Callable

import cyclopts

from t2igan.cli import data, evaluation, export, generation, training

app = cyclopts.App(
    name="t2igan",
    help="Train text-to-image GANs, on one machine or on a Ray cluster.",
    default_parameter=cyclopts.Parameter(negative=()),
    result_action="return_none",
)
COMMANDS: list[Callable[..., None]] = [
    *(training.demo, data.prepare, data.inspect),
    *(training.train, training.submit, training.status),
    *(evaluation.evaluate, generation.generate, generation.serve, export.export),
    *(evaluation.report, evaluation.study, evaluation.tally, training.import_encoder),
]
for order, command in enumerate(COMMANDS):
    app.command(command, sort_key=order)


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, exit_on_error=False, print_error=False)
    except cyclopts.CycloptsError as error:
        print(f"{error} See --help.", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)
    except Exception as error:
        from t2igan.cluster.errors import USER_ERRORS, Stopped

        if isinstance(error, Stopped):
            print("Stopped with all steps saved. The same command goes on from here.", file=sys.stderr)
            sys.exit(130)
        if isinstance(error, (*USER_ERRORS, OSError)):
            sys.exit(f"Error: {error}")
        raise
