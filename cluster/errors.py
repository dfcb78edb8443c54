from t2igan.gan.errors import ModelError
from t2igan.shards.errors import DataError


class RunError(Exception):
    """A run cannot start or go on. The message names the cause and the mend."""


class Stopped(Exception):
    """Training was asked to stop, and saved a checkpoint first."""


# These reach the user as a message without a traceback, and restarting cannot mend them.
USER_ERRORS = (RunError, DataError, ModelError)
