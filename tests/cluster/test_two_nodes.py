"""A real Ray cluster of two nodes, each in a network namespace whose only link leads to the other."""

import contextlib
import json
import re
import shutil
import time

import pytest
from PIL import Image

from t2igan.cluster.monitor.status import read_status
from t2igan.cluster.run.directory import Run
from t2igan.gan.files import weights
from t2igan.settings import load_config
from t2igan.shards.storage import cache_folder
from tests import support
from tests.cluster.clusters import ADDRESSES, HEAD, Cluster
from tests.support import gan_progress, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    for repository in weights.RESNET18, weights.INCEPTION:
        weights.hub_file(repository)
    with contextlib.ExitStack() as stack:
        made = Cluster(tmp_path_factory.mktemp("cluster"), stack)
        made.start_node(0)
        made.start_node(1)
        yield made


def test_what_cannot_work_is_refused_before_it_takes_resources(cluster, shape_shards, tmp_path):
    hidden = shutil.copytree(shape_shards, cluster.folder / "head-only/shards")
    cases = {
        f"Node {ADDRESSES[1]} cannot see the data": support.train_arguments(hidden, tmp_path / "a"),
        "cannot see the run directory": support.train_arguments(shape_shards, cluster.folder / "head-only/run"),
        "needs 4 CPUs, but the cluster has 2": support.train_arguments(shape_shards, tmp_path / "b", "train.workers=4"),
    }
    for message, arguments in cases.items():
        process = cluster.start("t2igan", *arguments, "--address", HEAD)
        assert process.wait(120) == 1 and message in process.output(), process.output()
    process = cluster.start("t2igan", "submit", "evaluate", "run", RAY_AUTH_TOKEN="wrong")
    assert process.wait(120) == 1 and "RAY_AUTH_TOKEN" in process.output() and "Traceback" not in process.output()


def test_submitted_jobs_share_the_cluster(cluster, shape_source, shape_shards, trained, cli, tmp_path):
    cluster.start("t2igan", "submit", "prepare", shape_source, tmp_path / "it's $here", "--size=32").succeeds()
    assert support.files_of(tmp_path / "it's $here") == support.files_of(shape_shards)

    runs = [Run(tmp_path / folder / "run") for folder in "ab"]
    sets = f"encoder.path={trained.root}", "eval.every=3"
    (config := tmp_path / "mine.toml").write_text('extends = "demo"\n[train]\nseed = 5\n')
    ours = cluster.start(
        "t2igan", "submit", "train", config, *support.train_arguments(shape_shards, runs[0].root, *sets)[2:]
    )
    plain = cluster.start(
        "ray",
        "job",
        "submit",
        "--",
        "t2igan",
        *support.train_arguments(shape_shards, runs[1].root, *sets, "train.steps=9"),
    )
    assert "step 6: FID" in ours.succeeds() and "step 9: FID" in plain.succeeds()
    assert [[score["step"] for score in run.good_scores()] for run in runs] == [[3, 6], [3, 6, 9]]
    assert runs[0].config().train.seed == 5
    alone = cli("evaluate", runs[1].snapshots[6], f"--split={runs[1].dataset().choice_split}", "--json").json()
    assert {key: runs[1].scores.read()[1][key] for key in alone} == support.about(alone)


def test_one_snapshot_is_spread_over_replicas_and_scores_the_same(cluster, trained, cli):
    arguments = "evaluate", trained.root, "--samples=128", "--json"
    output = cluster.start("t2igan", "submit", *arguments, "--replicas=2").succeeds()
    score = next(json.loads(line) for line in output.splitlines() if line.startswith("{"))
    assert "4 chunks were scored on 2 replicas" in (cache_folder("logs") / "evaluate.log").read_text()
    assert score == support.about(cli(*arguments).json())


def test_a_run_shrinks_and_grows_with_its_cluster(cluster, shape_shards, tmp_path):
    run, sets = (
        Run(tmp_path / "run"),
        ("train.workers=2", "train.zero_stage=2", "train.steps=100000", "checkpoint.every=20"),
    )
    job = (
        cluster.start("t2igan", "submit", "--detach", *support.train_arguments(shape_shards, run.root, *sets))
        .succeeds()
        .split()[-1]
    )

    def trains_on(workers):
        since = time.time()
        first = wait_until(lambda: gan_progress(run, since, workers), 180)
        return wait_until(lambda: gan_progress(run, since, workers) > first + 20)

    trains_on(2)
    waiting = Run(tmp_path / "waiting")
    other = cluster.start("t2igan", *support.train_arguments(shape_shards, waiting.root), "--address", HEAD)
    wait_until(lambda: waiting.exists() and read_status(waiting).detail == "waiting for 1 CPU, 0 free", process=other)
    other.terminate()
    assert other.wait(60) == 130

    cluster.ip(1, "link", "set", "wire", "down")  # No goodbye reaches the head.
    cluster.nodes[1].kill_family()
    trains_on(1)
    cluster.ip(1, "link", "set", "wire", "up")
    cluster.start_node(1)
    trains_on(2)

    (node,) = cluster.ask(
        f"[n['NodeID'] for n in ray.nodes() if n['Alive'] and n['NodeManagerAddress'] == '{ADDRESSES[1]}']"
    )
    reason = "--reason=DRAIN_NODE_REASON_PREEMPTION", "--reason-message=test", "--deadline-remaining-seconds=300"
    cluster.start("ray", "drain-node", f"--address={HEAD}", f"--node-id={node}", *reason).succeeds()
    trains_on(1)

    assert "STOPPED" in cluster.start("t2igan", "submit", "--stop", job).succeeds()
    status, last = read_status(run), run.checkpoints["gan"].latest()
    assert (status.status, status.restarts) == ("stopped", 3)
    assert support.logged_steps(run) == list(range(1, last + 1))
    assert [line["images"] for line in run.metrics.read()][-1] == 8 * last
    follow = cluster.start("t2igan", "submit", "--follow", job)
    follow.wait(60)
    assert follow.output().count("A worker failed") == 1, follow.output()  # The cut link; the drain saved first.


def test_the_example_in_the_manual(shape_source, tmp_path):
    page = (support.REPOSITORY / "docs/operations.md").read_text().replace("/shared", str(tmp_path / "shared"))
    shortened = "train.minutes=0.2", "eval.samples=8"
    page = page.replace("--set train.minutes=10", " ".join(support.sets(*shortened)))
    on_head, on_node, submitting, fetching = re.findall(r"```\n(.*?)```", page, re.DOTALL)[:4]
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared/photos").symlink_to(shape_source)
    config = load_config("fast-small")
    for repository in weights.INCEPTION, weights.CLIP, *config.model.pretrained_networks:
        weights.hub_file(repository)
    with contextlib.ExitStack() as stack:
        two = Cluster(tmp_path, stack)
        small = {"RAY_OVERRIDE_RESOURCES": '{"CPU": 1}', "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": "200000000"}
        for node, commands in enumerate([on_head, on_node]):
            two.start("bash", "-ec", commands, node=node, RAY_TMPDIR=two.scratch(), **small).succeeds()
        output = two.start("bash", "-ec", submitting + fetching, node=1).succeeds(1500)
    print(output)
    assert "The run can start" in output and "Training on 2 CPU workers" in output
    assert re.search(r"^one +finished .* FID", output, re.MULTILINE)
    assert [Image.open(file).size for file in (tmp_path / "images").glob("*.png")] == [(64, 64)]
