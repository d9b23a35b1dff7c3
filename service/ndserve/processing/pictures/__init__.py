"""Decodes, resizes and draws on pictures."""
