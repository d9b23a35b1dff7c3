"""`ndserve run`, which runs a model on files of many rows."""
