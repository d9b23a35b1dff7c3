"""Reads what DL4J saves: zips, arrays and normalizers. No Java object is ever deserialised."""
