class ModelError(Exception):
    """Something is wrong with a model file or a caption. The message names the cause and the mend."""


class DamagedFiles(ModelError):
    """Saved tensors are incomplete or fail their checksum."""


class CaptionWarning(UserWarning):
    """Part of a caption will have no effect on its image."""


class UnknownName(ModelError, ValueError):
    """No such entry in a registry. As a ValueError, pydantic reports it with the setting's key."""
