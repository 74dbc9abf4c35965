"""From a dive to counts."""

from uw_perception.survey.workflow import SurveyResult, survey

__all__ = ["SurveyResult", "survey"]
