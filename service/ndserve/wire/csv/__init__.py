"""Reads a CSV, be it a file of `ndserve run` or a request's body."""

from ndserve.wire.csv.body import MEDIA_TYPES, decode_csv, read_sample

__all__ = ["MEDIA_TYPES", "decode_csv", "read_sample"]
