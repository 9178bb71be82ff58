"""Images for Sparring: data, models, augmentation and AROID."""

from typing import TYPE_CHECKING

from sparring.core.lazy import exports

if TYPE_CHECKING:
    from sparring_vision.aroid.learner import Aroid
    from sparring_vision.aroid.policy import PolicyNetwork
    from sparring_vision.augment.baselines import IDBH
    from sparring_vision.augment.space import UniformPolicy
    from sparring_vision.models import ImageClassifier, build_model
    from sparring_vision.settings import VisionSettings
else:
    __getattr__ = exports(
        __name__,
        {
            "aroid.learner": ["Aroid"],
            "aroid.policy": ["PolicyNetwork"],
            "augment.space": ["UniformPolicy"],
            "augment.baselines": ["IDBH"],
            "models": ["ImageClassifier", "build_model"],
            "settings": ["VisionSettings"],
        },
    )

__all__ = ["IDBH", "Aroid", "ImageClassifier", "PolicyNetwork", "UniformPolicy", "VisionSettings", "build_model"]
