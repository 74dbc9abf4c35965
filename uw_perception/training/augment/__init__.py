"""Augmentation: the host draws its parameters, and the device applies them."""
