import os
import subprocess
import sys

import numpy as np
import pytest

import t2igan
from t2igan import api, settings
from t2igan.cluster.run.directory import Run
from tests import support
from tests.support import REPOSITORY, TINY


def test_importing_costs_nothing_and_every_name_is_there():
    program = (
        "import sys, t2igan; assert 'pydantic' not in sys.modules; t2igan.train, t2igan.evaluate, t2igan.prepare;"
        "assert not {'torch', 'ray'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
    assert [getattr(t2igan, name).__name__ for name in t2igan.__all__] == t2igan.__all__


def test_settings_mean_the_same_in_every_form(tmp_path):
    typed = [
        "train.steps=7",
        "data.flip=false",
        "eval.measures=[kid]",
        "encoder.rate=1e-05",
        f"encoder.path={tmp_path}",
    ]
    flat = {"train.steps": np.int64(7), "data.flip": False, "eval.measures": ("kid",), "encoder.rate": 1e-5}
    nested = {"train": {"steps": 7}, "data": {"flip": False}, "eval": {"measures": ["kid"]}, "encoder.rate": 1e-5}
    for given in flat, nested:
        assignments = api._assignments(given | {"encoder.path": tmp_path})
        assert settings.load_config("demo", assignments) == settings.load_config("demo", typed)


def test_mistakes_are_exceptions(shape_shards, tmp_path):
    with pytest.raises(t2igan.RunError, match=r"Did you mean train\.steps"):
        t2igan.train("demo", shape_shards, tmp_path / "run", set={"train.step": 3})
    with pytest.raises(t2igan.DataError):
        t2igan.prepare(tmp_path / "nothing", tmp_path / "shards")
    with pytest.raises(t2igan.RunError, match="neither a run nor a snapshot"):
        t2igan.evaluate(tmp_path)
    assert "training images" in t2igan.check("demo", shape_shards, set={"train.batch_size": 4096}).problems[0]
    assert not (tmp_path / "run").exists()


def test_a_result_stands_for_its_run(trained):
    run = t2igan.Trained.of(trained)
    assert (run.step, run.best_score, run.best_snapshot) == (6, None, trained.snapshots[6])
    assert run.metrics() == trained.metrics.read() and Run(run).root == trained.root
    assert run.load().generate("a red circle") == t2igan.load(run).generate("a red circle")


@pytest.mark.slow
def test_the_example(tmp_path):
    with support.Started(
        [sys.executable, REPOSITORY / "examples/from_python.py", tmp_path, 4], tmp_path / "log"
    ) as script:
        assert "KID" in script.succeeds(900)
    assert Run(tmp_path / "run").best_score()["step"] == 4 and (tmp_path / "red-circle.png").exists()


CELLS = [
    "import os, ray, t2igan",
    "run = t2igan.train('demo', SHARDS, 'run', set=[*TINY, 'eval.every=6']); print(run.step, run.best_score.samples)",
    "print([name for name in ('RAY_AUTH_TOKEN', 'RAY_AUTH_MODE') if name in os.environ], ray.is_initialized())",
    # Now beside a Ray of the user's own.
    "from t2igan.cluster.ray.internals import embedded_settings, no_cloud_probe\n"
    "with embedded_settings({'RAY_AUTH_MODE': 'token', 'RAY_AUTH_TOKEN': 'own'}):\n"
    "    with no_cloud_probe('.'): ray.init('local', include_dashboard=False, log_to_driver=False)\n"
    "    run = t2igan.resume(run, set={'train.steps': 8, 'eval.every': 0})\n"
    "    print(run.step, ray.get(ray.remote(lambda: 'alive').remote())); ray.shutdown()",
]


@pytest.mark.slow
def test_in_a_notebook_twice_and_beside_the_users_own_ray(shape_shards, tmp_path):
    from jupyter_client.manager import run_kernel

    def printed(cell):
        streams = {"stdout": "", "stderr": ""}

        def note(message):
            if message["msg_type"] == "stream":
                streams[message["content"]["name"]] += message["content"]["text"]

        reply = kernel.execute_interactive(cell, output_hook=note, timeout=900)["content"]
        assert reply["status"] == "ok", "\n".join(reply["traceback"])
        return streams

    environment = os.environ | {"RAY_USAGE_STATS_ENABLED": "0"}
    with run_kernel(cwd=tmp_path, env=environment) as kernel:
        printed(f"SHARDS, TINY = {str(shape_shards)!r}, {TINY}")
        _, first, between, second = map(printed, CELLS)
    assert first["stdout"] == "6 4\n" and "gan step 6/6" in first["stderr"] and "\x1b" not in first["stderr"]
    assert between["stdout"] == "[] False\n" and second["stdout"] == "8 alive\n"
