"""What `check` does, for the command line and for Python."""

import contextlib
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from t2igan import training
from t2igan.cluster.check import diagnosis, forecast, preflight
from t2igan.cluster.check.findings import Findings
from t2igan.cluster.check.preflight import Refusals
from t2igan.cluster.check.report import Report
from t2igan.cluster.evaluation.request import check_scoring
from t2igan.cluster.monitor.display import Display
from t2igan.cluster.run.launch import Launch
from t2igan.shards import storage


def check(
    config: str,
    data: storage.Location,
    out: storage.Location | None,
    assignments: Sequence[str],
    origin: str | None,
    init: str | None,
    plugins: Sequence[str | Path],
    address: str | None,
    seconds: float,
) -> Report:
    """A mistake is one of the report's problems, and raises nothing."""
    started, refusals = time.monotonic(), Refusals()
    with tempfile.TemporaryDirectory(prefix="t2igan-check-") as scratch:
        place = out or Path(scratch, "run")
        if not (launch := refusals.of(lambda: training.plan(config, data, place, assignments, origin, init, plugins))):
            return Report(problems=refusals)
        if training.is_under_torchrun():
            found = refusals.of(lambda: _under_torchrun(launch, seconds))
        else:
            found = refusals.of(lambda: _on_ray(launch, seconds, address, bool(out), refusals))
    if not found:
        return forecast.outline(launch.config).with_problems(*refusals)
    images = launch.dataset.manifest.splits["train"].images
    report = forecast.forecast(launch.config, images, found, time.monotonic() - started - found.seconds)
    return diagnosis.diagnosed(report, found, launch.run.root if out else None)


def _on_ray(launch: Launch, seconds: float, address: str | None, has_out: bool, refusals: Refusals) -> Findings | None:
    from t2igan.cluster.ray import connection, driver

    config, display, address = launch.config, Display(), connection.chosen_address(address)
    with contextlib.ExitStack() as stack:
        run = refusals.of(lambda: stack.enter_context(preflight.stand_in(launch)))
        refusals.of(lambda: driver.require_workers_in_reach(config, address))
        if config.eval.every:
            refusals.of(lambda: check_scoring(config, launch.dataset))
        if refusals or not run:
            return None
        log = storage.cache_folder("logs") / "check.log"
        display.say(f"Starting the workers. Their output goes to {log}.")
        stack.enter_context(display.logging_to(log))
        stack.enter_context(connection.connected(address, config.train.workers))
        from t2igan.cluster.ray.checking import trial_on_cluster

        driver.check_nodes(run if has_out else None, launch.dataset)
        return trial_on_cluster(preflight.brief(launch, run, seconds), display.say)


def _under_torchrun(launch: Launch, seconds: float) -> Findings:
    """There, snapshots are not scored."""
    from torch import distributed

    from t2igan.cluster.check.trial import run_trial
    from t2igan.cluster.trainer.standalone import join_launcher

    def admit() -> preflight.Brief:
        with preflight.stand_in(launch) as run:
            return preflight.brief(launch, run, seconds)

    with contextlib.redirect_stdout(sys.stderr):
        ranks = join_launcher(launch.config)
        found = run_trial(ranks.from_leader(admit), None, ranks)
        distributed.destroy_process_group()
    return found
