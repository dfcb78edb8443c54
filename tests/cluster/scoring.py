import torch
from torch.nn import functional as F
from torch_fidelity.feature_extractor_base import FeatureExtractorBase

from t2igan.cluster.evaluation.chunks import Pairs, Shards
from t2igan.cluster.evaluation.collector import Collector
from t2igan.cluster.evaluation.record import record
from t2igan.cluster.evaluation.request import of_folder
from t2igan.cluster.run.config.evaluation import EvalConfig
from t2igan.gan.files import weights
from t2igan.gan.nn.backbones import pretrained
from t2igan.gan.scores.extractors import Extractor
from t2igan.shards.dataset import Dataset

TORCHVISION = Extractor("torchvision")


def score_folder(extract, images, reference, *measures, extractor=TORCHVISION):
    config = EvalConfig(extractor=extractor.name, weights=extractor.local_file, measures=measures)
    request = of_folder(images, reference, config)
    return record(request, Collector(extract).evidence(request))


def real_features(extract, root, split, count, *wanted):
    pairs = Pairs(Shards(str(root), Dataset(root).manifest.fingerprint, 0), split, 64, count)
    return Collector(extract).real(pairs, list(wanted))


class PlainInception(FeatureExtractorBase):
    """For torch-fidelity: the torchvision extractor, with none of our code and nothing folded."""

    def __init__(self, name, features_list, **_):
        super().__init__(name, features_list)
        self.network = pretrained(weights.INCEPTION).eval()

    get_provided_features_list = staticmethod(lambda: ("2048", "logits"))
    get_default_feature_layer_for_metric = staticmethod(lambda metric: "logits" if metric == "isc" else "2048")
    can_be_compiled = staticmethod(lambda: False)
    get_dummy_input_for_compile = staticmethod(lambda: None)

    def forward(self, pixels):
        images = F.interpolate(pixels / 255, size=(299, 299), mode="bilinear", align_corners=False)
        constants = zip((0.485, 0.456, 0.406), (0.229, 0.224, 0.225), strict=True)
        images = torch.stack(
            [images[:, c] * std / 0.5 + (mean - 0.5) / 0.5 for c, (mean, std) in enumerate(constants)], 1
        )
        pooled = self.network.forward_head(self.network.forward_features(images), pre_logits=True)
        return tuple({"2048": pooled, "logits": self.network.fc(pooled)}[name] for name in self.features_list)
