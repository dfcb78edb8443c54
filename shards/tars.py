"""The WebDataset format: a tar in which the files of one sample share a name."""

import io
import tarfile
import zlib
from collections import defaultdict
from collections.abc import Iterator

CheckedSpans = dict[str, list[int]]  # A sample's files, as the index holds them: suffix to offset, length and CRC-32.


class TarWriter:
    def __init__(self) -> None:
        self._file = io.BytesIO()
        self._tar = tarfile.TarFile(fileobj=self._file, mode="w", format=tarfile.USTAR_FORMAT)

    def add(self, name: str, content: bytes) -> list[int]:
        """Returns the file's checked span. A bare header has no time or owner, so the bytes are repeatable."""
        header, offset = tarfile.TarInfo(name), self._file.tell() + tarfile.BLOCKSIZE
        header.size = len(content)
        self._tar.addfile(header, io.BytesIO(content))
        return [offset, len(content), zlib.crc32(content)]

    def finish(self) -> bytes:
        self._tar.close()
        return self._file.getvalue()


def headers(tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    """tarfile takes a cut or a bad header for the end, so this looks for the real end mark."""
    yield from tar
    assert tar.fileobj
    blocks = iter(lambda: tar.fileobj.read(2**20), b"")
    if {any(block) for block in blocks} != {False}:
        raise tarfile.ReadError("no end mark")


def checked_spans(content: bytes) -> list[CheckedSpans]:
    """With these, a sample is read and checked without the rest of its shard. The index has its JSON already."""
    samples: dict[str, CheckedSpans] = defaultdict(dict)
    with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as tar:
        for header in tar:
            key, _, suffix = header.name.rpartition(".")
            if suffix != "json":
                offset, length = header.offset_data, header.size
                samples[key][suffix] = [offset, length, zlib.crc32(content[offset : offset + length])]
    return list(samples.values())
