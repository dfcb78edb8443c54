"""What `submit` does with its arguments."""

import sys

from t2igan import settings
from t2igan.cli.app import app
from t2igan.cluster.errors import RunError
from t2igan.cluster.ray.jobs import Jobs

COMMANDS = ("prepare", "train", "evaluate")


def submit(command: list[str], address: str, detach: bool, follow: str | None, stop: str | None) -> None:
    if [bool(command), bool(follow), bool(stop)].count(True) != 1 or (command and command[0] not in COMMANDS):
        raise RunError(f"Give one command to submit ({', '.join(COMMANDS)}), or --follow JOB, or --stop JOB.")
    arguments = _for_the_cluster(command) if command else []
    jobs = Jobs(address)
    job = follow or stop or jobs.submit(arguments)
    if stop:
        jobs.stop(job)
    if detach:
        print(job)
        return
    if not stop:
        print(f"Following {job}. Ctrl-C leaves it running; `t2igan submit --stop {job}` stops it.", file=sys.stderr)
    ending = jobs.follow(job, (lambda _: None) if stop else _show)
    if ending != "SUCCEEDED" and not stop:
        raise RunError(f"The job {job} ended as {ending}.")
    print(f"The job {job} ended as {ending}.", file=sys.stderr)


def _show(line: str) -> None:
    """A job's two streams arrive as one. Only a --json result belongs on stdout."""
    print(line, file=sys.stdout if line.startswith('{"') else sys.stderr, flush=True)


def _for_the_cluster(command: list[str]) -> list[str]:
    """Finds mistakes here, and spells out a config file, which the cluster cannot see."""
    _, bound, _ = app.parse_args(command, exit_on_error=False, print_error=False)
    if command[0] != "train":
        return command
    source, options = bound.args[0], bound.kwargs
    config = settings.load_config(source, options.get("set") or [])
    if source in settings.preset_names():
        return command
    origin = [f"{flag}={options[key]}" for flag, key in (("--from", "origin"), ("--init", "init")) if options.get(key)]
    assignments = [f"--set={assignment}" for assignment in settings.as_assignments(config)]
    return [
        "train",
        f"{config.model.name}-small",
        "--data",
        options["data"],
        "--out",
        options["out"],
        *origin,
        *assignments,
    ]
