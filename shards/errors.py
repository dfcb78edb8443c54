class DataError(Exception):
    """Something is wrong with the user's data. The message names the cause and the mend."""
