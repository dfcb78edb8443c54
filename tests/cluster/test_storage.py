"""Runs in an object store that fails now and then, and addresses that cannot work."""

import base64
import contextlib
import functools
import itertools
import json
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2igan import training
from t2igan.cli import submission
from t2igan.cli.app import app
from t2igan.cluster.errors import RunError
from t2igan.cluster.run import growing, lease, log
from t2igan.cluster.run.directory import Run
from t2igan.cluster.run.growing import GrowingFile
from t2igan.shards import remote, storage
from tests import support
from tests.cluster import outages

NAMES = (f"file-{number}" for number in itertools.count())


@pytest.fixture
def relay(s3):
    with outages.relayed() as relay:
        yield relay


def uploaded(run, address):
    for name, content in support.files_of(run.root).items():
        storage.write_atomically(storage.locate(address) / name, content)
    return Run(address)


@pytest.mark.slow
@pytest.mark.parametrize("manner", ["busy", "cut", "lost"])
def test_every_read_write_and_listing_waits_out_an_outage(s3, relay, trained, manner):
    run = uploaded(trained, f"{s3}/{manner}/run")
    files = support.files_of(trained.checkpoints["gan"][6])
    for call, expected in [
        (run.exists, True),
        (run.checkpoints["gan"].steps, [3, 6]),
        (run.config, trained.config()),
        (run.metrics.read, trained.metrics.read()),
        (lambda: list(run.sample_grids()), [3, 6]),
        (lambda: run.checkpoints["gan"].publish(9, files) or run.checkpoints["gan"].latest(), 9),
        (lambda: run.snapshots.remove(3) or run.snapshots.steps(), [6]),
        (lambda: run.metrics.append({"phase": "gan", "step": 7}) or support.logged_steps(run), [*range(1, 8)]),
    ]:
        relay.go_away(0.3, manner)
        assert call() == expected
    relay.go_away(0.3, manner)
    with lease.exclusive(run) as lost:
        assert not lost.is_set()


@pytest.mark.slow
def test_a_store_that_stays_away_is_an_error_and_never_an_empty_folder(s3, relay, trained, cli, monkeypatch):
    run = uploaded(trained, f"{s3}/away/run")
    monkeypatch.setenv(remote.PATIENCE, "0.2")
    relay.go_away(600, "busy")
    for call in run.exists, run.checkpoints["gan"].steps, run.sample_grids, run.scores.read, run.stop_request.exists:
        with pytest.raises(remote.StorageError):
            call()
    assert cli("status", run.root).refused("Cannot use s3://bucket")


def test_training_waits_for_more_than_five_minutes(tmp_path, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: now.append(now.pop() + seconds))

    def back_after(seconds):
        if now[0] < seconds:
            raise ConnectionError
        return "back"

    Run(tmp_path).hold()
    assert remote.Store("memory://").retried(lambda: back_after(400)) == "back" and now[0] < 410
    with pytest.raises(remote.StorageError):
        remote.Store("memory://").retried(lambda: back_after(4000))


@pytest.mark.slow
def test_of_commands_that_start_together_one_gets_the_run(s3):
    def holds(run, start, end):
        start.wait()
        try:
            with lease.exclusive(run):
                end.wait()
            return True
        except RunError:
            end.wait()
            return False

    for _ in range(3):
        start, end = threading.Barrier(6, timeout=60), threading.Barrier(6, timeout=60)
        with ThreadPoolExecutor(6) as pool:
            assert sum(pool.map(holds, [Run(f"{s3}/race")] * 6, [start] * 6, [end] * 6)) == 1


@pytest.mark.slow
def test_a_name_is_never_a_pattern(s3, trained, cli):
    odd, plain = (uploaded(trained, f"{s3}/names/{name}") for name in ("lr[1]", "lr1"))
    odd.snapshots.remove(3)
    assert (odd.snapshots.steps(), plain.snapshots.steps()) == ([6], [3, 6])
    assert [run["run"] for run in cli("runs", f"{s3}/names", "--json").json()["runs"]] == ["lr1", "lr[1]"]
    storage.remove_tree(odd.root)
    assert plain.is_trained() and not odd.exists()


@pytest.mark.slow
def test_status_makes_few_listings(s3, relay, trained, cli):
    run = uploaded(trained, f"{s3}/listed")
    relay.requests.clear()
    assert cli("status", run.root, "--json").json()["step"] == 6
    listings = [request.path for request in relay.requests if "list-type" in request.path]
    assert 0 < len(listings) <= 7, listings  # Three, and one for each look at a file that is not there.


