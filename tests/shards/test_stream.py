import functools
import http.server
import itertools
import operator
import shutil
import threading
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2igan.shards import images, seek, storage
from t2igan.shards.dataset import Dataset
from t2igan.shards.errors import DataError
from t2igan.shards.order import Order
from t2igan.shards.prepare import prepare
from t2igan.shards.stream import fixed_batch, stream
from tests import support


def take(location, count, cache_gb=1, **options):
    batches = stream(Dataset(location, cache_gb), **{"resolution": 32, "batch_size": 8, "seed": 0} | options)
    return [(batch.ids.tolist(), batch.captions, batch.images.tobytes()) for batch in itertools.islice(batches, count)]


@given(st.integers(1, 2000), st.integers(0, 99), st.integers(0, 3))
def test_each_epoch_holds_each_sample_once(total, seed, epoch):
    order = Order(total, seed)
    assert sorted(order[position].id for position in range(epoch * total, (epoch + 1) * total)) == list(range(total))


def test_epochs_and_seeds_differ_in_order_caption_crop_and_flip():
    def epoch(seed, number):
        return [Order(40, seed)[40 * number + position] for position in range(40)]

    for other in epoch(0, 1), epoch(1, 0):
        assert [draw.id for draw in other] != [draw.id for draw in epoch(0, 0)]
        assert all(a[2:] != b[2:] for a, b in zip(sorted(other), sorted(epoch(0, 0)), strict=True))


