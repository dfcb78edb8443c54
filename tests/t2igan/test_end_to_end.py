"""The installed commands, on an embedded Ray."""

import contextlib
import ipaddress
import os
import random
import re
import shlex
import shutil
import signal
import time

import psutil
import pytest
import requests
from PIL import Image

from t2igan.cluster.run.directory import Run
from t2igan.demo import shapes
from t2igan.gan.files import weights
from t2igan.shards.prepare import prepare
from t2igan.shards.storage import locate
from tests import support
from tests.support import t2igan, wait_until


def listening(processes):
    addresses = set()
    for process in processes:
        with contextlib.suppress(psutil.Error):
            addresses |= {(c.laddr.ip, process.name()) for c in process.net_connections() if c.status == "LISTEN"}
    return addresses


def is_loopback(address):
    parsed = ipaddress.ip_address(address)
    return (getattr(parsed, "ipv4_mapped", None) or parsed).is_loopback


@pytest.mark.slow
def test_the_commands_in_the_readme(shape_source, tmp_path):
    """On the real flowers where they are at hand, and with training cut short."""
    shown = re.findall(r"^t2igan (.*)", (support.REPOSITORY / "README.md").read_text(), re.MULTILINE)
    preparing, arguments, generating = map(shlex.split, shown)
    (source := tmp_path / preparing[1]).parent.mkdir(parents=True)
    source.symlink_to(flowers if (flowers := support.REAL_DATA / "flowers").is_dir() else shape_source)
    with t2igan(tmp_path, *preparing) as process:
        assert re.search(r"(\d+)/\1 shards", process.succeeds()) and not process.family()

    shortened = (
        "train.workers=2",
        "train.steps=40",
        "train.batch_size=4",
        "train.log_every=10",
        "eval.every=20",
        "eval.samples=4",
    )
    run, addresses, scraped = Run(tmp_path / "work/run"), set(), ""
    with t2igan(tmp_path, *arguments, *support.sets(*shortened)) as process:
        url = wait_until(lambda: re.search(r"http://\S+/metrics", process.output()), process=process)[0]
        while "t2igan_fid" not in scraped:
            addresses |= listening(process.family())
            time.sleep(0.2)
            scraped = requests.get(url).text
        output = process.succeeds()
        assert not process.family()
    assert (
        't2igan_loss{run="run",term="g_conditional"}' in scraped
        and 't2igan_data_wait_seconds{rank="1",run="run"}' in scraped
    )
    assert any("Serve" in name for _, name in addresses)
    assert [(address, name) for address, name in addresses if not is_loopback(address)] == []
    assert "images/s" in output and "FID" in output and "pid=" not in output and "INFO" not in output
    assert [(score["step"], score["extractor"], score["samples"]) for score in run.good_scores()] == [
        (s, "torchvision", 4) for s in (20, 40)
    ]
    assert (support.logged_steps(run, "encoder"), support.logged_steps(run)) == ([], [10, 20, 30, 40])

    with t2igan(tmp_path, *generating) as process:
        process.succeeds()
    assert [Image.open(file).size for file in (tmp_path / "work/images").iterdir()] == [(64, 64)]
    with t2igan(tmp_path, *arguments, *support.sets(*shortened)) as process:
        assert "already taken its 40 steps" in process.succeeds()


@pytest.mark.parametrize("moment", ["starting", "training"])
@pytest.mark.slow
def test_ctrl_c_saves_and_leaves_no_process(moment, trained, shape_shards, tmp_path):
    run = Run(tmp_path / "run")
    sets = "train.steps=100000", "checkpoint.every=0", "eval.every=10000", f"encoder.path={trained.root}"
    with t2igan(tmp_path, *support.train_arguments(shape_shards, run.root, *sets)) as process:
        wait_until(
            lambda: process.named("raylet") if moment == "starting" else support.gan_progress(run), process=process
        )
        os.killpg(process.pid, signal.SIGINT)  # As a terminal does.
        assert process.wait(120) == 130 and "Traceback" not in process.output(), process.output()
        assert not process.family()
    assert run.read("state")["status"] == "stopped"
    assert run.checkpoints["gan"].latest() == (run.read("progress")["step"] if moment == "training" else None)


