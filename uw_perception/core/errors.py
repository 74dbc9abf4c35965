"""Failures that a user can fix. Each message gives the cause and the remedy."""


class UwPerceptionError(Exception):
    """The base of every error that commands show without a traceback."""


class ConfigError(UwPerceptionError):
    """An option or parameter is invalid."""


class FrameError(UwPerceptionError):
    """One frame cannot be used; the next one may be fine."""


class SourceError(UwPerceptionError):
    """A bag, video, folder or label file cannot be read."""


class ModelError(UwPerceptionError):
    """A model is missing, damaged or of an unsupported kind."""


class BackendError(UwPerceptionError):
    """A device or inference library fails or gives wrong results. It may work when it is tried again."""


class UnsupportedError(BackendError, ConfigError):
    """This computer lacks the device or inference library that was asked for."""


class TrainingError(UwPerceptionError):
    """A training run cannot go on."""
