"""Ultralytics as a peer. `program.py` runs in the environment that `make libraries` makes."""
