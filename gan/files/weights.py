"""Where pretrained weights come from. Imports no torch, so that a run can check for them before it starts."""

from pathlib import Path

from t2igan.gan.errors import ModelError

INCEPTION = "timm/inception_v3.tv_in1k"
RESNET18 = "timm/resnet18.a1_in1k"
DINO = "timm/vit_small_patch16_224.dino"
VGG16 = "timm/vgg16.tv_in1k"
CLIP = "timm/vit_base_patch32_clip_224.openai"


def hub_file(repository: str, name: str | None = None) -> Path:
    """A file of the network, by default its weights. The hub is contacted only when it is not in its cache."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

    name = name or ("open_clip_model.safetensors" if repository == CLIP else "model.safetensors")
    if isinstance(cached := try_to_load_from_cache(repository, name), str):
        return Path(cached)
    try:
        get_hf_file_metadata(hf_hub_url(repository, name))  # With no network, the download retries for half a minute.
        return Path(hf_hub_download(repository, name))
    except Exception as error:  # The hub's client raises its own errors and those of its transport.
        raise ModelError(
            f"Cannot download {repository} from huggingface.co ({type(error).__name__}).\n"
            f"Where there is a network, run `hf download {repository} {name}`, and copy that cache to HF_HOME here."
        ) from error
