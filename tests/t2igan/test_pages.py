"""The report, the study and the server, in a real browser."""

import base64
import http.client
import io
import json
import os
import re
import shutil

import numpy as np
import pytest
import requests
from PIL import Image

import t2igan
from t2igan.cluster.run.directory import Run
from t2igan.pages.mosaic import grid_places
from t2igan.pages.published import PROTOCOL, published_beside
from t2igan.serve.server import serve
from t2igan.shards.manifest import Manifest, Shard, Split
from t2igan.shards.prepare import prepare
from t2igan.shards.storage import locate
from tests import support

MARKUP = "<img src=x onerror=alert(1)></script><b id=injected>{{7*7}} $x_$"
TOKEN = "0123456789abcdef"


@pytest.fixture(scope="module")
def runs(ranks, shape_source, tmp_path_factory):
    """Two runs whose captions, and one name, look like markup."""
    folder = tmp_path_factory.mktemp("markup")
    table = shutil.copytree(shape_source, folder / "source") / "captions.csv"
    table.write_text(table.read_text().replace("background,", f"background {MARKUP},"))
    prepare(table, locate(folder / "shards"), 32)
    names = {"<i id=injected>one": "model.modulation=true", "two": "model.modulation=false"}
    made = [support.train_here(ranks, folder / name, folder / "shards", change) for name, change in names.items()]
    score = {
        "is": 1.5,
        "is_std": 0.1,
        "extractor": "torchvision",
        "extractor_sha256": "0",
        "samples": 4,
        "split": "test",
        "resolution": 32,
    }
    made[0].scores.replace([score | {"step": 3, "fid": 321.5}, score | {"step": 6, "fid": 400.0}])
    made[0].write("best", made[0].scores.read()[0])
    return made


@pytest.fixture
def page(browser):
    page, troubles = browser.new_page(), []
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("dialog", lambda dialog: troubles.append(dialog) or dialog.dismiss())
    page.on("request", lambda r: r.url.startswith(("file:", "data:", "http://127.0.0.1")) or troubles.append(r.url))
    yield page
    assert not troubles and not page.locator("#injected").count()
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    page.close()


def test_the_report(runs, cli, page, tmp_path):
    assert cli("report", *(run.root for run in runs), "--out", tmp_path / "report.html", "--mosaic=2").code == 0
    page.goto((tmp_path / "report.html").as_uri())
    table = page.inner_text("#runs")
    assert "<i id=injected>one" in table and "321.5" in table and "not scored" in table and "Published" not in table
    assert page.inner_text("#differences").split()[-3:] == ["model.modulation", "True", "False"]
    charts = set(page.locator(".chart figcaption").all_inner_texts())
    assert {"FID (torchvision)", "images a second", "generator_loss", "word"} <= charts
    assert MARKUP in page.inner_text(".pairs")
    assert [page.locator(selector).count() for selector in (".timeline img", ".pairs img", ".mosaic")] == [4, 36, 2]


def test_a_report_without_the_data_says_so(trained, cli, tmp_path):
    run = Run(shutil.copytree(trained.root, tmp_path / "run"))
    run.write("run", run.read("run") | {"data": str(tmp_path / "gone")})
    assert cli("report", run.root, "--out", tmp_path / "report.html").code == 0
    assert "data is no longer at" in (tmp_path / "report.html").read_text()


def test_the_mosaic_puts_similar_samples_together():
    features = np.random.default_rng(0).normal(size=(36, 8)) + 50 * (np.arange(36) % 2)[:, None]
    places = grid_places(features, 6)
    kinds = np.zeros(36)
    kinds[places] = np.arange(36) % 2
    assert sorted(places) == list(range(36))
    assert sum(np.abs(np.diff(kinds.reshape(6, 6), axis=axis)).sum() for axis in (0, 1)) <= 12


@pytest.mark.parametrize(
    ("change", "images", "shown"),
    [({}, 2933, True), ({}, 68, False), ({"extractor": "torchvision"}, 2933, False), ({"samples": 5000}, 2933, False),
     ({"resolution": 64}, 2933, False), ({"extractor_sha256": "0" * 64}, 2933, False)],
)  # fmt: skip
def test_published_figures_stand_only_beside_their_own_protocol(change, images, shown):
    manifest = Manifest.model_construct(
        layout="cub", splits={"test": Split.model_construct(shards=[Shard.model_construct(images=images)])}
    )
    assert bool(published_beside(PROTOCOL | {"extractor_sha256": "6726825d00"} | change, manifest)) == shown


