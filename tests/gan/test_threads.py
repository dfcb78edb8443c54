from concurrent.futures import ThreadPoolExecutor

import torch
from hypothesis import given
from hypothesis import strategies as st

from t2igan.gan.nn.threads import MAX_SHARE, in_shares


@given(st.integers(1, 70), st.integers(1, 6))
def test_each_share_has_one_thread_and_other_threads_keep_their_count(length, threads):
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        shares, counts = zip(*in_shares(lambda share: (share, torch.get_num_threads()), range(length)), strict=True)
        with ThreadPoolExecutor(1) as later:
            assert later.submit(torch.get_num_threads).result() == torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
    assert [item for share in shares for item in share] == list(range(length))
    assert set(counts) == {1} and len(shares) >= min(length, threads)
    assert max(map(len, shares)) <= min(MAX_SHARE, min(map(len, shares)) + 1) and all(shares)
