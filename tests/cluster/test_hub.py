"""hf:// addresses, through the Hub's own client and a server on loopback that speaks its protocol."""

import hashlib
import http.server
import json
import re
import shutil
import threading
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants

import t2igan
from t2igan.cluster.run.directory import Run
from t2igan.cluster.run.warm_start import Init
from t2igan.gan.files import bundle, weights
from tests import support

COMMIT = "c0ffee".ljust(40, "0")
ROUTE = re.compile(r"(?:/api/models)?/me/(\w+)/(revision|tree|resolve)/([^/]+)/?(.*)")


class Hub(http.server.BaseHTTPRequestHandler):
    """Serves each folder of `server.root` as the repository me/FOLDER, with the revisions main and v1."""

    def do_GET(self):
        match = ROUTE.fullmatch(unquote(urlsplit(self.path).path))
        if not match or not (folder := self.server.root / match[1]).is_dir():
            return self.answer(401, b"{}", {"X-Error-Code": "RepoNotFound"})
        if match[3] not in ("main", "v1", COMMIT):
            return self.answer(404, b"{}", {"X-Error-Code": "RevisionNotFound"})
        files = support.files_of(folder) | {".gitattributes": b"*.safetensors filter=lfs\n"}
        if match[2] == "resolve":
            self.server.fetched.add(match[4])
            return self.answer(200, files[match[4]], {"ETag": blob_id(files[match[4]]), "X-Repo-Commit": COMMIT})
        tree = [{"type": "file", "path": name, "size": len(data), "oid": blob_id(data)} for name, data in files.items()]
        return self.answer(200, json.dumps(tree if match[2] == "tree" else {"id": "me/x", "sha": COMMIT}).encode(), {})

    do_HEAD = do_GET

    def answer(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


def blob_id(content):
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()


@pytest.fixture
def hub(trained, tmp_path, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.root, server.fetched = tmp_path / "hub", set()
        shutil.copytree(trained.snapshots[3].path, server.root / "snapshot")
        run = Run(shutil.copytree(trained.root.path, server.root / "run"))
        for step, fid in (3, 10.0), (6, 20.0):
            run.scores.append({"step": step, "extractor": "torchvision", "fid": fid, "is": 1.0, "samples": 4})
        backbone = weights.hub_file(weights.RESNET18).parents[2]
        (tmp_path / "cache").mkdir()
        (tmp_path / "cache" / backbone.name).symlink_to(backbone)
        monkeypatch.setattr(constants, "ENDPOINT", url := f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10)  # The client cannot connect with one of weeks.
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("address", ["snapshot", "snapshot@v1/", "run", "run@v1/snapshots/step-00000003"])
def test_a_model_from_the_hub_draws_what_its_snapshot_draws(address, hub, trained):
    assert t2igan.load(f"hf://me/{address}").generate("a circle") == t2igan.load(trained.snapshots[3]).generate(
        "a circle"
    )
    tensors = {name for name in hub.fetched if name.endswith(".safetensors")}
    assert len(tensors) == 2 and all("/" not in name or name.startswith("snapshots/step-00000003/") for name in tensors)


def test_a_fetched_model_needs_no_network(hub, tmp_path, cli):
    assert cli("generate", "hf://me/run", "a circle", "--out", tmp_path / "images").code == 0
    hub.shutdown()
    hub.server_close()
    assert t2igan.load("hf://me/run").step == 3


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("hf://me/absent", "Cannot fetch me/absent"),
        ("hf://me/run@v2", "RevisionNotFound"),
        ("hf://me/run/samples", "holds no t2igan snapshot"),
        ("hf://me", "hf://OWNER/NAME"),
        ("hf://me/run/../other", "hf://OWNER/NAME"),
    ],
)
def test_a_wrong_address_is_refused(address, words, hub, tmp_path, cli):
    assert cli("generate", address, "a circle", "--out", tmp_path / "images").refused(words)


def test_a_run_starts_from_a_model_on_the_hub(hub, trained, ranks, shape_shards, tmp_path):
    run = support.train_here(ranks, tmp_path / "run", shape_shards, "train.steps=1", origin=Init("hf://me/run"))
    earlier = bundle.under("generator", bundle.unpack(trained.snapshots[3], "snapshot")[1])
    now = bundle.under("generator.weights", support.final_state(run))
    assert 0 < max((now[name] - earlier[name]).abs().max() for name in now) < 2 * run.config().model.generator_rate
