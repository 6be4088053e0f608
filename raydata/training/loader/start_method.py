"""Worker processes start as the program's own would. This module does not import torch."""

import multiprocessing
from typing import Any


def default_context() -> Any:
    """Return the default context without fixing it, so that `set_start_method` still works."""
    chosen = multiprocessing.get_start_method(allow_none=True)
    return multiprocessing.get_context(chosen or multiprocessing.get_all_start_methods()[0])
