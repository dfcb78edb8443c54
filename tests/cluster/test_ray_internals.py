"""What cluster/ray/internals.py assumes of Ray. test_autoscaler.py and test_faults.py try it on real clusters."""

import ast
import inspect
import mmap
import os
import re
from pathlib import Path

import pytest

from t2igan.cluster.ray import internals
from tests import support

SOURCES = [file for top in ("cluster", "t2igan") for file in (support.REPOSITORY / top).rglob("*.py")]
UNPROMISED = re.compile(r"\b(ray|serve)(\.\w+)*\.(_[a-z]|(autoscaler|core|experimental|v2)\b)")
DOCUMENTED = {
    "ADDRESS",
    "API_SERVER_ADDRESS",
    "AUTH_MODE",
    "AUTH_TOKEN",
    "AUTH_TOKEN_PATH",
    "TMPDIR",
    "USAGE_STATS_ENABLED",
}


@pytest.fixture(scope="module")
def ray_folder():
    import ray

    return Path(ray.__file__).parent


def test_no_other_file_uses_them():
    for file in set(SOURCES) - {support.REPOSITORY / "cluster/ray/internals.py"}:
        text = file.read_text()
        assert not UNPROMISED.search(text) and set(re.findall(r"\bRAY_(\w+)", text)) <= DOCUMENTED, file


def test_every_import_and_every_name_taken_from_one_is_there():
    tree, found = ast.parse(inspect.getsource(internals)), {}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("ray"):
            exec(ast.unparse(node), found)
    used = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)]
    names = {(node.value.id, node.attr) for node in used if node.value.id in found.keys() - {"state"}}
    assert len(names) > 5 and [name for name in names if not hasattr(found[name[0]], name[1])] == []
    assert {"get_draining_nodes", "available_resources_per_node"} <= set(dir(found["state"]))
    assert "_blocking" in inspect.signature(found["serve"].delete).parameters


@pytest.mark.parametrize(
    ("name", "reader"),
    [
        ("RAY_ENABLE_AUTO_CONNECT", "_private/auto_init_hook.py"),
        ("RAY_OVERRIDE_JOB_RUNTIME_ENV", "_private/worker.py"),
        ("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "_private/ray_constants.py"),
        ("RAY_JOB_STOP_WAIT_TIME_S", "dashboard/modules/job/job_supervisor.py"),
        ("RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S", "_private/ray_constants.py"),
        ("RAY_worker_niceness", "core/src/ray/raylet/raylet"),
        ("ray_bootstrap_config.yaml", "dashboard/modules/usage_stats/usage_stats_head.py"),
        (internals.SLOW_START, "_private/node.py"),
        *((script, "_private/services.py") for script in internals.REPORTING_SCRIPTS),
    ],
)
def test_ray_still_reads_each_setting(ray_folder, name, reader):
    with (ray_folder / reader).open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        assert content.find(name.encode()) >= 0


def test_the_trainer_still_calls_what_we_replace():
    from ray.serve._private import replica
    from ray.train.v2._internal.execution.controller import TrainController
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    fit = inspect.getsource(DataParallelTrainer.fit)
    assert "self._initialize_and_run_controller(" in fit and "self._create_default_callbacks()" in fit
    assert "scaling_policy=" in fit
    replaced = inspect.getsource(DataParallelTrainer._initialize_and_run_controller)
    assert re.findall(r"controller\.(\w+)\.remote\(\)", replaced) == ["run", "get_result"]
    calls = TrainController.run, TrainController.abort, TrainController.get_result
    assert list(map(inspect.iscoroutinefunction, calls)) == [True, True, False]
    assert re.search(r'add_port_to_grpc_server\(\s*self\._server, "\[::\]:0"', inspect.getsource(replica))


def test_the_autoscalers_report_has_its_fields():
    from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply

    state = GetClusterStatusReply().autoscaling_state
    assert (state.last_seen_cluster_resource_state_version, state.infeasible_gang_resource_requests.add().details) == (
        0,
        "",
    )


LEFT_EARLY = """
import time, ray, ray.train
from t2igan.cluster.background import in_background
from t2igan.cluster.ray import connection, internals

def wait_for_free_cpus(count):
    while sum(free.get("CPU", 0) for free in internals.free_resources_by_node().values()) != count:
        time.sleep(0.1)

with connection.connected(None):
    assert internals.draining_nodes() == set()
    total = ray.cluster_resources()["CPU"]
    with internals.lean_trainer(60) as trainer:
        store = ray.train.RunConfig(storage_path=ray.get_runtime_context().get_temp_dir())
        in_background(trainer(lambda: (open(STARTED, "w"), time.sleep(600)), run_config=store).fit)
        while not os.path.exists(STARTED):
            time.sleep(0.1)
        wait_for_free_cpus(total - 1)
        assert ray.util.list_named_actors(all_namespaces=True) == []
    wait_for_free_cpus(total)
"""


@pytest.mark.slow
def test_workers_end_with_their_block_though_ray_goes_on(tmp_path):
    """As when a notebook's cell is interrupted, beside the user's own Ray."""
    script = f"import os; STARTED = {str(tmp_path / 'started')!r}\nimport t2igan.cluster.ray.connection\n{LEFT_EARLY}"
    environment = os.environ | internals.FOR_AN_EMBEDDED_RAY | internals.FOR_EVERY_DRIVER
    with support.Started([support.BIN / "python", "-c", script], tmp_path / "log", env=environment) as process:
        process.succeeds()
