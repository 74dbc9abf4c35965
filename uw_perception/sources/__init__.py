"""Frames and labels from bags, video, folders, datasets and the synthetic dive."""
