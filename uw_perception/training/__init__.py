"""Training: data, augmentation, losses and the trainer."""

from uw_perception.training.workflow import TrainingResult, train

__all__ = ["TrainingResult", "train"]
