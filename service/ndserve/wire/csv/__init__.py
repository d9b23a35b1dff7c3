"""Reads a CSV, be it a file of `ndserve run` or a request's body."""

from ndserve.wire.csv.body import decode_csv, decode_input_csv, read_sample

__all__ = ["decode_csv", "decode_input_csv", "read_sample"]
