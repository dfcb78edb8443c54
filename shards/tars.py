"""Where each file of a tar lies."""

import tarfile
from collections import defaultdict
from typing import IO

from shards.errors import DataError

Spans = dict[str, tuple[int, int]]  # A sample's files: suffix to offset and length.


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
