"""From a dive to the frames most worth labelling."""

from uw_perception.labelling.workflow import ExtractResult, extract

__all__ = ["ExtractResult", "extract"]
