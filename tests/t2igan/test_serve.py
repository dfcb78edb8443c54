"""The server, and its pages in a real browser."""

import asyncio
import base64
import http.client
import io
import os
import re
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from PIL import Image

import t2igan
from t2igan.serve.server import serve
from t2igan.serve.studio import Studio
from tests import support
from tests.support import MARKUP

TOKEN = "0123456789abcdef"


def serving(run, folder, **environment):
    return support.t2igan(folder, "serve", run.root, "--port=0", env=os.environ | environment)


def address_of(process):
    return support.wait_until(lambda: re.search(r"http://127\.0\.0\.1:\d+", process.output()), process=process)[0]


@pytest.fixture(scope="module")
def server(trained, tmp_path_factory):
    with serving(trained, tmp_path_factory.mktemp("server")) as process:
        yield address_of(process)
        assert "Traceback" not in process.output()


@pytest.fixture(scope="module")
def guarded_process(trained, tmp_path_factory):
    with serving(trained, tmp_path_factory.mktemp("server"), T2IGAN_TOKEN=TOKEN) as process:
        yield process


@pytest.fixture
def guarded_server(guarded_process):
    return address_of(guarded_process)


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


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        ("generate", "{", "The request is not valid JSON."),
        ("generate", "[]", "The request must be a JSON object."),
        ("generate", "{}", "The captions must be given."),
        ("generate", '{"captions": "red"}', "The captions must be a list."),
        ("generate", '{"captions": ["red"], "count": 1.5}', "The count must be a whole number."),
        ("generate", '{"captions": ["red"], "{seed}": 1}', "There is no field '{seed}'. /docs lists them."),
        ("score", '{"samples": 99999}', "The samples must be at most 50,000."),
        ("score", '{"measures": ["kidd"]}', "There is no measure 'kidd'. Did you mean kid?"),
    ],
)
def test_a_refusal_is_in_plain_words(server, path, body, message):
    response = requests.post(f"{server}/{path}", body, headers={"Content-Type": "application/json"})
    assert response.json() == {"detail": message}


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


@pytest.mark.slow
def test_an_abandoned_score_stops(server):
    def is_busy():
        return requests.post(f"{server}/score", json={"samples": 2}).status_code == 429

    connection = http.client.HTTPConnection(server.removeprefix("http://"))
    connection.request("POST", "/score", '{"samples": 50000}', {"Content-Type": "application/json"})
    assert requests.post(f"{server}/generate", json={"captions": ["red"]}).ok and is_busy()
    connection.close()
    support.wait_until(lambda: not is_busy())


def test_waiting_requests_share_a_batch_and_abandoned_ones_are_not_drawn():
    class Recorder:
        batch_size, sizes = 3, (1,)

        def draw(self, wishes):
            batches.append(wishes)
            started.set()
            assert may_finish.wait(60) and "bad" not in wishes
            return {1: [wish.upper() for wish in wishes]}

    async def orders():
        studio = Studio(Recorder())
        bad = studio.order("bad")
        started.wait()
        a, b, *others = map(studio.order, "abcde")
        b.cancel()
        await asyncio.sleep(0)
        may_finish.set()
        return await asyncio.gather(bad, a, *others, return_exceptions=True)

    batches, started, may_finish = [], threading.Event(), threading.Event()
    with ThreadPoolExecutor() as other:  # The browser's driver has this thread's event loop.
        failure, *pictures = other.submit(asyncio.run, orders()).result()
    assert isinstance(failure, AssertionError) and pictures == [*"ACDE"] and batches == [["bad"], [*"acd"], ["e"]]


@pytest.fixture
def generate(guarded_server, page):
    """Fills in the playground and presses its button. Returns what the page then says, and its pictures' labels."""
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(guarded_server)
    page.fill("[name=token]", TOKEN)

    def press(**fields):
        for name, value in fields.items():
            page.fill(f"[name={name}]", str(value))
        page.click("button")
        page.wait_for_selector("button:enabled")
        assert support.fits_its_window(page)
        return page.inner_text("#notes"), page.locator("#images figcaption").all_inner_texts()

    return press


def test_the_playground_draws_new_pictures_each_time_and_saves_them(generate, page, trained, tmp_path):
    notes, labels = generate(captions=f"a red circle {MARKUP}")
    assert "Unknown words" in notes and labels == [f"a red circle {MARKUP} (seed {n}) Save" for n in range(4)]
    assert generate(captions="red", count=2)[1] == ["red (seed 4) Save", "red (seed 5) Save"]

    seed = 2**53 + 1
    assert generate(captions="a red circle", seed=seed, count=1)[1] == [f"a red circle (seed {seed}) Save"]
    with page.expect_download() as download:
        page.get_by_text("Save").click()
    picture = Image.open(download.value.path())
    assert download.value.suggested_filename == f"a-red-circle-seed{seed}.png"
    assert picture.text == {"caption": "a red circle", "seed": str(seed), "step": "6"}
    assert picture.tobytes() == t2igan.load(trained.root).generate("a red circle", seed=seed)[0].tobytes()


def test_the_playground_names_a_mistake_and_shows_no_earlier_pictures(generate):
    good = {"captions": "red", "count": 1, "seed": 0, "token": TOKEN}
    for change, message in [
        ({"captions": " "}, "Give at least one caption."),
        ({"captions": "zebra"}, "This model knows no word of 'zebra'."),
        ({"count": 65}, "That makes 65 images. Ask for at most 64 at a time."),
        ({"count": 0}, "Ask for at least one image."),
        ({"seed": 1.5}, "The seed must be a whole number"),
        ({"seed": 10**30}, "The seed must lie between"),
        ({"token": "é"}, "The token is missing or wrong."),
    ]:
        assert len(generate(**good)[1]) == 1
        notes, labels = generate(**good | change)
        assert notes.startswith(message) and not labels


@pytest.mark.slow
def test_the_examples_of_the_api_page_can_be_sent_and_copied(guarded_server, page):
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(f"{guarded_server}/docs")
    assert "truncation" in page.inner_text("body") and "dinov2" in page.inner_text("body")
    page.fill("#token", TOKEN)
    for form, expected in zip(page.locator("form").all(), ['"png":', '"kid":', "[]"], strict=True):
        form.locator("button").click()
        form.get_by_text(re.compile(r"^\d{3} ")).wait_for(timeout=120_000)
        assert (answer := form.locator(".answer").inner_text()).startswith("200") and expected in answer
    assert support.fits_its_window(page)
    support.program("curl")
    command, environment = page.locator(".command").first.inner_text(), os.environ | {"T2IGAN_TOKEN": TOKEN}
    assert b'"png":' in subprocess.run(command, shell=True, env=environment, capture_output=True).stdout


def test_the_playground_says_that_the_server_has_stopped(generate, guarded_process):
    """Last, because it ends the server."""
    assert generate(captions="red")[1]
    guarded_process.kill_family()
    assert generate() == ("The server does not answer. Start `t2igan serve` again, then press Generate.", [])
