"""The report and the study, in a real browser."""

import base64
import io
import json
import os
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import t2igan
from t2igan.cluster.run.directory import Run
from t2igan.pages import charts
from t2igan.pages.mosaic import grid_places
from t2igan.pages.published import PROTOCOL, published_beside
from t2igan.shards.manifest import Manifest, Shard, Split
from t2igan.shards.prepare import prepare
from t2igan.shards.storage import locate
from tests import support
from tests.support import MARKUP

PHONE = {"width": 360, "height": 740}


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
        "split": "train",
        "resolution": 32,
    }
    tested = score | {"step": 3, "fid": 321.5, "split": "test"}
    made[0].scores.replace(
        [tested | {"fid": 300.0, "split": "train", "test": tested}, score | {"step": 6, "fid": 400.0}]
    )
    made[0].write("best", made[0].scores.read()[0])
    return made


def test_the_report(runs, cli, page, tmp_path):
    assert cli("report", *(run.root for run in runs), "--out", tmp_path / "report.html", "--mosaic=2").code == 0
    page.goto((tmp_path / "report.html").as_uri())
    table = page.inner_text("#runs")
    assert "<i id=injected>one" in table and "321.5" in table and "test split" in table and "Published" not in table
    assert page.locator("[data-title='Best snapshot']").all_inner_texts() == [
        "step 3",
        "step 6 (the latest; not scored)",
    ]
    assert page.inner_text("#differences").split()[-3:] == ["model.modulation", "True", "False"]
    titles = set(page.locator(".chart figcaption").all_inner_texts())
    assert {"FID on the train split (torchvision)", "Images a second", "Generator: total loss", "Word term"} <= titles
    assert {"Generator: KL term", "Discriminators: gradient norm"} <= titles and "_" not in "".join(titles)
    assert MARKUP in page.inner_text(".pairs")
    assert [page.locator(selector).count() for selector in (".timeline img", ".pairs img", ".mosaic")] == [4, 36, 2]
    page.set_viewport_size(PHONE)
    assert support.fits_its_window(page) and page.locator("#runs").bounding_box()["width"] < PHONE["width"]


@given(st.integers(1, 5000), st.integers(0, 2**32))
def test_a_thinned_curve_keeps_its_spikes_and_survives_its_gaps(length, seed):
    random = np.random.default_rng(seed)
    values = [None if random.random() < 0.1 else value for value in random.standard_cauchy(length)]
    means, extremes, gaps = charts.thinned(list(enumerate(values)))
    finite = [(step, value) for step, value in enumerate(values) if value is not None]
    assert len(means) == min(len(finite), charts.MAX_POINTS) and np.isfinite(means).all()
    assert len(gaps) == min(values.count(None), charts.MAX_POINTS)
    for pick in (min, max) if finite else ():
        assert list(pick(finite, key=lambda point: point[1])) in extremes.tolist()


def test_a_long_curve_is_drawn_with_its_spike_whatever_is_null(trained, cli, page, tmp_path):
    run = Run(shutil.copytree(trained.root, tmp_path / "run"))
    losses = {step: None if step % 5 == 0 else 1000 if step == 1234 else 1 for step in range(4000)}
    run.metrics.replace({"phase": "gan", "step": step, "generator_loss": loss} for step, loss in losses.items())
    assert cli("report", run.root, "--out", tmp_path / "report.html", "--mosaic=0").code == 0
    page.goto((tmp_path / "report.html").as_uri())
    chart = Image.open(io.BytesIO(page.get_by_alt_text("Generator: total loss").screenshot())).convert("RGB")
    red, _, blue = np.asarray(chart, dtype=int)[chart.height // 7 :].T
    drawn = blue - red > 20  # Below the marks of the nulls.
    assert drawn.any(axis=1).mean() > 0.6 and drawn.any(axis=0).mean() > 0.6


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


def saved(page, file):
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(file)
    return file


def test_each_voter_counts_once_with_their_latest_votes_and_can_go_on(runs, cli, page, browser, tmp_path):
    study, key = tmp_path / "study.html", tmp_path / "study.key.json"
    cli("study", *(run.root for run in runs), "--out", study, "--captions=3")
    orders = json.loads(key.read_text())["orders"]

    def vote(tab, question, model):
        tab.locator("fieldset").nth(question).locator("img").nth(orders[question].index(model)).click()

    def tally(*files):
        result = cli("tally", key, *files, "--json").json()
        return result["voters"], [round(share * result["votes"] / 100) for share in result["pss"].values()]

    tab = page.context.new_page()
    tab.goto(study.as_uri())
    assert tab.is_disabled("#save")
    tab.fill("#name", MARKUP[:30])
    vote(tab, 0, 0)
    first = saved(tab, tmp_path / "first.json")
    vote(tab, 0, 1)
    changed = saved(tab, tmp_path / "changed.json")
    first.touch()
    assert tally(first, changed) == tally(changed, first) == (1, [0, 1])

    vote(tab, 1, 1)
    tab.close()
    page.set_viewport_size(PHONE)
    page.goto(study.as_uri())
    assert page.inner_text("#count") == "2 of 3 answered" and MARKUP[:30] in page.inner_text("#notes")
    assert support.fits_its_window(page)
    page.click("#new")
    assert page.inner_text("#count") == "0 of 3 answered" and not page.locator("fieldset :checked").count()
    vote(page, 0, 0)
    second = saved(page, tmp_path / "second.json")
    page.select_option("#voter", label=MARKUP[:30])
    resumed = saved(page, tmp_path / "resumed.json")
    assert tally(resumed, second, changed, first) == (2, [1, 2])

    elsewhere = browser.new_page()
    elsewhere.goto(study.as_uri())
    elsewhere.set_input_files("#open", key)
    elsewhere.get_by_text("holds no votes").wait_for()
    elsewhere.set_input_files("#open", resumed)
    elsewhere.get_by_text("2 of 3 answered").wait_for()
    vote(elsewhere, 2, 1)
    assert tally(saved(elsewhere, tmp_path / "last.json"), resumed, second) == (2, [1, 3])
    elsewhere.close()


def test_files_that_do_not_say_when_they_changed_go_by_their_age_and_empty_ones_do_not_count(cli, tmp_path):
    (key := tmp_path / "key.json").write_text(json.dumps({"study": "s", "models": ["a", "b"], "orders": [[1, 0]]}))
    for time, (voter, choice) in enumerate([("1-2", 0), ("1-2", 1), ("3-4", None)]):
        (file := tmp_path / f"{time}.json").write_text(json.dumps({"study": "s", "voter": voter, "choices": [choice]}))
        os.utime(file, (time, time))
    outcome = cli("tally", key, *(tmp_path / f"{time}.json" for time in (2, 1, 0)), "--json")
    assert outcome.json() == {"voters": 1, "votes": 1, "pss": {"a": 100, "b": 0}} and "2.json holds no" in outcome.err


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
    votes = saved(page, tmp_path / "votes.json")
    expected = {"voters": 1, "votes": 4, "pss": {str(runs[0].root): 75, str(runs[1].root): 25}}
    assert cli("tally", key, votes, votes, "--json").json() == expected

    votes.write_text(json.dumps(json.loads(votes.read_text()) | {"study": "another"}))
    assert cli("tally", key, votes).refused("another study")
    assert cli("study", *(run.root for run in runs), "--out", study).refused("votes already cast")
