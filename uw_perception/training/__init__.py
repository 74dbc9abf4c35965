"""Training: data, augmentation, losses and the trainer."""

from uw_perception.training.data.options import TrainingSet
from uw_perception.training.workflow import TrainingResult, train

__all__ = ["TrainingResult", "TrainingSet", "train"]
