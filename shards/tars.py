"""The WebDataset format: a tar in which the files of one sample share a name."""

import io
import tarfile
import zlib
from collections import defaultdict
from typing import IO

from t2igan.shards.errors import DataError

Spans = dict[str, tuple[int, int]]  # A sample's files: suffix to offset and length.
CheckedSpans = dict[str, list[int]]  # The same with a CRC-32, as the index holds them.


def add_sample(tar: tarfile.TarFile, key: str, files: dict[str, bytes]) -> None:
    """A bare header has no time or owner, so the bytes are repeatable."""
    for suffix, content in files.items():
        header = tarfile.TarInfo(f"{key}.{suffix}")
        header.size = len(content)
        tar.addfile(header, io.BytesIO(content))


def index_tar(file: IO[bytes], name: str) -> dict[str, Spans]:
    """Samples by key, in the tar's order."""
    samples: dict[str, Spans] = defaultdict(dict)
    try:
        with tarfile.open(fileobj=file, mode="r:") as tar:
            for member in tar:
                if member.isfile():
                    key, _, suffix = member.name.rpartition(".")
                    if f".{suffix.lower()}" in samples[key]:
                        raise DataError(f"{name} holds {member.name} twice. Write it again with unique keys.")
                    samples[key][f".{suffix.lower()}"] = (member.offset_data, member.size)
            # tarfile takes a cut or a bad header for the end, so look for the real end mark.
            file.seek(tar.offset)
            if file.read(2 * tarfile.BLOCKSIZE) != bytes(2 * tarfile.BLOCKSIZE):
                raise tarfile.ReadError("no end mark")
    except tarfile.TarError as error:
        raise DataError(f"{name} is truncated, corrupt or compressed ({error}). Copy or unpack it again.") from None
    return samples


def checked_spans(content: bytes, name: str) -> list[CheckedSpans]:
    """With these, a sample is read and checked without the rest of its shard. The index has its JSON already."""
    return [
        {
            suffix[1:]: [offset, length, zlib.crc32(content[offset : offset + length])]
            for suffix, (offset, length) in spans.items()
            if suffix != ".json"
        }
        for spans in index_tar(io.BytesIO(content), name).values()
    ]