@pytest.mark.slow
def test_the_log_is_in_the_store_before_the_end(s3, monkeypatch):
    monkeypatch.setattr(log, "UPLOAD_SECONDS", 0.05)
    path, written = Run(f"{s3}/logged").log, b""
    with log.log_file(path) as file:
        for line in b"a long first line\n", b"two\n", b"three\n":
            file.write(line)
            file.flush()
            written += line
            support.wait_until(lambda written=written: b"".join(GrowingFile(path).blocks()) == written, 20)
    assert path.read_bytes() == written


@given(st.lists(st.binary(min_size=1, max_size=9) | st.integers(0, 60) | st.sampled_from(["join", "restart"])))
def test_a_growing_file_in_a_store_acts_like_one_on_a_disk(events):
    path, expected = storage.locate(f"memory://growing/{next(NAMES)}"), b""
    file = GrowingFile(path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(growing, "PARTS_A_MERGE", 3)
        for event in events:
            if isinstance(event, bytes):
                file.append(event)
                expected += event
            elif isinstance(event, int):
                file.truncate(event)
                expected = expected[:event]
            elif event == "join":
                file.join()
            else:
                file = GrowingFile(path)
            backward = [block for _, block in GrowingFile(path).blocks_backward()]
            assert b"".join(GrowingFile(path).blocks()) == b"".join(reversed(backward)) == expected


def test_metrics_are_uploaded_a_few_times_however_long_the_run(monkeypatch):
    sent, write = [], storage.write_atomically
    monkeypatch.setattr(storage, "write_atomically", lambda path, data: (sent.append(len(data)), write(path, data)))
    run = Run("memory://long")
    for step in range(1000):
        run.metrics.append({"phase": "gan", "step": step})
    run.metrics.join()
    assert support.logged_steps(run) == [*range(1000)] and sum(sent) < 6 * len(run.metrics.path.read_bytes())


def test_a_resume_reads_long_metrics_in_bounded_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(growing, "BLOCK_BYTES", 2**16)
    run = Run(tmp_path)
    run.metrics.replace({"phase": "gan", "step": step, "ranks": "x" * 4000} for step in range(2000))
    tracemalloc.start()
    run.metrics.cut_back("gan", 1900)
    count, peak = sum(1 for _ in run.metrics), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 1901 and peak < 2**20


@contextlib.contextmanager
def served_with_login(folder, login):
    class Guarded(SimpleHTTPRequestHandler):
        def send_head(self):
            if self.headers["Authorization"] == f"Basic {base64.b64encode(login.encode()).decode()}":
                return super().send_head()
            return self.send_error(401)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Guarded, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_password_is_used_and_written_nowhere(ranks, trained, cli, tmp_path, tmp_path_factory, monkeypatch):
    base, secret = tmp_path_factory.getbasetemp().resolve(), "open-sesame"
    with served_with_login(base, f"me:{secret}") as host:
        data, init = (
            f"http://me:{secret}@{host}{str(path).removeprefix(str(base))}"
            for path in (trained.data, trained.snapshots[6])
        )
        launch = training.plan("demo", data, tmp_path / "run", [*support.TINY, "train.steps=1"], init=init)
        said = support.carry_out(ranks, launch)
        arguments, _ = submission.for_the_cluster(app, ["train", "demo", f"--data={data}", "--out=run", "--init", init])
        assert secret not in json.dumps([said, arguments])
        assert [name for name, content in support.files_of(tmp_path).items() if secret.encode() in content] == []

        monkeypatch.delenv(remote.LOGINS)
        assert cli("resume", launch.run.root).refused(host, "wants a login")


@pytest.mark.parametrize(("scheme", "package"), [("gs", "gcsfs"), ("az", "adlfs")])
def test_another_cloud_names_the_package_to_install(cli, monkeypatch, scheme, package):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, scheme, raising=False)
    assert cli("status", f"{scheme}://bucket/run").refused(f"pip install {package}")


@pytest.mark.slow
@pytest.mark.parametrize("secret", [None, "wrong"])
def test_missing_or_wrong_credentials_are_named(s3, cli, monkeypatch, tmp_path, secret):
    for name in "AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE":
        monkeypatch.setenv(name, str(tmp_path / "none"))
    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY":
        monkeypatch.setenv(name, secret) if secret else monkeypatch.delenv(name)
    monkeypatch.setattr(fsspec.get_filesystem_class("s3"), "cachable", False)
    assert cli("status", f"{s3}/run").refused("No access to s3://bucket", "AWS_ACCESS_KEY_ID")


def test_a_linked_tar_is_read(shape_shards, cli, tmp_path):
    """As in the Hub's cache, where the name is the link's alone."""
    (tmp_path / "0123abcd").write_bytes(next(shape_shards.glob("train-*.tar")).read_bytes())
    (tmp_path / "photos.tar").symlink_to("0123abcd")
    outcome = cli("prepare", tmp_path / "photos.tar", tmp_path / "shards", "--size=32")
    assert outcome.code == 0, outcome.err
