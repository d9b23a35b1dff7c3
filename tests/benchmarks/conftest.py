import sys

# The benchmark pins cores and reads /proc.
collect_ignore_glob = [] if sys.platform == "linux" else ["test_*.py"]
