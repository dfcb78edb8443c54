"""Both of Ray's real autoscalers. Their provider adds nodes on this machine, with GPUs that only Ray believes in."""

import contextlib
import json

import pytest

from t2igan.cluster.run.directory import Run
from tests import support
from tests.cluster.clusters import HEAD, Cluster

pytestmark = pytest.mark.slow

# By its path: by its name, it wants a file that Ray's wheel lacks.
PROVIDER = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
HEAD_ID = "f" * 51 + "00000"  # The provider knows its head by this.
NODE = {"CPU": 1, "GPU": 1, "object_store_memory": 10**8}
QUESTIONS = """
import threading, time
from t2igan.cluster.errors import RunError
from t2igan.cluster.ray import nodes
from t2igan.cluster.ray.demand import Demand
from t2igan.cluster.ray.room import Room
from t2igan.cluster.run.config.train import TrainConfig

def choice(workers):
    try:
        return "GPU" if nodes.choose_gpus(TrainConfig(workers=workers, group_size=2), workers) else "CPU"
    except RunError as error:
        return str(error)

def grown(room):
    while (count := room.for_more_than(0)) < 2:
        time.sleep(0.25)
    return count

# Another run comes and goes meanwhile, which must not cancel the request of the first.
at_first, chosen = nodes.worker_slots(True), choice(1)
ours, theirs = (Room(TrainConfig(workers=count, min_workers=count, group_size=2), True) for count in (2, 3))
ours.for_more_than(0), theirs.for_more_than(0), theirs.close()
count = grown(ours)
ours.close()

# Another job holds both GPUs, and lets go while we ask for a third. Its GPUs must not pass for new ones.
held = Demand(nodes.worker_bundle(True), 2)
while nodes.free_slots(True) or not held.is_met():
    time.sleep(0.25)
threading.Timer(0.5, held.close).start()
"""


@pytest.fixture(params=[1, 2], ids=["version 1", "version 2"])
def cluster(request, tmp_path):
    """A head with one CPU, to which up to two nodes with a GPU can be added."""
    provider = {
        "type": "external",
        "module": PROVIDER,
        "gcs_address": HEAD,
        "head_node_id": HEAD_ID,
        "launch_multiple": True,
    }
    provider |= dict.fromkeys(["use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"], True)
    config = {
        "cluster_name": "test",
        "provider": provider,
        "max_workers": 2,
        "idle_timeout_minutes": 30,
        "upscaling_speed": 1,
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 1}, "node_config": {}, "max_workers": 0},
            "gpu": {"resources": NODE, "node_config": {}, "min_workers": 0, "max_workers": 2},
        },
        **{name: {} for name in ("auth", "file_mounts")},
        **{f"{name}_commands": [] for name in ("initialization", "setup", "head_setup", "worker_setup")},
        **{name: [] for name in ("head_start_ray_commands", "worker_start_ray_commands", "cluster_synced_files")},
    }
    (file := tmp_path / "autoscaling.yaml").write_text(json.dumps(config))
    environment = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
    environment |= {"RAY_enable_autoscaler_v2": str(int(request.param == 2))}
    environment |= dict.fromkeys(["RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"], HEAD_ID)
    with contextlib.ExitStack() as stack:
        made = Cluster(tmp_path, stack)
        made.environment["CUDA_VISIBLE_DEVICES"] = "99"  # Ray wants one named, and PyTorch must find none.
        made.start_node(0, f"--autoscaling-config={file}", "--include-dashboard=false", **environment)
        yield made


def test_gpus_that_the_cluster_can_add_count_and_no_more(cluster):
    at_first, chosen, count, too_many = cluster.ask("[at_first, chosen, count, choice(3)]", QUESTIONS)
    assert (at_first, chosen, count) == (0, "GPU", 2)
    assert "needs 3 GPUs, but the cluster has 2, and cannot grow to 3" in too_many


@pytest.mark.parametrize("cluster", [2], indirect=True)
def test_a_run_gets_its_nodes(cluster, trained, shape_shards, tmp_path):
    def train(name, *sets):
        arguments = support.train_arguments(shape_shards, tmp_path / name, f"encoder.path={trained.root}", *sets)
        return cluster.start("t2igan", *arguments, "--address", HEAD)

    on_gpu = train("gpu")  # Not on the head's CPU, though that is free.
    assert on_gpu.wait(300) == 1 and "Training on 1 GPU worker" in on_gpu.output(), on_gpu.output()
    assert "but PyTorch finds none there" in on_gpu.output()
    train("cpu", "train.device=cpu", "train.workers=3", "train.min_workers=3", "train.batch_size=6").succeeds()
    assert Run(tmp_path / "cpu").read("progress")["workers"] == 3
