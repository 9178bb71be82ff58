from .aroid.learner import Aroid as Aroid
from .aroid.policy import PolicyNetwork as PolicyNetwork
from .augment.baselines import IDBH as IDBH
from .augment.space import UniformPolicy as UniformPolicy
from .models import ImageClassifier as ImageClassifier
from .models import build_model as build_model
from .settings import VisionSettings as VisionSettings
