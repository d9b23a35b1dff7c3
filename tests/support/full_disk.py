"""Stands in for a full disk, which only root could mount."""

import resource
import sys
from contextlib import contextmanager


@contextmanager
def limit_files(size):
    """A write past `size` bytes fails with EFBIG, since Python ignores the signal."""
    usual, writes_no_bytecode = resource.getrlimit(resource.RLIMIT_FSIZE), sys.dont_write_bytecode
    # An import would leave a .pyc that is cut short.
    sys.dont_write_bytecode = True
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        sys.dont_write_bytecode = writes_no_bytecode