@pytest.mark.slow
def test_the_embedded_ray_tries_to_reach_no_other_host(shape_shards, tmp_path):
    support.require_namespaces()
    for repository in weights.RESNET18, weights.INCEPTION:
        weights.hub_file(repository)
    # In a namespace with no way out, so that an attempt would be seen and would go nowhere.
    traced = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", support.program("strace")]
    traced += ["--follow-forks", "--seccomp-bpf", "--trace=connect,sendto,sendmsg,sendmmsg", "--output=calls", "-s0"]
    with t2igan(tmp_path, *support.train_arguments(shape_shards, "run", "eval.every=6"), before=traced) as process:
        process.succeeds()
    calls = re.findall(r'port=htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([^"]+)"', (tmp_path / "calls").read_text())
    assert calls and {(port, address) for port, address in calls if port == "53" or not is_loopback(address)} == set()


@pytest.mark.slow
def test_prepare_goes_on_after_a_kill_with_another_worker_count(tmp_path):
    shapes.write_source(tmp_path / "source", 2000)
    with t2igan(tmp_path, "prepare", "source", "out", "--size=128", "--workers=2") as process:
        wait_until(lambda: len(list((tmp_path / "out").glob(".unfinished/*.pack"))) > 5, process=process)
        process.kill()
        wait_until(process.has_died)
    assert not (tmp_path / "out/manifest.json").exists()
    with t2igan(tmp_path, "prepare", "source", "out", "--size=128", "--workers=1") as process:
        process.succeeds()
    prepare(tmp_path / "source", locate(tmp_path / "serial"), 128)
    assert support.files_of(tmp_path / "out") == support.files_of(tmp_path / "serial")


@pytest.mark.slow
def test_a_workers_clear_error_reaches_the_user(trained, shape_shards, tmp_path):
    (shutil.copytree(shape_shards, tmp_path / "shards") / "train-000001.tar").write_bytes(b"cut")
    with t2igan(tmp_path, *support.train_arguments("shards", "run", "train.workers=2")) as process:
        assert process.wait(120) == 1 and "Traceback" not in process.output()
        assert "train-000001.tar is truncated" in process.output().splitlines()[-1]


@pytest.mark.slow
def test_data_and_run_on_s3(s3, shape_source, cli, tmp_path):
    prepare(shape_source, locate(f"{s3}/whole/shards"), 32)
    run = Run(f"{s3}/whole/run")
    with t2igan(tmp_path, *support.train_arguments(f"{s3}/whole/shards", run.root, "eval.every=6")) as process:
        process.succeeds()
    assert cli("status", run.root, "--json").json()["best_score"]["step"] == 6
    assert "Started a local Ray" in run.log.read_text()


def test_the_demos_colour_check():
    for scene in shapes.SCENES:
        picture = shapes.draw(scene, random.Random(0)).resize((32, 32))
        passed = {(s.colour, s.background) for s in shapes.SCENES if shapes.has_right_colours(picture, s)}
        assert passed == {(scene.colour, scene.background)}
        assert not shapes.has_right_colours(Image.new("RGB", (32, 32), shapes.COLOURS[scene.background]), scene)


def test_an_unreachable_hub_gets_two_lines_and_no_retries(shape_shards, tmp_path):
    closed = {"HF_HOME": str(tmp_path / "empty"), "HF_ENDPOINT": f"http://127.0.0.1:{support.free_port()}"}
    with t2igan(tmp_path, *support.train_arguments(shape_shards, "run"), env=os.environ | closed) as process:
        assert support.Outcome(process.wait(120), "", process.output()).refused(weights.RESNET18, "hf download")
