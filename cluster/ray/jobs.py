"""Runs a t2igan command as a Ray job."""

import contextlib
import os
import shlex
import time
import uuid
from collections.abc import Callable, Iterator

from t2igan.cluster.errors import RunError
from t2igan.cluster.ray import internals
from t2igan.cluster.ray.connection import require_listener, travelling_environment


class Jobs:
    """The token comes from RAY_AUTH_TOKEN, RAY_AUTH_TOKEN_PATH or ~/.ray/auth_token, as for Ray's own commands."""

    def __init__(self, address: str) -> None:
        self.address = address if "://" in address else f"http://{address}"
        require_listener(self.address)
        os.environ.setdefault("RAY_AUTH_MODE", "token")
        os.environ["RAY_API_SERVER_ADDRESS"] = self.address  # The client would prefer RAY_ADDRESS to its argument.
        from ray.job_submission import JobSubmissionClient

        with self._explained():
            self.client = JobSubmissionClient(self.address)

    def submit(self, arguments: list[str], environment: dict[str, str]) -> str:
        environment = environment | travelling_environment() | internals.FOR_A_JOB
        with self._explained():
            return self.client.submit_job(
                # With exec, the stop signal reaches t2igan and not a shell around it.
                entrypoint=shlex.join(["exec", "t2igan", *arguments]),
                submission_id=f"t2igan-{arguments[0]}-{uuid.uuid4().hex[:8]}",
                runtime_env={"env_vars": environment},
            )

    def follow(self, job: str, show: Callable[[str], None]) -> str:
        """Shows the job's output until it ends, and returns how it ended."""
        read_to = 0
        with self._explained():
            while True:
                status, log = self.client.get_job_status(job), self.client.get_job_logs(job)
                *lines, unfinished = log[read_to:].split("\n")
                read_to = len(log) - len(unfinished)
                for line in lines:
                    show(line)
                if status.is_terminal():
                    return status.value
                time.sleep(1)

    def stop(self, job: str) -> None:
        with self._explained():
            self.client.stop_job(job)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        from ray.exceptions import AuthenticationError

        try:
            yield
        except AuthenticationError:
            raise RunError(f"The Ray at {self.address} wants its token. Set RAY_AUTH_TOKEN to the cluster's.") from None
        except (OSError, RuntimeError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise RunError(
                f"The Ray Jobs API at {self.address} (the dashboard's port, usually 8265) says: {reason}"
            ) from None
