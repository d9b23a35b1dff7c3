"""Turns a path into a loaded model."""