def test_at_cocos_size_a_group_draws_on_at_least_eight_shards():
    order, shard_images, group = Order(82_783, 0), 647, 14
    shards = [{order[first + n].id // shard_images for n in range(group)} for first in range(0, 82_783, group)]
    assert min(map(len, shards)) >= 8


def samples_of(shards, steps, ranks, consumed=0):
    """In the order of each step's whole batch."""
    parts = [take(shards, steps, batch_size=24, rank=r, ranks=ranks, consumed=consumed) for r in range(ranks)]
    return [
        [functools.reduce(operator.add, column) for column in zip(*step, strict=True)]
        for step in zip(*parts, strict=True)
    ]


@pytest.mark.parametrize(("before", "after"), [(1, 2), (4, 1), (2, 4), (3, 12)])
def test_the_samples_are_the_same_at_any_number_of_ranks_and_across_a_change(shape_shards, before, after):
    changed = samples_of(shape_shards, 2, before) + samples_of(shape_shards, 4, after, consumed=48)
    assert changed == samples_of(shape_shards, 6, 1)


@pytest.mark.parametrize("ranks", [8, 256])
def test_all_ranks_together_read_a_small_set_once_an_epoch(shape_shards, monkeypatch, ranks):
    dataset, read = Dataset(shape_shards), []
    span_of, whole = seek._span_of, dataset.read
    monkeypatch.setattr(seek, "_span_of", lambda *place: read.append(place[2]) or span_of(*place))
    monkeypatch.setattr(dataset, "read", lambda file: pytest.fail(file.name) if "tar" in file.name else whole(file))
    monkeypatch.setattr(images, "crop", lambda *_: np.zeros(1))
    steps = 4
    for rank in range(ranks):
        batches = stream(dataset, resolution=32, batch_size=2 * ranks, seed=0, rank=rank, ranks=ranks)
        assert len(list(itertools.islice(batches, steps))) == steps
        batches.close()
    assert 2 * ranks * steps <= len(read) <= 2 * ranks * (steps + 2)  # Two batches are read ahead.


def test_shards_whose_index_has_no_spans_give_the_same_samples():
    dataset = Dataset(support.REPOSITORY / "tests/formats/1/shards")
    seeker = seek.Seeker(dataset)
    assert [seeker.sample(id) for id in range(10)] == dataset.shard("train", 0)


def test_a_resume_is_exact_and_decodes_nothing_that_it_skips(shape_shards, monkeypatch):
    whole = take(shape_shards, 44, rank=1, ranks=2, threads=3)
    decoded, crop = [], images.crop
    monkeypatch.setattr(images, "crop", lambda *arguments: decoded.append(1) or crop(*arguments))
    assert take(shape_shards, 4, rank=1, ranks=2, consumed=40 * 8) == whole[40:]
    assert len(decoded) <= 4 * (4 + 2)


def test_more_ranks_than_shards_all_get_data(shape_shards):
    ids = [
        id for rank in range(9) for batch in take(shape_shards, 2, batch_size=54, rank=rank, ranks=9) for id in batch[0]
    ]
    assert sorted(ids) == list(range(108))


def test_flips_can_be_turned_off(shape_shards):
    plain, flipped = (
        np.frombuffer(take(shape_shards, 1, flip=f)[0][2], np.uint8).reshape(8, 32, 32, 3) for f in (False, True)
    )
    kinds = Counter(
        "same" if (a == b).all() else "mirror" if (a[:, ::-1] == b).all() else "?"
        for a, b in zip(plain, flipped, strict=True)
    )
    assert kinds.keys() == {"same", "mirror"}


def test_the_fixed_order_goes_through_images_then_captions(real_shards):
    dataset = Dataset(real_shards("coco", 64))
    index = list(dataset.index("test"))
    assert fixed_batch(dataset, "test", [0, 47, 48]).captions == [
        index[0]["captions"][0],
        index[47]["captions"][0],
        index[0]["captions"][1],
    ]


@pytest.mark.parametrize(
    "damage",
    [lambda tar: tar[:2048], lambda tar: tar[:900] + bytes([tar[900] ^ 1]) + tar[901:], None],
    ids=["cut at a header", "one bit", "missing"],
)
def test_a_damaged_shard_stops_the_stream_with_its_name(shape_shards, tmp_path, damage):
    shard = shutil.copytree(shape_shards, tmp_path / "copy") / "train-000002.tar"
    shard.write_bytes(damage(shard.read_bytes())) if damage else shard.unlink()
    with pytest.raises(DataError, match=r"train-000002\.tar"):
        take(tmp_path / "copy", 14)


def test_data_smaller_than_the_model_is_refused(shape_shards):
    with pytest.raises(DataError, match="--size 64"):
        take(shape_shards, 1, resolution=64)


@pytest.fixture
def flaky_server(shape_shards):
    """Fails the first request for each file, and cuts the second short."""
    requests = Counter()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            requests[self.path] += 1
            if requests[self.path] == 1:
                self.send_error(503)
            elif requests[self.path] == 2 and self.path.endswith(".tar"):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(b"the beginning")
            else:
                super().do_GET()

    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=shape_shards.parent)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/{shape_shards.name}", requests
        server.shutdown()


def test_http_with_retries_and_a_bounded_cache(flaky_server, shape_shards, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (url, requests), cache = flaky_server, storage.cache_folder("shards")
    limit = 1.5 * (shape_shards / "train-000000.tar").stat().st_size
    assert take(url, 14, cache_gb=limit / 2**30) == take(shape_shards, 14)
    assert 0 < sum(file.stat().st_size for file in cache.iterdir()) <= limit

    take(url, 14)
    next(cache.iterdir()).write_bytes(b"damaged in the cache")
    before = requests.total()
    assert take(url, 14) == take(shape_shards, 14)
    assert requests.total() - before == 2  # The manifest, and the damaged shard.


@pytest.mark.slow
def test_s3(s3, shape_source, shape_shards):
    manifest = prepare(shape_source, storage.locate(f"{s3}/shapes"), 32)
    assert manifest == Dataset(shape_shards).manifest
    assert take(f"{s3}/shapes", 14) == take(shape_shards, 14)
    with pytest.raises(DataError, match=r"no manifest\.json"):
        Dataset(f"{s3}/elsewhere")


def test_captions_are_admitted_one_by_one(shape_shards, monkeypatch):
    sample = seek.Seeker.sample
    monkeypatch.setattr(seek.Seeker, "sample", lambda *given: replace(sample(*given), captions=["a", "b", "c"]))
    images = Dataset(shape_shards).manifest.splits["train"].images
    epochs = take(shape_shards, 7, batch_size=images, epochs_a_caption=2)
    assert ["".join(sorted(set(captions))) for _, captions, _ in epochs] == ["a", "a", "ab", "ab", "abc", "abc", "abc"]
