import dataclasses
import json
import os
import shutil
from unittest import mock

import pytest
import torch

from t2igan import training
from t2igan.cluster.check import diagnosis, forecast, preflight, transport
from t2igan.cluster.check.findings import ScoringPlace, ScoringTrial
from t2igan.cluster.check.trial import run_trial
from t2igan.cluster.run import lease
from t2igan.cluster.run.directory import Run
from t2igan.gan.nn.convolution import UpConv
from tests import support
from tests.support import TINY, sets


@pytest.fixture(scope="module")
def try_out(ranks, shape_shards, tmp_path_factory):
    def findings(*assignments, out=None):
        launch = training.plan("demo", shape_shards, out or tmp_path_factory.mktemp("out"), [*TINY, *assignments])
        with preflight.stand_in(launch) as run:
            return launch, run_trial(preflight.brief(launch, run, seconds=0.01), None, ranks)

    return findings


@pytest.fixture(scope="module")
def usual(try_out):
    return try_out()


def report_of(launch, found):
    report = forecast.forecast(launch.config, 100, found, launch_seconds=0)
    return diagnosis.diagnosed(report, found, launch.run.root)


def with_gan(found, **changes):
    return dataclasses.replace(found, phases=[dataclasses.replace(found.phases[-1], **changes)])


def test_it_foretells_the_run_and_leaves_nothing(usual, trained):
    report = report_of(*usual)
    assert report.problems == [] and list(usual[0].run.root.iterdir()) == []
    assert [phase.steps for phase in report.phases] == [trained.done("encoder").step, trained.done().step]
    assert 0.8 < 1e9 * report.disk_gb / sum(map(len, support.files_of(trained.root.path).values())) < 1.3
    agreements = [each for phase in report.phases for each in phase.gradients]
    assert [each.network for each in agreements] == ["encoders", "discriminators", "generator"]
    assert all(each.cosine > 0.9999 and abs(each.norm_ratio - 1) < 1e-3 for each in agreements)


def test_of_a_run_that_exists_it_counts_what_is_left_and_changes_nothing(try_out, trained, tmp_path):
    before = support.files_of(out := shutil.copytree(trained.root.path, tmp_path / "run"))
    (gan,) = try_out("train.steps=10", out=out)[1].phases
    assert (gan.steps, gan.steps_left, gan.publications) == (10, 4, 2) and support.files_of(out) == before


@pytest.mark.parametrize(("precision", "mend"), [("fp32", "Upgrade PyTorch"), ("bf16", "with train.precision=fp32")])
@pytest.mark.slow
def test_a_kernel_with_a_wrong_gradient_is_found(try_out, trained, precision, mend):
    def faulty(layer, features, right=UpConv.forward):
        output = right(layer, features)
        if output.requires_grad and torch.is_autocast_enabled("cpu") == (precision == "bf16"):
            output.register_hook(lambda gradient: gradient.flip(0))
        return output

    with mock.patch.object(UpConv, "forward", faulty):
        (problem,) = report_of(*try_out(f"train.precision={precision}", f"encoder.path={trained.root}")).problems
    assert "generator: cosine" in problem and "discriminators" not in problem and mend in problem


def test_a_loss_that_overflows_is_named(try_out, trained):
    (problem,) = report_of(*try_out("model.damsm_weight=1e39", f"encoder.path={trained.root}")).problems
    assert "Not finite" in problem and "generator_loss" in problem


def test_hours_add_up_steps_saving_and_scoring(usual):
    timed = {"steps_left": 3000, "step_seconds": 1, "start_seconds": 100, "publications": 4, "publish_seconds": 25}
    found = with_gan(usual[1], **timed, checkpoint_seconds=0)
    assert report_of(usual[0], found).hours == pytest.approx(3200 / 3600)
    for slows, added in (True, 5 * 60 + 2 * 20), (False, 2 * 60 + 20):
        scoring = ScoringTrial(ScoringPlace("here", False, slows), 0, real_seconds=20, score_seconds=60)
        assert report_of(usual[0], dataclasses.replace(found, scoring=scoring)).hours * 3600 == pytest.approx(
            3200 + added
        )


def test_a_slow_rank_a_slow_network_and_a_small_disk_are_named(usual):
    launch, found = usual
    hosts = [dataclasses.replace(found.machines[0], host=host, has_rdma=True) for host in "abc"]
    found = dataclasses.replace(found, machines=hosts, transports=["NCCL over TCP"])
    found = with_gan(
        found,
        step_seconds=4,
        exchange_seconds=2,
        alone_seconds=[1, 2, 1],
        wait_seconds=[0, 0, 1],
        checkpoint_bytes=1e18,
    )
    report = report_of(launch, found)
    assert (report.all_reduce_share, report.slowest_rank, report.slowest_by) == (0.5, 1, 2)
    for warning, words in zip(report.warnings[1:], ["50%", "libibverbs", "Rank 1, on b", "on c waits"], strict=True):
        assert words in warning
    assert "has room for" in report.problems[0]


def test_nccls_log_tells_its_transports():
    log = "Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM\nChannel 00/0 : 7[7] -> 8[0] [send] via NET/IB/0/GDRDMA"
    assert transport.nccl_transports(log) == ["NCCL over NVLink or PCIe", "NCCL over RDMA"]
    assert transport.nccl_transports("1[0] -> 0[0] [receive] via NET/Socket/0") == ["NCCL over TCP"]


def test_every_mistake_is_listed_before_ray_starts(cli, shape_shards, tmp_path):
    mistakes = sets("train.batch_size=4096", "train.device=gpu", "eval.every=0")
    code, out, err = cli("check", "demo", "--data", shape_shards, "--out", tmp_path / "a/b", *mistakes, "--json")
    report = json.loads(out)
    assert code == 1 and report.keys() >= {"steps", "epochs", "hours", "peak_memory_gb"} and not any(tmp_path.iterdir())
    assert ["training images" in report["problems"][0], "train.device" in report["problems"][1]] == [True, True]
    assert err.count("Problem: ") == 2
    assert cli("check", "demo", "--data", shape_shards, "--set", "train.step=1").refused("train.steps")
    assert cli("check", "demo", "--data", tmp_path / "none").refused("none")


def test_a_run_that_is_being_trained_is_a_problem(cli, trained, shape_shards, tmp_path):
    run = Run(shutil.copytree(trained.root.path, tmp_path / "run"))
    with lease.running(run):
        assert cli("check", "demo", "--data", shape_shards, "--out", run.root).refused("being trained")


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["ray", "torchrun"])
def test_two_real_workers(launcher, shape_shards, tmp_path):
    program = [support.BIN / "t2igan"] if launcher == "ray" else [*support.torchrun(2), "-m", "t2igan"]
    environment = os.environ | ({} if launcher == "ray" else {"PYTHONPATH": support.without_ray(tmp_path)})
    settings = sets(*TINY, "train.workers=2", "eval.every=3")
    command = [*program, "check", "demo", "--data", shape_shards, "--out", "runs/a", *settings, "--seconds=1", "--json"]
    with support.Started(command, tmp_path / "log", cwd=tmp_path, env=environment) as process:
        (report,) = (json.loads(line) for line in process.succeeds().splitlines() if line.startswith("{"))
    assert (report["steps"], report["groups"], report["transports"]) == (6, 2, ["gloo over TCP"])
    assert report["problems"] == [] and report["hours"] > 0 and report["peak_memory_gb"] > 0.1
    assert (report["scoring"] or {}).get("place") == ("the CPU" if launcher == "ray" else None)
    assert not (tmp_path / "runs").exists() and not list(tmp_path.glob(".t2igan*"))
