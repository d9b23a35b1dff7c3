"""Turns users' data into tensors, and tensors into answers."""
