"""The types that every package shares."""

__version__ = "0.1.0"
