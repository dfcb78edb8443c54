"""Models on the Hugging Face Hub, named hf://OWNER/NAME[@REVISION][/FOLDER]."""

import re
from collections.abc import Callable
from pathlib import Path

from upath import UPath

from t2igan.cluster.errors import RunError
from t2igan.gan.files import bundle

PREFIX = "hf://"
RECORDS = "snapshot.json", "snapshots/*/snapshot.json", "run.json", "config.toml", "scores.jsonl"


def fetch_snapshot(address: str, choose: Callable[[Path], UPath]) -> UPath:
    """Into the Hub's cache. Of a whole run, only the records and the snapshot that `choose` picks are fetched."""
    from huggingface_hub.utils import disable_progress_bars

    if not (match := re.fullmatch(r"hf://([\w.-]+/[\w.-]+)(?:@([^/]+))?((?:/[\w-][\w.-]*)*)/?", address)):
        raise RunError(f"{address} is not of the form hf://OWNER/NAME, with @REVISION or /FOLDER if needed.")
    repository, revision, folder = match[1], match[2], Path(match[3].lstrip("/"))
    with disable_progress_bars():  # Every repository has .gitattributes. The client warns when no file matches.
        root = _download(repository, revision, [Path(".gitattributes"), *(folder / name for name in RECORDS)])
    try:
        snapshot = choose(root / folder)
    except RunError:
        raise RunError(f"{address} holds no t2igan snapshot. Upload a snapshot's folder, or a whole run.") from None
    own = Path(snapshot.path).relative_to(root)
    # By the commit that the records came from, in case the branch has moved since.
    _download(repository, root.name, [own / bundle.TENSORS, own / bundle.ENCODERS])
    return snapshot


def _download(repository: str, revision: str | None, patterns: list[Path]) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(repository, revision=revision, allow_patterns=list(map(str, patterns)))).resolve()
    except Exception as error:  # The hub's client raises its own errors and those of its transport.
        raise RunError(
            f"Cannot fetch {repository} from the Hugging Face Hub ({type(error).__name__}).\n"
            "Check its name and the network. A private model needs `hf auth login`."
        ) from error
