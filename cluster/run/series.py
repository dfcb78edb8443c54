"""Numbered folders of one kind, `step-NNNNNNNN`. Each appears whole or not at all."""

import re

from upath import UPath

from t2igan.cluster.run.sharing import share_encoders
from t2igan.gan.files import bundle
from t2igan.shards import storage


class Series:
    def __init__(self, folder: UPath, kind: bundle.Kind) -> None:
        self._folder, self.kind = folder, kind

    @property
    def root(self) -> UPath:
        return storage.locate(self._folder)

    def __getitem__(self, step: int) -> UPath:
        return self.root / _name(step)

    def steps(self) -> list[int]:
        if storage.is_local(self._folder):
            names = [child.name for child in self._folder.iterdir()] if self._folder.is_dir() else []
        else:  # An object store cannot rename a folder, so there the JSON, written last, is what makes one appear.
            files = (name.rpartition("/") for name in storage.sizes(self._folder))
            names = [folder for folder, _, file in files if file == f"{self.kind}.json"]
        return sorted(int(match[1]) for name in names if (match := re.fullmatch(r"step-(\d+)", name)))

    def latest(self) -> int | None:
        return max(self.steps(), default=None)

    def publish(self, step: int, files: dict[str, bytes]) -> None:
        folder, draft = self._folder / _name(step), self._folder / ".draft"
        earlier = self[self.latest() or 0]
        if not storage.is_local(folder):
            write_files(folder, share_encoders(files, earlier, folder))
            return
        storage.remove_tree(draft)  # A killed writer may have left one.
        try:
            write_files(draft, share_encoders(files, earlier, draft))
            storage.remove_tree(folder)
            draft.rename(folder)
        finally:
            storage.remove_tree(draft)

    def remove(self, step: int) -> None:
        folder = self._folder / _name(step)
        if storage.is_local(folder):
            storage.remove_tree(self._folder / ".removed")
            folder = folder.rename(self._folder / ".removed")
        else:
            folder.fs.rm((folder / f"{self.kind}.json").path)
        storage.remove_tree(folder)

    def set_aside(self, step: int) -> None:
        files = {file.name: file.read_bytes() for file in self[step].iterdir() if file.is_file()}
        write_files(self._folder / f"damaged-{step:08d}", files)
        self.remove(step)


def write_files(folder: UPath, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        storage.write_atomically(folder / name, content)


def _name(step: int) -> str:
    return f"step-{step:08d}"
