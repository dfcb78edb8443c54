"""submit."""

import re
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import cyclopts
from cyclopts import Parameter

if TYPE_CHECKING:
    from t2igan.cluster.ray.jobs import Jobs


COMMANDS = "prepare", "check", "train", "resume", "grid", "evaluate"


def submitter(app: cyclopts.App) -> Callable[..., None]:
    """The command, which reads the commands that it sends with `app`."""

    def submit(
        *command: Annotated[str, Parameter(allow_leading_hyphen=True)],
        address: Annotated[str, Parameter(env_var="RAY_API_SERVER_ADDRESS")] = "http://127.0.0.1:8265",
        detach: bool = False,
        follow: str | None = None,
        stop: str | None = None,
    ) -> None:
        """Run prepare, check, train, resume, grid or evaluate as a Ray job.

        Parameters
        ----------
        command
            The command and its arguments, with paths as the cluster sees them. A config and plug-ins are read here.
        address
            The cluster's Jobs API, on its dashboard port.
        detach
            Print the job's name and return.
        follow
            Show the output of the job of this name until it ends.
        stop
            Stop the job of this name. Training saves a checkpoint first.
        """
        from t2igan.cluster.errors import RunError
        from t2igan.cluster.ray.jobs import Jobs

        if [bool(command), bool(follow), bool(stop)].count(True) != 1 or (command and command[0] not in COMMANDS):
            raise RunError(f"Give one command to submit ({', '.join(COMMANDS)}), or --follow JOB, or --stop JOB.")
        arguments, environment = for_the_cluster(app, list(command)) if command else ([], {})
        jobs = Jobs(address)
        job = follow or stop or jobs.submit(arguments, environment)
        if stop:
            jobs.stop(job)
        if detach:
            print(job)
        elif stop:
            print(f"The job {job} ended as {jobs.follow(job, lambda _: None)}.", file=sys.stderr)
        else:
            _follow(jobs, job)

    return submit


def for_the_cluster(app: cyclopts.App, command: list[str]) -> tuple[list[str], dict[str, str]]:
    """The job's arguments and variables. Finds mistakes here, and reads the files that the cluster cannot see."""
    from t2igan import recipe
    from t2igan.gan import plugins
    from t2igan.shards import remote

    given = app.parse_args(command, exit_on_error=False, print_error=False)[1].arguments
    plugins.load(given.get("plugin") or [])
    if source := given.get("config"):
        recipe.Recipe.read(source, given.get("set") or []).config()
    sources = [source] if source else given.get("configs", ())
    environment = recipe.environment_for_job(*sources) if sources else {}
    arguments, words = [], iter(command)
    for word in words:
        if word == "--plugin":
            next(words)
        elif not word.startswith("--plugin="):
            # Anyone who lists the jobs sees their commands, so a password travels in the environment.
            arguments.append(re.sub(r"\bhttps?://.*", lambda url: remote.without_login(url[0]), word))
    return arguments, environment


def _follow(jobs: "Jobs", job: str) -> None:
    from t2igan.cluster.errors import RunError

    print(f"Following {job}. Ctrl-C leaves it running; `t2igan submit --stop {job}` stops it.", file=sys.stderr)
    if (ending := jobs.follow(job, _show)) != "SUCCEEDED":
        raise RunError(f"The job {job} ended as {ending}.")
    print(f"The job {job} ended as {ending}.", file=sys.stderr)


def _show(line: str) -> None:
    """A job's two streams arrive as one. Only a --json result belongs on stdout."""
    print(line, file=sys.stdout if line.startswith('{"') else sys.stderr, flush=True)
