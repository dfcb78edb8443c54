"""Builds small sources, and reads them back as plain values."""

import io
import random
import tarfile
import tempfile
import zipfile

from PIL import Image

from t2igan.shards.account import Account
from t2igan.shards.sources import Reading, read_source
from t2igan.shards.storage import locate


def picture(seed, size=(24, 20), format="PNG", **options):
    """Smooth blotches, different for each seed."""
    image = Image.frombytes("RGB", (6, 5), random.Random(seed).randbytes(90)).resize(size)
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def as_bytes(name, content):
    """A content of None draws an image."""
    return picture(ascii(name)) if content is None else content.encode() if isinstance(content, str) else content


def lay_out(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(as_bytes(name, content))
    return folder


def tarred(files, mode="w"):
    with tarfile.open(fileobj=(whole := io.BytesIO()), mode=mode, format=tarfile.USTAR_FORMAT) as tar:
        for name, content in files.items():
            (header := tarfile.TarInfo(name)).size = len(content := as_bytes(name, content))
            tar.addfile(header, io.BytesIO(content))
    return whole.getvalue()


def zipped(files):
    with zipfile.ZipFile(whole := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, as_bytes(name, content))
    return whole.getvalue()


class Read:
    def __init__(self, source, **options):
        account, self._scratch = Account(), tempfile.TemporaryDirectory()
        self.layout, records, _ = read_source(source, locate(self._scratch.name), account, Reading(**options))
        self.records = {record.name: record for record in records}
        self.captions = {record.name: record.captions for record in records}
        self.splits = {record.name: record.split for record in records}
        self.labels = {record.name: record.label for record in records}
        self.notes = {kind: sorted(note.source for note in notes) for kind, notes in account.notes.items() if notes}
