"""Scoring detections against labels, and the report."""

from uw_perception.evaluation.workflow import EvaluationResult, evaluate

__all__ = ["EvaluationResult", "evaluate"]
