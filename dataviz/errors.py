"""What dataviz raises and warns."""


class DatavizError(Exception):
    """A pipeline, trace or argument that cannot be judged. The message names the cause and the remedy."""


class RecordingWarning(UserWarning):
    """Part of a job could not be recorded. The job itself goes on untouched."""
