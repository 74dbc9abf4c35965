"""Ground truth: label formats, and matching labels to frames and classes to classes."""
