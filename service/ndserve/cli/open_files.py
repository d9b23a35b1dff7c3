"""The limit on open files, which each connection counts against."""

import sys
from contextlib import suppress


def allow_many_files() -> int:
    """Raise it as far as is allowed, since it is often 1,024, and give what it then is."""
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
