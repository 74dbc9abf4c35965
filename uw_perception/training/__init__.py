"""Training: data, augmentation, losses and the trainer."""
