import functools
import http.server
import itertools
import shutil
import threading
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2igan.shards import images, storage
from t2igan.shards.dataset import Dataset
from t2igan.shards.errors import DataError
from t2igan.shards.order import Order
from t2igan.shards.prepare import prepare
from t2igan.shards.stream import fixed_batch, stream

shard_lengths = st.lists(st.integers(1, 700), min_size=1, max_size=6)


def take(location, count, cache_gb=1, **options):
    batches = stream(Dataset(location, cache_gb), **{"resolution": 32, "batch_size": 8, "seed": 0} | options)
    return [(batch.ids.tolist(), batch.captions, batch.images.tobytes()) for batch in itertools.islice(batches, count)]


@given(shard_lengths, st.integers(0, 99), st.integers(0, 3))
def test_each_epoch_holds_each_sample_once(lengths, seed, epoch):
    order, total = Order(lengths, seed), sum(lengths)
    drawn = sorted(order[position][:2] for position in range(epoch * total, (epoch + 1) * total))
    assert drawn == [(shard, sample) for shard, length in enumerate(lengths) for sample in range(length)]


@given(shard_lengths, st.integers(1, 40), st.integers(1, 3))
def test_the_ranks_share_the_sequence_equally_whatever_the_shards(lengths, ranks, turns):
    order = Order(lengths, 0)
    each = turns * order.block(ranks)
    assert sorted(order.position(n, rank, ranks) for rank in range(ranks) for n in range(each)) == list(
        range(each * ranks)
    )


@given(shard_lengths, st.integers(1, 6), st.integers(1, 6), st.integers(0, 100))
def test_a_new_worker_count_repeats_or_misses_under_a_shard_a_worker(lengths, old, new, steps):
    order, consumed = Order(lengths, 0), steps * 60
    seen, assumed = (
        {order.position(n, r, ranks) for r in range(ranks) for n in range(consumed // ranks)} for ranks in (old, new)
    )
    assert len(seen ^ assumed) < max(old, new) * max(lengths)


def test_epochs_and_seeds_differ_in_order_caption_crop_and_flip():
    def epoch(seed, number):
        return [Order([20, 20], seed)[40 * number + position] for position in range(40)]

    for other in epoch(0, 1), epoch(1, 0):
        assert [draw[:2] for draw in other] != [draw[:2] for draw in epoch(0, 0)]
        assert all(a[2:] != b[2:] for a, b in zip(sorted(other), sorted(epoch(0, 0)), strict=True))


def test_a_resume_is_exact_and_decodes_nothing_that_it_skips(shape_shards, monkeypatch):
    whole = take(shape_shards, 44, rank=1, ranks=2, threads=3)
    decoded, crop = [], images.crop
    monkeypatch.setattr(images, "crop", lambda *arguments: decoded.append(1) or crop(*arguments))
    assert take(shape_shards, 4, rank=1, ranks=2, consumed=40 * 16) == whole[40:]
    assert len(decoded) <= 8 * (4 + 2)


def test_more_ranks_than_shards_all_get_data(shape_shards):
    ids = [
        id for rank in range(9) for batch in take(shape_shards, 2, batch_size=6, rank=rank, ranks=9) for id in batch[0]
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
    [lambda tar: tar[:2048], lambda tar: tar[:-1], lambda tar: tar[:900] + bytes([tar[900] ^ 1]) + tar[901:], None],
    ids=["cut at a header", "last byte", "one bit", "missing"],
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