def test_the_study_is_blind_and_its_votes_are_tallied(runs, cli, page, tmp_path):
    study, key = tmp_path / "study.html", tmp_path / "study.key.json"
    assert cli("study", *(run.root for run in runs), "--out", study, "--captions=4").code == 0
    assert runs[1].root.parent.name not in study.read_text() and "orders" not in study.read_text()
    page.goto(study.as_uri())
    for number, question in enumerate(page.locator("fieldset").all()):
        caption = question.locator("legend").inner_text().partition(". ")[2]
        assert MARKUP in caption
        with pytest.warns(UserWarning):
            (wanted,) = t2igan.load(runs[number == 3].root).generate(caption, seed=number)
        for choice in question.locator("img").all():
            shown = Image.open(io.BytesIO(base64.b64decode(choice.get_attribute("src").partition(",")[2])))
            if shown.tobytes() == wanted.tobytes():
                choice.click()
    page.reload()
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(votes := tmp_path / "votes.json")
    expected = {"voters": 1, "votes": 4, "pss": {str(runs[0].root): 75, str(runs[1].root): 25}}
    assert cli("tally", key, votes, votes, "--json").json() == expected

    votes.write_text(json.dumps(json.loads(votes.read_text()) | {"study": "another"}))
    assert cli("tally", key, votes).refused("another study")
    assert cli("study", *(run.root for run in runs), "--out", study).refused("votes already cast")


def serving(run, log, **environment):
    process = support.Started(
        [support.BIN / "t2igan", "serve", run.root, "--port=0"], log, env=os.environ | environment
    )
    with process:
        yield support.wait_until(lambda: re.search(r"http://127\.0\.0\.1:\d+", process.output()), process=process)[0]


@pytest.fixture(scope="module")
def server(trained, tmp_path_factory):
    yield from serving(trained, tmp_path_factory.mktemp("server") / "log")


@pytest.fixture(scope="module")
def guarded_server(trained, tmp_path_factory):
    yield from serving(trained, tmp_path_factory.mktemp("server") / "log", T2IGAN_TOKEN=TOKEN)


def test_the_server_generates_batches_and_scores(server, trained, cli):
    captions = ["a red circle", "a mauve square"]
    answer = requests.post(f"{server}/generate", json={"captions": captions, "count": 2, "seed": 3}).json()
    with pytest.warns(UserWarning):
        expected = t2igan.load(trained.root).generate(captions, count=2, seed=3)
    assert [Image.open(io.BytesIO(base64.b64decode(i["png"]))).tobytes() for i in answer["images"]] == [
        i.tobytes() for i in expected
    ]
    assert "mauve" in answer["warnings"][0]
    score = requests.post(f"{server}/score", json={"step": 3}).json()
    assert score == support.about(cli("evaluate", trained.snapshots[3], "--json").json())
    assert set(requests.get(f"{server}/openapi.json").json()["paths"]) == {"/generate", "/score", "/scores"}


@pytest.mark.parametrize(
    ("path", "request_", "status"),
    [
        ("generate", {"json": {"captions": ["zebra"]}}, 422),
        ("generate", {"json": {"captions": ["red"], "count": 65}}, 422),
        ("generate", {"json": {"captions": ["red"], "seed": -1}}, 422),
        ("generate", {"json": {"captions": ["red \ud800"]}}, 422),
        ("generate", {"json": {"captions": ["red"]}, "headers": {"Host": "elsewhere.example"}}, 403),
        ("generate", {"data": '{"captions": ["red"]}', "headers": {"Content-Type": "text/plain"}}, 415),
        ("generate", {"data": iter([b"{}"])}, 411),
        ("score", {"json": {"step": "../../other"}}, 422),
        ("score", {"json": {"snapshot": "/etc"}}, 422),
        ("score", {"json": {"step": 4}}, 404),
    ],
)
def test_the_server_refuses_bad_requests(server, path, request_, status):
    response = requests.post(f"{server}/{path}", **request_)
    assert response.status_code == status and isinstance(response.json()["detail"], str)


def test_a_large_request_is_refused_before_its_body_is_sent(server):
    connection = http.client.HTTPConnection(server.removeprefix("http://"), timeout=30)
    connection.request("POST", "/generate", headers={"Content-Length": str(10**9), "Content-Type": "application/json"})
    assert connection.getresponse().status == 413


def test_off_loopback_a_token_is_needed_and_enforced(guarded_server, trained):
    with pytest.raises(Exception, match="T2IGAN_TOKEN"):
        serve(str(trained.root), None, "0.0.0.0", 0)
    for token, status in ("", 401), ("wrong", 401), (TOKEN, 200):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        assert requests.get(f"{guarded_server}/scores", headers=headers).status_code == status
    assert requests.post(f"{guarded_server}/generate", json={"captions": ["red"]}).status_code == 401


def test_the_page_to_type_captions_into(guarded_server, page):
    page.goto(f"{guarded_server}/docs")
    assert "POST /generate" in page.inner_text("body") and "truncation" in page.inner_text("body")
    page.goto(guarded_server)
    page.fill("textarea", f"a red circle {MARKUP}")
    page.fill("[name=token]", TOKEN)
    page.click("button")
    page.wait_for_selector("#images img")
    assert page.locator("#images img").count() == 4 and MARKUP in page.inner_text("#images")
    assert "Unknown words" in page.inner_text("#notes")
