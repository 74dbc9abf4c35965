"""Architectures, their blocks, and the model file. Only `architecture` and `model_file` load without torch."""
