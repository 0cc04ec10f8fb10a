"""Locks that tell runs apart, and end with the process that holds them."""

import os
from typing import Literal


def try_lock(descriptor: int) -> Literal["ours", "taken", "unsupported"]:
    """Locks an open file or folder until it is closed, without waiting."""
    try:
        if os.name == "posix":
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return "ours"
    except BlockingIOError:
        return "taken"
    except OSError:  # a file system without locks
        pass
    return "unsupported"
