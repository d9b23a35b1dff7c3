"""The NDArray, and the formats that carry it: bytes in, bytes out."""
