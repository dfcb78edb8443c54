"""Stores AttnGAN's published encoders in the form that `encoder.path` takes."""

from pathlib import Path

from upath import UPath

from t2igan.cluster.errors import RunError
from t2igan.cluster.run.directory import write_files
from t2igan.gan.files import bundle
from t2igan.shards import storage
from t2igan.shards.pickles import load_data_pickle


def import_encoder(text: Path, image: Path, captions: Path, out: str, max_words: int) -> UPath:
    folder = storage.locate(out)
    if folder.exists() and any(folder.iterdir()):
        raise RunError(f"{folder} is not empty, and nothing in it will be replaced. Choose a new folder.")
    try:
        # The two mappings come last. Copies differ in their order, so take the one whose keys are the ids.
        words = next(item for item in load_data_pickle(captions)[2:] if isinstance(item, dict) and 0 in item)
        vocabulary = [str(words[id]) for id in range(len(words))]
    except (StopIteration, KeyError, TypeError):
        raise RunError(f"{captions} is not AttnGAN's captions.pickle: it holds no mapping from id to word.") from None

    from t2igan.gan.models.damsm.published import import_attngan

    encoders = import_attngan(text, image, vocabulary, max_words)
    write_files(folder, bundle.pack("encoder", {"step": 0, "text": encoders.text.description()}, encoders.tensors()))
    return folder
