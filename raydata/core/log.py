"""Some warnings are worth giving only once."""

import functools
import logging


@functools.cache
def warn_once(message: str) -> None:
    """Log a message once in a process, however often its dataset is opened."""
    logging.getLogger("raydata").warning("%s", message)
