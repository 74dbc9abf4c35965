"""The types that every layer shares: detections, frames, errors and defaults."""
