"""Oxford-102."""

from t2igan.shards.record import Record
from t2igan.shards.sources import reed
from t2igan.shards.sources.folder import Folder


def recognise(folder: Folder) -> bool:
    marks = "imagelabels.mat", "setid.mat", "text_c10/class_00001", "text/class_00001"
    return folder.first(*marks) is not None or (folder.root / "jpg/image_08189.jpg").exists()


def read(folder: Folder) -> list[Record]:
    images = folder.require("Oxford-102's images, from 102flowers.tgz", "jpg")
    return reed.records(folder, dict.fromkeys(sorted(images.glob("image_*.jpg"))))
