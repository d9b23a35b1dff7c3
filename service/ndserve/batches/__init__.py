"""Runs a model over files, a batch at a time."""
