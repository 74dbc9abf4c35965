"""Training data: reading, splitting, storing and batching it."""
