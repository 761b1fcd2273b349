"""The errors that users can act on."""


class GPUBoostError(ValueError):
    """Bad input. The message names the column, value or file."""


class DataError(GPUBoostError):
    """The data cannot be read, trained on or scored."""


class ParameterError(GPUBoostError):
    """A parameter is unknown or out of range."""


class ModelFileError(GPUBoostError):
    """A model file is damaged, or of a format that this release cannot read."""
