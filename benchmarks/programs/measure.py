"""Runs a command, and prints its seconds and its peak memory in MB.

Linux starts a child's peak at its parent's size, so the parent has to be this small program.
"""

import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    limit, *command = sys.argv[1:]
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=sys.stderr, timeout=float(limit))
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(time.perf_counter() - started, peak * 1024 / 1e6)
