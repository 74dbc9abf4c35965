"""Scoring detections against labels, and the report."""
