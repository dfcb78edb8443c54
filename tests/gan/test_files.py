import os
import pickle
from unittest import mock

import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from t2igan.gan.errors import ModelError
from t2igan.gan.files import tensor_file
from t2igan.gan.files.torch_files import load_state
from tests.support import same_bits

DTYPES = torch.float32, torch.bfloat16, torch.float16, torch.float64, torch.int64, torch.uint8, torch.bool


def save_as_before_1_6(state, path):
    torch.save(state, path, _use_new_zipfile_serialization=False)
    return path


@given(st.lists(st.integers(1, 4), max_size=3), st.sampled_from([torch.float32, torch.float16, torch.int64]))
def test_the_old_format_gives_what_was_saved(tmp_path_factory, shape, dtype):
    whole = torch.arange(2 * torch.Size(shape).numel()).to(dtype).view(2, *shape)
    state = {"whole": whole, "part": whole[1], "turned": whole.transpose(0, -1), "p": torch.nn.Parameter(torch.ones(2))}
    assert same_bits(load_state(save_as_before_1_6(state, tmp_path_factory.mktemp("old") / "old.pth")), state)


def test_the_old_format_is_refused_when_cut_anywhere(tmp_path):
    content = save_as_before_1_6({"weight": torch.ones(5)}, tmp_path / "old.pth").read_bytes()
    for length in range(len(content)):
        (tmp_path / "old.pth").write_bytes(content[:length])
        with pytest.raises(ModelError, match="not a plain"):
            load_state(tmp_path / "old.pth")


@pytest.mark.parametrize("place", range(5))
def test_none_of_the_old_formats_pickles_can_run_code(place, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "old.pth").write_bytes(pickle.dumps({}, 2) * place + pickle.dumps(MakesFolder(), 2))
    with pytest.raises(ModelError):
        load_state(tmp_path / "old.pth")
    assert not (tmp_path / "ran").exists()


@given(
    st.dictionaries(st.text(max_size=3), st.tuples(st.sampled_from(DTYPES), st.lists(st.integers(0, 3), max_size=3)))
)
def test_our_tensor_file_is_what_safetensors_reads(layout):
    torch.manual_seed(0)
    tensors = {name: (9 * torch.rand(shape)).to(dtype).transpose(0, -1) for name, (dtype, shape) in layout.items()}
    with mock.patch.object(tensor_file, "PIECE_BYTES", 5):
        torch.testing.assert_close(safetensors.torch.load(tensor_file.serialised(tensors)), tensors, rtol=0, atol=0)
