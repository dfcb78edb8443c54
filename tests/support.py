"""Helpers that several test files use."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import psutil
import pytest

from t2igan import load
from t2igan.cluster.errors import Stopped
from t2igan.cluster.run import admission
from t2igan.cluster.run.directory import Run
from t2igan.demo import shapes
from t2igan.gan.files import bundle
from t2igan.settings import load_config
from t2igan.shards.dataset import Dataset

REPOSITORY = Path(__file__).parent.parent
REAL_DATA = Path(os.environ.get("T2IGAN_TEST_DATA", REPOSITORY.parent / "shared" / "data"))
BIN = Path(sys.executable).parent
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
MARKUP = "<img src=x onerror=alert(1)></script><b id=injected>{{7*7}} $x_$"

# On top of the demo preset.
TINY = [
    *("model.generator_width=4", "model.discriminator_width=2", "encoder.size=16", "encoder.steps=4"),
    *("encoder.batch_size=8", "encoder.validate_every=2", "train.batch_size=8", "train.steps=6", "train.log_every=1"),
    *("train.precision=fp32", "checkpoint.every=3", "eval.every=0", "eval.samples=4"),
]


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    def refused(self, *words):
        """As a user's mistake should be: briefly, without a traceback, and naming the cause."""
        lines = self.err.strip().splitlines()
        assert self.code != 0 and "Traceback" not in self.err and 1 <= len(lines) <= 2, self.err
        assert all(word in self.err for word in words), self.err
        return True


def require(condition, reason):
    """Skips for a user who lacks something. CI installs everything, so there it fails."""
    if not condition:
        (pytest.fail if os.environ.get("T2IGAN_TEST_EVERYTHING") else pytest.skip)(reason)


def program(name):
    path = shutil.which(name, path=f"{BIN}{os.pathsep}{os.environ['PATH']}")
    require(path, f"needs the program {name}")
    return path


def sets(*assignments):
    return [f"--set={assignment}" for assignment in assignments]


def train_here(ranks, out, shards, *assignments, preset="demo", origin=None, must_leave=lambda: False, base=TINY):
    """The real loop and engines, in this process and without Ray."""
    from t2igan.cluster.trainer.loop import train

    run = Run(out)
    with admission.admitted(run, load_config(preset, [*base, *assignments]), Dataset(shards), origin):
        train(run, ranks, must_leave)
    return run


def carry_out(ranks, launch):
    """What `train` or `resume` has planned, in this process and without Ray. Returns what the user is told."""
    from t2igan.cluster.trainer.loop import train

    said = []
    with launch.admitted(said.append):
        train(launch.run, ranks)
        if not launch.run.is_trained():
            raise Stopped
    return said


def share_with_right_colours(run):
    """Of one image of each scene, from a run on the drawn shapes."""
    images = load(run.root).generate([scene.caption for scene in shapes.SCENES])
    return sum(map(shapes.has_right_colours, images, shapes.SCENES)) / len(images)


def final_state(run):
    series = run.checkpoints["gan"]
    return bundle.unpack(series[series.latest()], "checkpoint")[1]


def same_bits(first, second):
    return first.keys() == second.keys() and all(first[name].equal(second[name]) for name in first)


def about(score):
    """Equal to a score whose numbers differ by rounding alone."""
    return {key: pytest.approx(value, rel=1e-3) if isinstance(value, float) else value for key, value in score.items()}


def files_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def fits_its_window(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, seconds=120, process=None):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert process is None or process.poll() is None, process.output()
        assert time.monotonic() < deadline, f"waited {seconds} s in vain\n{process.output() if process else ''}"
        time.sleep(0.1)
    return value


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Started(subprocess.Popen):
    """A command in a session of its own. Leaving the block ends that session's processes, and no others."""

    def __init__(self, command, log, **options):
        self.log = Path(log)
        with self.log.open("wb") as file:
            super().__init__(
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
                **options,
            )

    def output(self):
        return self.log.read_text(errors="replace")

    def family(self):
        """Orphans included."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(OSError):
                if os.getsid(process.pid) == self.pid and is_running(process):
                    found.append(process)
        return found

    def named(self, title):
        found = []
        for process in self.family():
            with contextlib.suppress(psutil.Error):
                found += [process] if title in " ".join(process.cmdline()) else []
        return found

    def has_died(self):
        """After a SIGKILL. Ray's two agents take another minute to notice, and write nothing."""
        return len(self.family()) == len(self.named("Agent"))

    def succeeds(self, seconds=300):
        assert self.wait(seconds) == 0, self.output()
        return self.output()

    def kill_family(self):
        for process in self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                for member in [*process.children(recursive=True), process]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        member.kill()
        self.wait()

    def __exit__(self, *_):
        self.kill_family()


@contextlib.contextmanager
def s3_server(folder):
    import fsspec

    ports = {name: free_port() for name in ("master", "volume", "filer", "s3")}
    identity = {"name": "test", "credentials": [{"accessKey": "test", "secretKey": "test-secret"}]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity | {"actions": ["Admin", "Read", "Write"]}]}))
    command = [program("weed"), "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]
    command += [
        f"-s3.config={folder}/s3.json",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=100",
        "-master.telemetry=false",
        "-s3.port.iceberg=0",
    ]
    command += [f"-{name}.port={port}" for name, port in ports.items()]
    command += [f"-{name}.port.grpc={free_port()}" for name in ports]
    environment = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3']}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
    }

    def works():
        with contextlib.suppress(Exception):
            socket.create_connection(("127.0.0.1", ports["s3"])).close()
            store = fsspec.filesystem("s3", use_listings_cache=False)
            store.makedirs("bucket", exist_ok=True)
            store.pipe_file("bucket/ready", b"yes")
            return True

    with Started(command, folder / "log", cwd=folder) as server, mock.patch.dict(os.environ, environment):
        wait_until(works, process=server)
        yield "s3://bucket"


def torchrun(workers):
    return [BIN / "torchrun", f"--nproc-per-node={workers}", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]


def without_ray(folder):
    """A PYTHONPATH under which Ray is as good as not installed."""
    (folder / "no-ray").mkdir()
    (folder / "no-ray" / "sitecustomize.py").write_text("import sys\nsys.modules['ray'] = None\n")
    return os.pathsep.join([str(folder / "no-ray"), str(REPOSITORY)])


def t2igan(folder, *arguments, before=(), **options):
    """The installed command, started as a user would."""
    log = folder / f"{arguments[0]}-{len(list(folder.glob('*.log')))}.log"
    return Started([*before, BIN / "t2igan", *arguments], log, cwd=folder, **options)


def train_arguments(shards, out, *assignments):
    return ["train", "demo", "--data", shards, "--out", out, *sets(*TINY, *assignments)]


def gan_progress(run, since=0.0, workers=None):
    """The step that the workers last reported, if that was in the GAN phase and after `since`."""
    progress = run.read("progress") or {}
    current = progress.get("phase") == "gan" and progress["time"] > since and workers in (None, progress["workers"])
    return progress["step"] if current and progress.get("steps_per_second") else 0


def logged_steps(run, phase="gan"):
    return [line["step"] for line in run.metrics.read() if line["phase"] == phase]


def require_namespaces():
    program("ip")
    works = os.geteuid() == 0 and subprocess.run(["unshare", "--net", "--mount", "true"]).returncode == 0
    require(works, "needs root, for network namespaces")
