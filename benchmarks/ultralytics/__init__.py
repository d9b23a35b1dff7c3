"""Ultralytics as a peer. Its programs run in the environment that `make libraries` makes."""
